"""Sends a value to another process or machine, together with the user's modules that it needs.

The modules travel as source text, so the receiver needs no shared file system, and an edit during
a run does not reach it. cloudpickle's by-value modules would miss an import inside a function, and
Ray's `runtime_env` would not serve local workers.
"""

import dataclasses
import importlib.abc
import importlib.machinery
import io
import pickle
import sys
import types
from collections.abc import Mapping
from typing import Any, NamedTuple

import cloudpickle

from berus.errors import UsageError
from berus.sources import RECEIVED, ModuleSource, loaded_sources, users_file

Modules = Mapping[str, ModuleSource]
"""By their full names."""


def user_modules(also: Mapping[str, bytes] | None = None) -> Modules:
    """The user's own modules that this process has imported, and those whose text is in `also`."""
    sources = {name: text for name, text in loaded_sources() if name != "__main__"}
    sources.update(also or {})
    parents = {name[:i] for name in sources for i, letter in enumerate(name) if letter == "."}
    modules = dict.fromkeys(parents, ModuleSource(None, is_package=True))
    for name, text in sources.items():
        file = users_file(name, installed_too=True)
        is_package = file is not None and file.name == "__init__.py"
        modules[name] = ModuleSource(text, is_package, is_installed=users_file(name) is None)
    return modules


class Payload:
    """A pickled value, and the modules that the receiver imports in place of its own copies."""

    def __init__(self, value: object, modules: Modules) -> None:
        self._packed, self._modules = pack(value), modules

    def open(self) -> Any:
        """Returns the value. From here on, this process imports those modules as they were sent."""
        if _FINDER not in sys.meta_path:
            sys.meta_path.insert(0, _FINDER)
        RECEIVED.update(self._modules)
        return pickle.loads(self._packed)


class WithModules(NamedTuple):
    """Stands for `value`, and arrives in another process as that, with `modules` in place."""

    value: Any
    modules: Modules

    def __reduce__(self) -> tuple[Any, ...]:
        return Payload.open, (Payload(self.value, self.modules),)


def pack(value: object) -> bytes:
    """`value` as bytes for another process of this run. They are never stored."""
    try:
        return dumps(value)
    except (TypeError, pickle.PicklingError) as error:
        raise UsageError(
            f"The factory cannot be sent to a worker process: {error}. Create such objects inside "
            "the factory, or put the factory in a file and name it as file.py:name."
        ) from None


def dumps(value: object) -> bytes:
    """As `cloudpickle.dumps`, which also takes the classes of a notebook, but for more of them."""
    _Pickler(packed := io.BytesIO()).dump(value)
    return packed.getvalue()


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # cloudpickle would copy this marker with the fields of a dataclass from a notebook, and
        # the copy would pass for a default value.
        if value is dataclasses.MISSING:
            return getattr, (dataclasses, "MISSING")
        # From Python 3.14 on, a function gives a class's annotations. It holds the class's whole
        # dict, which for an abstract base class cannot be pickled.
        if isinstance(value, types.FunctionType) and value.__name__ == "__annotate__":
            try:
                return _annotator, (value(1),)  # The format of values.
            except NameError:
                return _annotator, ({},)
        return super().reducer_override(value)


def _annotator(annotations: dict[str, Any]) -> Any:
    return lambda _: dict(annotations)


class _Finder(importlib.abc.MetaPathFinder):
    """Imports modules from the text that was sent.

    If this machine has the module too, it keeps its `__file__`, and so finds the data beside it.
    """

    def find_spec(self, name: str, *arguments: Any, **__: Any) -> Any:
        if name not in RECEIVED:
            return None
        text, is_package, _ = RECEIVED[name]
        others = (finder.find_spec(name, *arguments) for finder in sys.meta_path if finder != self)
        spec = next(filter(None, others), None)
        if spec is not None and text is None:
            return spec
        if spec is None or not spec.origin or bool(spec.submodule_search_locations) != is_package:
            spec = importlib.machinery.ModuleSpec(name, None, is_package=is_package)
        spec.loader = _Loader(name, spec.origin or f"<{name}>", text or b"")
        return spec


class _Loader(importlib.machinery.SourceFileLoader):
    def __init__(self, name: str, path: str, text: bytes) -> None:
        super().__init__(name, path)
        self._text = text

    def get_code(self, fullname: str) -> types.CodeType:
        return self.source_to_code(self._text, self.path)


_FINDER = _Finder()
