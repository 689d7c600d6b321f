"""What may import what, beyond the layers that import-linter checks."""

import ast
import graphlib
import importlib
import importlib.util
import types
from pathlib import Path

import grimp
import pytest

import berus.agents
from berus.agents.runtime.registry import BUILT_IN

AGENTS = Path(berus.agents.__file__).parent
BUILDING_BLOCKS = {
    "__init__",
    "actors",
    "builder",
    "definition",
    "experience",
    "exploration",
    "policy",
    "runtime",
    "sequences",
    "traced_policy",
}
"""All else in `berus.agents` is an algorithm, a family's base or a part, and may be copied."""
COPYABLE = [
    str(path.relative_to(AGENTS))
    for path in sorted(AGENTS.rglob("*.py"))
    if Path(path.relative_to(AGENTS).parts[0]).stem not in BUILDING_BLOCKS
]


def private_uses(source):
    """The names of berus that `source` reaches without an `__all__` that lists them."""
    tree, modules, found = ast.parse(source), {}, []

    def note(module, name):
        if name not in getattr(module, "__all__", ()):
            found.append(f"{module.__name__}.{name}")

    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            found += [alias.name for alias in node.names if alias.name.startswith("berus")]
        elif isinstance(node, ast.ImportFrom) and (node.module or "").startswith("berus"):
            module = importlib.import_module(node.module)
            for alias in node.names:
                value = getattr(module, alias.name, None)
                if ".runtime" in f"{node.module}.{alias.name}":
                    found.append(f"{node.module}.{alias.name}")
                elif isinstance(value, types.ModuleType):
                    modules[alias.asname or alias.name] = value
                else:
                    note(module, alias.name)
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) in modules:
            note(modules[node.value.id], node.attr)
    return found


def foreign_private_attributes(source):
    """Underscored attributes that `source` uses but does not define, as a private hook would be."""
    nodes = list(ast.walk(ast.parse(source)))
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    own = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    own |= {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}
    own |= {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    own |= {"_asdict", "_fields", "_make", "_replace"}
    used = {node.attr for node in attributes if node.attr[0] == "_" and node.attr[-1] != "_"}
    return sorted(used - own)


@pytest.mark.parametrize("file", COPYABLE)
def test_an_algorithm_uses_only_public_names(file):
    source = (AGENTS / file).read_text()
    assert private_uses(source) == []
    assert foreign_private_attributes(source) == []


def test_that_check_finds_each_way_to_a_private_name():
    source = """
import berus.layout
from berus import losses
from berus.agents.runtime.agent import make_agent
from berus.config import Count, make_config
losses.huber(losses.value, self._hook())
"""
    assert private_uses(source) == [
        "berus.layout",
        "berus.agents.runtime.agent.make_agent",
        "berus.config.make_config",
        "berus.losses.value",
    ]
    assert foreign_private_attributes(source) == ["_hook"]


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_built_in_class_is_exported_and_as_the_registry_says(name):
    entry = BUILT_IN[name]
    kind = getattr(berus.agents, entry.location.partition(":")[2])
    assert kind.__name__ in berus.agents.__all__
    if name != "random":
        assert kind.Config.__name__ in berus.agents.__all__
        assert getattr(berus.agents, kind.Config.__name__) is kind.Config
    summary = kind.__doc__.partition("\n")[0]
    assert entry[1:] == (tuple(kind.action_kinds), summary, kind.nested_rewards)


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_built_in_class_overrides_no_private_method(name):
    kind = getattr(berus.agents, BUILT_IN[name].location.partition(":")[2])
    hooks = [
        f"{owner.__name__}.{method}"
        for owner in kind.__mro__
        for method in vars(owner)
        if method[0] == "_" and method[-1] != "_"
        if any(method in vars(base) for base in owner.__mro__[1:])
    ]
    assert hooks == []


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions, and those for type checkers, count too."""
    graph = grimp.build_graph("berus", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert set(graphlib.TopologicalSorter(imports).static_order()) == graph.modules


def test_no_module_hides_a_public_name_of_its_package():
    """Importing `package.name` sets that attribute, whatever the package had exported there."""
    modules = grimp.build_graph("berus", cache_dir=None).modules
    for package in {name.rpartition(".")[0] for name in modules} - {""}:
        source = ast.parse(Path(importlib.util.find_spec(package).origin).read_text())
        imported = {
            alias.asname or alias.name
            for node in ast.walk(source)
            if isinstance(node, ast.ImportFrom) and node.module != package
            for alias in node.names
        }
        assert {name for name in imported if f"{package}.{name}" in modules} == set()


def test_the_experiments_package_exports_what_the_first_release_did():
    for name in "SweepError", "bsuite", "evaluate", "train":
        assert getattr(berus, name) is getattr(importlib.import_module("berus.experiments"), name)
