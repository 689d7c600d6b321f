"""Short hashes that change when a user's code does, and stay when it is only moved or rerun."""

import dis
import hashlib
import io
import sys
import types
from collections.abc import Iterator
from typing import Any

import cloudpickle

_CLASS_BOOKKEEPING = ("__dict__", "__weakref__", "__firstlineno__", "__slotnames__", "_abc_impl")


def fingerprint(value: object) -> str:
    """Hashes data, and functions and classes along with whatever they refer to."""
    content = io.BytesIO()
    if isinstance(value, bytes):
        content.write(value)
    else:
        _ContentPickler(content, protocol=4).dump(value)
    return hashlib.sha256(content.getvalue()).hexdigest()[:16]


def describe_code(value: object) -> tuple[str, set[str]]:
    """A hash of `value` that is the same in any process, and the modules that it uses.

    Of those modules, the hash has only the names.
    """
    content = io.BytesIO()
    pickler = _CanonicalPickler(content)
    pickler.dump(value)
    return fingerprint(content.getvalue()), pickler.modules


class _ContentPickler(cloudpickle.Pickler):
    """Leaves out file names, line numbers and ids, which differ each time that a cell is run."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.CodeType):
            return _standing_for(value.co_code, value.co_consts, value.co_names, value.co_varnames)
        if isinstance(value, types.FunctionType) and not _has_a_home(value):
            used = {name: value.__globals__.get(name) for name in _names(value.__code__)}
            defaults = value.__defaults__, value.__kwdefaults__
            return _standing_for(value.__code__, defaults, value.__closure__, used)
        if isinstance(value, type) and value.__module__ != "builtins" and not _has_a_home(value):
            body = sorted(item for item in vars(value).items() if item[0] not in _CLASS_BOOKKEEPING)
            return _standing_for(value.__name__, value.__bases__, body)
        return super().reducer_override(value)


class _CanonicalPickler(_ContentPickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, protocol=4)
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
        elif isinstance(value, type | types.FunctionType) and _has_a_home(value):
            self.modules.add(value.__module__)
        return super().reducer_override(value)


def _standing_for(*parts: object) -> tuple[Any, ...]:
    # As an object's state, the parts may refer back to the object.
    return object, (), parts


def _has_a_home(value: Any) -> bool:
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
