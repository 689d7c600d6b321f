"""Finds the installed package that registers a Gymnasium id when it is imported."""

import importlib
import importlib.metadata
import importlib.util
import re
from collections.abc import Iterator
from pathlib import Path

import gymnasium

_NEEDS_GYMNASIUM = re.compile(r"gymnasium(?![\w-])(?!.*\bextra\b)", re.IGNORECASE)
_REGISTERS = re.compile(rb"\bregister\(")


def import_registrar(name: str) -> list[str]:
    """Imports modules until `name` is registered, and returns a line for each that failed.

    Importing runs code, and some packages take many seconds. So it tries only packages that depend
    on Gymnasium, and in those only files that call `register` and have the id's first word.
    """
    word = re.match(r"[A-Za-z][a-z]*|", name)[0]  # type: ignore[index]
    problems = []
    for module in _candidates(word.encode()) if word else ():
        try:
            importlib.import_module(module)
        except Exception as error:
            problems.append(f"{module} may have it, but importing that failed: {error}.")
        if name in gymnasium.registry:
            break
    return problems


def _candidates(word: bytes) -> Iterator[str]:
    """Packages that are named like the id come first, and each before its own modules."""
    for package in sorted(_packages(), key=lambda p: (word.decode().lower() not in p.lower(), p)):
        modules = [
            ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
            for root, path in _files(package)
            if word in (text := path.read_bytes()) and _REGISTERS.search(text)
        ]
        wanted = [name for name in modules if not re.search(r"test|example|script|__main__", name)]
        yield from dict.fromkeys([package] * bool(wanted) + sorted(wanted, key=len))


def _packages() -> set[str]:
    names = {
        distribution.name
        for distribution in importlib.metadata.distributions()
        if any(map(_NEEDS_GYMNASIUM.match, distribution.requires or ()))
        or any(point.group.startswith("gymnasium.") for point in distribution.entry_points)
    }
    owners = importlib.metadata.packages_distributions()
    found = {package for package, own in owners.items() if names.intersection(own)}
    # An editable installation may not list its packages.
    found |= {re.sub(r"[-.]", "_", name).lower() for name in names}
    return {package for package in found if package.isidentifier()} - {"berus"}


def _files(package: str) -> Iterator[tuple[Path, Path]]:
    """Each source file of a package or a module, with the folder that it is imported from."""
    if (spec := importlib.util.find_spec(package)) is None:
        return
    for folder in map(Path, spec.submodule_search_locations or ()):
        yield from ((folder.parent, path) for path in sorted(folder.rglob("*.py")))
    if spec.submodule_search_locations is None and str(spec.origin).endswith(".py"):
        yield Path(str(spec.origin)).parent, Path(str(spec.origin))
