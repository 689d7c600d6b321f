"""Short hashes that change when a user's code does, and stay when it is only moved or rerun.

Runs store these hashes, so they must also stay when berus changes. Of berus's own classes and
functions they therefore hold only the names, and of its configs only the options that are set.
"""

import dataclasses
import dis
import hashlib
import inspect
import io
import sys
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

import cloudpickle

_CLASS_BOOKKEEPING = (
    *("__dict__", "__weakref__", "__firstlineno__", "__slotnames__", "_abc_impl"),
    *("__annotate_func__", "__annotations_cache__"),
)
_FROM_BASES = ("__abstractmethods__", "__orig_bases__", "__parameters__", "_is_protocol")
"""What Python puts into a class according to its bases."""
_FROM_FIELDS = (
    *("__annotations__", "__dataclass_fields__", "__dataclass_params__", "__doc__"),
    *("__match_args__", "__replace__", "__repr__", "__eq__", "__hash__"),
    *("__setattr__", "__delattr__"),
)
"""What describes the fields of a dataclass, or is generated from them, inherited ones included."""
_UNEVALUATED: dict[str, Any] = {"format": 4} if sys.version_info >= (3, 14) else {}
"""`annotationlib.Format.STRING`, in which a name need not be defined."""


class CodeDescription(NamedTuple):
    digest: str
    """The same in any process."""
    modules: set[str]
    """The modules that the code uses. The digest covers their names, but not their text."""
    uses_berus: bool
    """Whether the code holds one of berus's classes or functions, and not only a module of it."""


def fingerprint(value: object) -> str:
    """Hashes data, and functions and classes along with whatever they refer to."""
    if isinstance(value, bytes):
        return hashlib.sha256(value).hexdigest()[:16]
    pickler = _ContentPickler()
    digest = pickler.digest(value)
    return _BerusByNamePickler().digest(value) if pickler.met_berus else digest


def describe_code(value: object) -> CodeDescription:
    """Hashes a callable, and finds what it depends on."""
    pickler = _CanonicalPickler()
    digest = pickler.digest(value)
    if not pickler.met_berus:
        return CodeDescription(digest, pickler.modules, uses_berus=False)
    pickler = _BerusByNamePickler()
    return CodeDescription(pickler.digest(value), pickler.modules, uses_berus=True)


def is_berus_module(name: object) -> bool:
    return str(name).partition(".")[0] == "berus"


class _ContentPickler(cloudpickle.Pickler):
    """Leaves out file names, line numbers and ids, which differ each time that a cell is run."""

    def __init__(self) -> None:
        self._content = io.BytesIO()
        super().__init__(self._content, protocol=4)
        self.met_berus = False

    def digest(self, value: object) -> str:
        self.dump(value)
        return fingerprint(self._content.getvalue())

    def reducer_override(self, value: Any) -> Any:
        self.met_berus |= _is_from_berus(value)
        if isinstance(value, types.CodeType):
            return _replace_with(value.co_code, value.co_consts, value.co_names, value.co_varnames)
        if isinstance(value, types.FunctionType) and not _is_importable(value):
            used = {name: value.__globals__.get(name) for name in _names(value.__code__)}
            defaults = value.__defaults__, value.__kwdefaults__
            return _replace_with(value.__code__, defaults, value.__closure__, used)
        if isinstance(value, type) and value.__module__ != "builtins" and not _is_importable(value):
            body = sorted(item for item in vars(value).items() if item[0] not in _CLASS_BOOKKEEPING)
            return _replace_with(value.__name__, value.__bases__, body)
        return super().reducer_override(value)


class _CanonicalPickler(_ContentPickler):
    """Gives the same bytes in every process, and notes the modules that it meets."""

    def __init__(self) -> None:
        super().__init__()
        self.modules: set[str] = set()

    def persistent_id(self, value: Any) -> int | None:
        """Each process has its own order for a set, and shares equal strings in its own way."""
        if type(value) in (set, frozenset) and all(type(part) is str for part in value):
            return int(fingerprint(repr(sorted(value)).encode()), 16)
        return int(fingerprint(ascii(value).encode()), 16) if type(value) is str else None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.ModuleType):
            self.modules.add(value.__name__)
        elif isinstance(value, types.CodeType):
            self.modules.update(_imports(value))
        elif isinstance(value, type | types.FunctionType) and _is_importable(value):
            self.modules.add(value.__module__)
        return super().reducer_override(value)


class _BerusByNamePickler(_CanonicalPickler):
    """Leaves out where berus defines things, and what the user's classes inherit from it.

    Code that holds nothing of berus's is not hashed with this, so that its stored hashes hold.
    """

    def reducer_override(self, value: Any) -> Any:
        if _is_from_berus(value):
            return _replace_with("berus", value.__qualname__, getattr(value, "__closure__", None))
        if isinstance(value, type):
            if value.__module__ != "builtins" and not _is_importable(value):
                return _replace_with(value.__name__, value.__bases__, _own_body(value))
        elif dataclasses.is_dataclass(value) and any(map(_is_from_berus, type(value).__mro__)):
            kind = type(value)
            changed = [
                (name, part)
                for name, part in sorted(getattr(value, "__dict__", {}).items())
                if not hasattr(kind, name) or repr(part) != repr(getattr(kind, name))
            ]
            return _replace_with(kind, changed)
        return super().reducer_override(value)


def _own_body(kind: type) -> list[tuple[str, Any]]:
    """The members that the `class` statement itself defines."""
    body, derived = dict(vars(kind)), [*_CLASS_BOOKKEEPING, *_FROM_BASES]
    if fields := body.get("__dataclass_fields__"):
        derived += _FROM_FIELDS
        if _has_init_with_inherited_options(kind):
            derived.append("__init__")
        for name in fields.keys() & inspect.get_annotations(kind, **_UNEVALUATED).keys():
            body[name] = fields[name].default, fields[name].default_factory
    return sorted(item for item in body.items() if item[0] not in derived)


def _has_init_with_inherited_options(kind: type) -> bool:
    """Whether it extends a dataclass of berus's, and `__init__` lists every field, as generated."""
    names = getattr(getattr(vars(kind).get("__init__"), "__code__", None), "co_varnames", ())
    inherits = any(_is_from_berus(base) and dataclasses.is_dataclass(base) for base in kind.__mro__)
    return inherits and all(field.name in names for field in dataclasses.fields(kind) if field.init)


def _is_from_berus(value: Any) -> bool:
    return isinstance(value, type | types.FunctionType) and is_berus_module(value.__module__)


def _replace_with(*parts: object) -> tuple[Any, ...]:
    """A result for `reducer_override` that pickles `parts` in place of the object."""
    # As an object's state, the parts may refer back to the object.
    return object, (), parts


def _is_importable(value: Any) -> bool:
    """Whether importing a module gives `value`."""
    if value.__module__ == "__main__":
        return False
    found = sys.modules.get(value.__module__)
    for name in value.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is value


def _imports(code: types.CodeType) -> Iterator[str]:
    module = ""
    for instruction in dis.get_instructions(code):
        if instruction.opname == "IMPORT_NAME":
            yield (module := instruction.argval)
        elif instruction.opname == "IMPORT_FROM":
            yield f"{module}.{instruction.argval}"


def _names(code: types.CodeType) -> list[str]:
    inner = (constant for constant in code.co_consts if isinstance(constant, types.CodeType))
    return [*code.co_names, *(name for part in inner for name in _names(part))]
