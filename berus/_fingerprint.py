"""Short hashes that change when a user's code does, and stay when it is only moved or rerun."""

import hashlib
import io
import re
import sys
import sysconfig
import types
from pathlib import Path
from typing import Any

import cloudpickle

_NOT_THE_USERS = re.compile(r"berus(\.|$)|(site|user)customize$|__autograph_generated")
_CLASS_BOOKKEEPING = ("__dict__", "__weakref__", "__firstlineno__", "__slotnames__", "_abc_impl")


def fingerprint(value: object) -> str:
    """Hashes data, and functions and classes along with whatever they refer to."""
    content = io.BytesIO()
    if isinstance(value, bytes):
        content.write(value)
    else:
        _ContentPickler(content, protocol=4).dump(value)
    return hashlib.sha256(content.getvalue()).hexdigest()[:16]


def loaded_sources(*, also: str | None = None, skip: Path | None = None) -> list[tuple[str, bytes]]:
    """The names and text of the imported modules that are the user's own, and of `also`."""
    library = Path(sysconfig.get_path("stdlib")).resolve()
    sources = []
    for name, module in sorted(sys.modules.copy().items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if not isinstance(file, str) or not file.endswith(".py"):
            continue
        installed = "site-packages" in file or "dist-packages" in file
        if name != also and (installed or _NOT_THE_USERS.match(name)):
            continue
        path = Path(file).resolve()
        if path != skip and path.is_file() and (name == also or not path.is_relative_to(library)):
            sources.append((name, path.read_bytes()))
    return sources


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


def _names(code: types.CodeType) -> list[str]:
    inner = (constant for constant in code.co_consts if isinstance(constant, types.CodeType))
    return [*code.co_names, *(name for part in inner for name in _names(part))]
