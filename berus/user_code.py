"""Refers to a user's function or class, so that any process can load it and hash it."""

import contextlib
import dataclasses
import functools
import importlib
import os
import pickle
import sys
import traceback
import types
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import cloudpickle

from berus.errors import UsageError, unknown
from berus.fingerprint import describe_code, fingerprint, is_berus_module
from berus.payload import pack
from berus.signals import Terminated
from berus.sources import imported_sources, imports_in, loaded_sources, users_file

_IMPORTED: dict[str, tuple[Path, bytes]] = {}
"""The user's modules that loading their code has imported here, as they were then."""


@dataclasses.dataclass(frozen=True)
class FileCode:
    """`file.py:name`. It holds the file's text, so that later edits do not reach a run."""

    path: Path
    name: str
    source: bytes

    def load(self) -> Any:
        with _importing(str(self.path)):
            module = _run_file(self.path, self.source)
        return _member(module, self.name, str(self.path))

    def digest(self) -> str:
        """A hash of this code, and of the user's other modules that it imports."""
        return _digest((self.name, self.source), self.sources())

    def sources(self) -> dict[str, bytes]:
        """The text of those modules."""
        self.load()
        module = _run_file(self.path, self.source)
        return imported_sources(set(imports_in(self.source, "", module)) - {module.__name__})

    def uses_berus(self) -> bool:
        """Whether a `digest` from before `run_record.DIGEST_VERSION` 3 covered parts of berus."""
        return False

    def version_1_digests(self) -> tuple[str, str]:
        """What version 1 of a bsuite record and of a training record hold for this code."""
        own = self.name, self.source
        return fingerprint((*own, loaded_sources(skip=self.path))), fingerprint(own)


@dataclasses.dataclass(frozen=True)
class ModuleCode:
    """`package.module:name`, which is looked for in the current folder first."""

    module: str
    name: str

    def load(self) -> Any:
        _search_first(os.getcwd())
        with _importing(self.module):
            module = importlib.import_module(self.module)
        return _member(module, self.name, self.module)

    def digest(self) -> str:
        return _digest((self.module, self.name), self.sources())

    def sources(self) -> dict[str, bytes]:
        self.load()
        return {} if self.uses_berus() else imported_sources([self.module], self.module)

    def uses_berus(self) -> bool:
        return is_berus_module(self.module)

    def version_1_digests(self) -> tuple[str, str]:
        sources = loaded_sources(also=self.module)
        return (
            fingerprint((self.module, self.name, sources)),
            fingerprint((self.module, self.name, dict(sources).get(self.module))),
        )


@dataclasses.dataclass(frozen=True)
class ObjectCode:
    """A callable, which may exist only in a notebook or in the running script."""

    pickled: bytes

    def load(self) -> Any:
        with _importing("the callable"):
            return pickle.loads(self.pickled)

    def digest(self) -> str:
        own, modules, _ = describe_code(self.load())
        return _digest(own, imported_sources(modules))

    def sources(self) -> dict[str, bytes]:
        return imported_sources(describe_code(self.load()).modules)

    def uses_berus(self) -> bool:
        return describe_code(self.load()).uses_berus

    def version_1_digests(self) -> tuple[str, str]:
        return fingerprint((self.load(), loaded_sources())), fingerprint(self.load())


UserCode = FileCode | ModuleCode | ObjectCode


def locate(target: str | Callable[..., Any]) -> UserCode:
    """Refers to `file.py:name`, `module:name` or a callable, without running any of it."""
    if not isinstance(target, str):
        with _by_value_unless_importable(getattr(target, "__module__", None)):
            return ObjectCode(pack(target))
    where, _, name = target.rpartition(":")
    if not where or not all(part.isidentifier() for part in name.split(".")):
        raise UsageError(
            f"{target!r} does not say which class or function to use. Write file.py:name or "
            "package.module:name."
        )
    if all(part.isidentifier() for part in where.split(".")) and not where.endswith(".py"):
        return ModuleCode(where, name)
    path = Path(where).expanduser()
    try:
        return FileCode(path.resolve(), name, path.read_bytes())
    except FileNotFoundError:
        raise unknown("file", where, map(str, sorted(path.parent.glob("*.py")))) from None
    except OSError as error:
        raise UsageError(f"Cannot read {where}: {error.strerror}.") from None


def forget_edited_modules() -> None:
    """Makes the next `load` run the user's files anew, if one has changed since it was imported."""
    if all(path.is_file() and path.read_bytes() == text for path, text in _IMPORTED.values()):
        return
    while _IMPORTED:
        name, _ = _IMPORTED.popitem()
        parent, _, last = name.rpartition(".")
        if sys.modules.pop(name, None) and parent in sys.modules:
            vars(sys.modules[parent]).pop(last, None)
    _run_file.cache_clear()
    importlib.invalidate_caches()


def _digest(own: object, sources: dict[str, bytes]) -> str:
    # A module that is imported inside a function is not loaded yet, but will be once that runs.
    _note_as_imported(sources.keys() - sys.modules.keys())
    return fingerprint(repr((own, sources)).encode())


def _note_as_imported(names: Iterable[str]) -> None:
    for name in names:
        if file := users_file(name):
            _IMPORTED[name] = file, file.read_bytes()


@contextlib.contextmanager
def _by_value_unless_importable(name: str | None) -> Iterator[None]:
    """Has cloudpickle copy from a module that was loaded by its path, as it does from scripts."""
    module = sys.modules.get(name or "")
    if name is None or module is None or _is_importable(name.partition(".")[0]):
        yield
        return
    cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        cloudpickle.unregister_pickle_by_value(module)


def _is_importable(name: str) -> bool:
    return any(finder.find_spec(name, None) for finder in sys.meta_path)


@functools.cache
def _run_file(path: Path, source: bytes) -> types.ModuleType:
    taken = path.stem in sys.modules or not path.stem.isidentifier()
    module = types.ModuleType(f"_user_{fingerprint(source)}" if taken else path.stem)
    module.__file__ = str(path)
    _search_first(str(path.parent))
    sys.modules[module.__name__] = module  # Dataclasses and pickle look for it there.
    exec(compile(source, path, "exec"), vars(module))
    return module


def _search_first(folder: str) -> None:
    if folder not in sys.path:
        sys.path.insert(0, folder)


@contextlib.contextmanager
def _importing(what: str) -> Iterator[None]:
    before = set(sys.modules)
    try:
        yield
    except Terminated:
        raise
    except SystemExit:
        raise UsageError(
            f"{what} exits when it is imported. Put its script part under "
            '`if __name__ == "__main__":`.'
        ) from None
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        imported = [frame for frame in frames if frame.name == "<module>"]
        place = f" ({imported[-1].filename}, line {imported[-1].lineno})" if imported else ""
        raise UsageError(f"Cannot load {what}: {type(error).__name__}: {error}{place}") from None
    finally:
        _note_as_imported(sys.modules.keys() - before)


def _member(module: types.ModuleType, name: str, where: str) -> Any:
    try:
        return functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        public = {key: x for key, x in vars(module).items() if callable(x) and key[0] != "_"}
        own = [key for key, x in public.items() if getattr(x, "__module__", "") == module.__name__]
        choices = own or public
        raise UsageError(f"{where}: {unknown('name', name, choices)}") from None
