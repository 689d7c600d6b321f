"""The hashes of a user's code that runs store."""

import dataclasses
import sys
import types

import pytest

from berus.fingerprint import describe_code, fingerprint
from berus.user_code import locate

CELL = """
import abc, dataclasses
RATE = 0.1
@dataclasses.dataclass
class Agent(abc.ABC):
    size: int = 3
    @property
    def rate(self):
        return [RATE for _ in range(2)], Agent
def make(spec, seed, depth=2):
    return Agent()
"""


def test_a_cell_keeps_its_fingerprint_until_it_is_edited():
    def run_cell(text, filename="cell-1"):
        namespace = {"__name__": "__main__"}
        exec(compile(text, filename, "exec"), namespace)
        return fingerprint(namespace["make"])

    assert run_cell(CELL) == run_cell("\n# A note.\nunrelated = 1" + CELL, "cell-2")
    edits = [("0.1", "0.2"), ("= 3", "= 4"), ("depth=2", "depth=3"), ("range(2)", "range(5)")]
    assert len({run_cell(CELL), *(run_cell(CELL.replace(*edit)) for edit in edits)}) == 5


LIBRARY = """
import abc, dataclasses, typing
@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    rate: float = 0.1
    size: int = 8
class Base:
    pass
def schedule(end):
    return lambda step: min(step, end)
"""
NOTEBOOK = """
import dataclasses
@dataclasses.dataclass(frozen=True, kw_only=True)
class MyConfig(Config):
    depth: int = 2
    _: dataclasses.KW_ONLY
    layers: list = dataclasses.field(default_factory=list)
@dataclasses.dataclass
class Counter:
    count: int
    def __init__(self, start):
        self.count = start + 11
PRESETS = Config(size=16), MyConfig(rate=0.5)
EPSILON = schedule(100)
class Agent(Base):
    Config = MyConfig
    def act(self):
        return PRESETS, EPSILON, schedule(3), Counter(0)
"""


@pytest.fixture(params=[fingerprint, lambda agent: locate(agent).digest()], ids=["option", "agent"])
def digest(request, monkeypatch):
    """Hashes the notebook's agent, with `library` as a module of berus."""

    def digest(notebook=NOTEBOOK, library=LIBRARY, home="berus.here"):
        module = types.ModuleType(home)
        monkeypatch.setitem(sys.modules, home, module)
        exec(library, vars(module))
        namespace = {**vars(module), "__name__": "__main__"}
        exec(notebook, namespace)
        return request.param(namespace["Agent"])

    return digest


def test_changes_inside_berus_leave_the_hash_of_code_that_builds_on_it(digest):
    changes = [
        ("    rate: float", "    added: bool = False\n    rate: float"),
        ("rate: float = 0.1\n    size: int = 8", "size: int = 8\n    rate: float = 0.2"),
        ("class Base:", "class Base(abc.ABC):"),
        ("min(step, end)", "min(end, step)"),
    ]
    assert all(old in LIBRARY for old, _ in changes)
    others = {digest(library=LIBRARY.replace(*change)) for change in changes}
    assert others | {digest(home="berus.moved.elsewhere")} == {digest()}


def test_edits_to_code_that_builds_on_berus_change_its_hash(digest):
    edits = [
        ("depth: int = 2", "depth: int = 3"),
        ("default_factory=list", "default_factory=tuple"),
        ("size=16", "size=32"),
        ("rate=0.5", "rate=0.6"),
        ("schedule(100)", "schedule(200)"),
        ("schedule(3)", "schedule(4)"),
        ("start + 11", "start + 12"),
        ("Agent(Base)", "Agent(Config)"),
    ]
    digests = {digest(), *(digest(NOTEBOOK.replace(*edit)) for edit in edits)}
    assert len(digests) == len(edits) + 1


def test_naming_one_of_berus_s_modules_hashes_none_of_its_text():
    code = locate("berus.testing:DiscreteEnvironment")
    assert (code.sources(), code.uses_berus()) == ({}, True)


def test_a_dataclass_from_a_notebook_keeps_its_defaults_when_it_is_sent():
    namespace = {"__name__": "__main__"}
    exec(CELL, namespace)
    [field] = dataclasses.fields(locate(namespace["Agent"]).load())
    assert (field.default, field.default_factory) == (3, dataclasses.MISSING)
    assert not describe_code(namespace["Agent"]).uses_berus
