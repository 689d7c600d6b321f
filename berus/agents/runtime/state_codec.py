"""Turns what a user's `save()` returns into plain data and back, with no pickles.

Plain data is what `berus.state_files` stores, and it stays as it is. Anything else becomes a dict
with a `TAG`. Code is never stored. A class is stored by its name, and looked for among those that
are defined. A function, a replay or the static part of a JAX pytree is stored as its path in the
*template*: the state of the very object that will be given the result.
"""

import collections
import contextlib
import dataclasses
import enum
import functools
import inspect
import sys
import types
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from berus.agents.policy import defined_subclasses, import_name
from berus.agents.runtime.encoded_states import differences
from berus.agents.runtime.state_leaves import TAG, decode_leaf, encode_leaf
from berus.errors import UsageError
from berus.layout import MAX_DEPTH, named_tuple
from berus.replay import Replay

_PLAIN = frozenset({type(None), bool, int, float, str, bytes})
_COLLECTIONS = (tuple, list, set, frozenset, collections.deque)
_STANDARD = (dict, collections.OrderedDict, collections.defaultdict, *_COLLECTIONS)


class StateCodec:
    """For the states of one object.

    Attributes:
        replays: Those in the latest state that was encoded. Their items are not in the result.
    """

    def __init__(self, name: str, template: Callable[[], Any]) -> None:
        """`name` is what errors call a state. `template` is called once, when first needed."""
        self._name, self._make_template = name, template
        self._classes: dict[str, type] = {_class_name(kind): kind for kind in _STANDARD}
        self.replays: list[Replay] = []
        self._checked: set[type] | None = None
        """The classes that have been seen to come back."""

    def encode(self, state: Any) -> Any:
        """A copy as plain data. Raises UsageError if `decode` would not give it back."""
        encoder = _Encoder(self._name, self._template)
        data = encoder.encode(state, "", 0)
        if self._checked is None or not self._checked.issuperset(encoder.classes):
            again = _Encoder(self._name, self._template).encode(self.decode(data), "", 0)
            for where in differences(data, again, self._name):
                raise UsageError(f"Cannot save {where}: it would come back as something else.")
            self._checked = {*(self._checked or ()), *encoder.classes}
        self.replays = encoder.replays
        return data

    @property
    def has_encoded(self) -> bool:
        return self._checked is not None

    def decode(self, data: Any) -> Any:
        """A new state, which shares no memory with `data`."""
        if type(data) is dict:
            if TAG in data:
                return self._decode_node(data)
            return {key: self.decode(part) for key, part in data.items()}
        if type(data) in (list, tuple):
            return type(data)(map(self.decode, data))
        return data.copy() if type(data) is np.ndarray else data

    @functools.cached_property
    def _template(self) -> "_Encoder":
        encoder = _Encoder(self._name, None)
        encoder.encode(self._make_template(), "", 0)
        return encoder

    def _decode_node(self, node: Mapping[str, Any]) -> Any:
        if node[TAG] == "template":
            return self._from_template(node["path"])
        if node[TAG] == "pytree":
            structure, labels = self._from_template(node["path"])
            if labels != list(node["children"]):
                raise self._changed(node["path"], f"had the parts {list(node['children'])}")
            return structure.unflatten(self.decode(list(node["children"].values())))
        if node[TAG] != "object":
            return decode_leaf(node)
        kind = self._class(node["class"])
        try:
            return self._build(kind, node)
        except UsageError:
            raise
        except Exception as error:
            raise UsageError(
                f"{self._name} has a {kind.__name__} that cannot be made again: {error!r}. "
                "Return its content in a dict."
            ) from None

    def _build(self, kind: Any, node: Mapping[str, Any]) -> Any:
        """No `__init__` runs for a class that can be filled without one."""
        content = self.decode(node.get("content"))
        if issubclass(kind, enum.Enum):
            return kind(content)
        if issubclass(kind, tuple | frozenset):
            value = kind._make(content) if hasattr(kind, "_fields") else kind(content)
        elif content is not None and not issubclass(kind, _STANDARD):
            return kind(dict(content))
        else:
            value = kind.__new__(kind)
        if isinstance(value, dict):
            for key, part in content or ():
                value[key] = part
        elif isinstance(value, collections.deque):
            collections.deque.__init__(value, content, node["maxlen"])
        elif isinstance(value, list):
            list.extend(value, content)
        elif isinstance(value, set):
            set.update(value, content)
        for name, part in self.decode(node.get("attributes", {})).items():
            object.__setattr__(value, name, part)
        return value

    def _class(self, name: str) -> type:
        if name not in self._classes:
            self._classes[name] = self._find_class(name)
        return self._classes[name]

    def _find_class(self, name: str) -> type:
        """The module only breaks ties: a script or a notebook has another name on a worker."""
        module, _, own = name.partition(":")
        qualname, _, fields = own.partition(" ")
        in_template = [x for x in self._template.classes if _class_name(x).endswith(f":{own}")]
        if not any(_class_name(kind) == name for kind in in_template):
            defined = [x for x in defined_subclasses(object) if x.__qualname__ == qualname]
            in_template += [x for x in reversed(defined) if _is_record(x) or _is_collection(x)]
        found = [kind for kind in in_template if _class_name(kind).endswith(f":{own}")]
        if found:
            return next((kind for kind in found if _class_name(kind) == name), found[0])
        if fields and not in_template:
            kind: type = named_tuple(module, qualname.rpartition(".")[2], tuple(fields.split()))
            return kind
        problem = "has other fields now" if in_template else "is not defined here"
        raise UsageError(f"{self._name} had a {qualname} of the module {module}, which {problem}.")

    def _from_template(self, path: str) -> Any:
        if path not in self._template.objects:
            raise self._changed(path, "had a function, a replay or a pytree")
        return self._template.objects[path]

    def _changed(self, path: str, problem: str) -> UsageError:
        return UsageError(f"{self._name}{path} {problem} when it was saved, but has not now.")


class _Encoder:
    """Without a `template`, it takes note of what makes its state one."""

    def __init__(self, name: str, template: "_Encoder | None") -> None:
        self._name, self._template = name, template
        self.objects: dict[str, Any] = {}
        self.classes: dict[type, str] = {}
        self.replays: list[Replay] = []

    def encode(self, value: Any, path: str, depth: int) -> Any:
        kind = type(value)
        if kind in _PLAIN or (isinstance(value, np.generic) and not value.dtype.hasobject):
            return value
        if kind in (np.ndarray, np.memmap) and not value.dtype.hasobject:
            return np.array(value)
        if depth == MAX_DEPTH:
            raise self._refusal(path, f"it is nested over {MAX_DEPTH} levels deep, or holds itself")
        if kind.__module__.startswith("tensorflow") and isinstance(value, dict | list):
            value = dict(value) if isinstance(value, dict) else list(value)  # A module wraps these.
            kind = type(value)
        if kind is dict and TAG not in value and all(map(_is_plain_key, value)):
            return {k: self.encode(x, f"{path}[{k!r}]", depth + 1) for k, x in value.items()}
        if kind in (list, tuple):
            return kind(self.encode(x, f"{path}[{i}]", depth + 1) for i, x in enumerate(value))
        node = encode_leaf(value) or self._pytree(value, path, depth + 1)
        if node is not None:
            return node
        if _is_record(kind) or _is_collection(kind):
            return self._object(value, path, depth + 1)
        if isinstance(value, Replay):
            return self._replay(value, path)
        if (name := _code_name(value)) is None:
            advice = "Return its state_dict()" if hasattr(value, "state_dict") else None
            raise self._refusal(path, f"a {kind.__name__} cannot come back as it is", advice)
        if (node := self._same(value, path, lambda other: _code_name(other) == name)) is None:
            raise self._refusal(path, f"{name} was not in the state at first", "Save a name for it")
        return node

    def _object(self, value: Any, path: str, depth: int) -> dict[str, Any]:
        kind = type(value)
        if kind not in self.classes:
            self.classes[kind] = _class_name(kind)
        node: dict[str, Any] = {TAG: "object", "class": self.classes[kind]}
        if isinstance(value, enum.Enum):
            return {**node, "content": self.encode(value.value, f"{path}.value", depth)}
        if isinstance(value, _COLLECTIONS):
            labels = [f".{name}" for name in getattr(value, "_fields", ())]
            places = labels or [f"[{index}]" for index in range(len(value))]
            content = [
                self.encode(x, path + at, depth) for x, at in zip(value, places, strict=True)
            ]
            # The order of a set differs between processes.
            node["content"] = sorted(content, key=repr) if _is_set(value) else content
        elif isinstance(value, dict) or (isinstance(value, Mapping) and not _is_record(kind)):
            node["content"] = [
                (self.encode(key, path, depth), self.encode(part, f"{path}[{key!r}]", depth))
                for key, part in value.items()
            ]
            if not isinstance(value, dict):
                return node
        if isinstance(value, collections.deque):
            node["maxlen"] = value.maxlen
        attributes = {k: self.encode(x, f"{path}.{k}", depth) for k, x in _attributes(value)}
        if isinstance(value, collections.defaultdict) and value.default_factory is not None:
            attributes["default_factory"] = self._default_factory(value.default_factory, path)
        return {**node, "attributes": attributes} if attributes else node

    def _default_factory(self, factory: Any, path: str) -> Any:
        """One that the template lacks is left out, as it would be in a plain dict."""
        if self._template is None:
            with contextlib.suppress(Exception):  # What it makes may be a defaultdict too.
                if path.count(".default_factory") < MAX_DEPTH:
                    self.encode(factory(), f"{path}.default_factory()", 0)
        name = _code_name(factory)
        return self._same(factory, f"{path}.default_factory", lambda x: _code_name(x) == name)

    def _pytree(self, value: Any, path: str, depth: int) -> dict[str, Any] | None:
        """For a class that is registered with JAX, such as Flax's TrainState."""
        jax = sys.modules.get("jax")
        if not jax or isinstance(value, _STANDARD) or jax.tree_util.all_leaves([value]):
            return None
        pairs, structure = jax.tree_util.tree_flatten_with_path(value, lambda x: x is not value)
        children = {jax.tree_util.keystr(keys): child for keys, child in pairs}
        ours = structure, list(children)
        node = self._same(ours, path, lambda other: type(other) is tuple and other == ours)
        if node is None and not (_is_record(type(value)) or _is_collection(type(value))):
            problem = f"the static part of this {type(value).__name__} was not there at first"
            raise self._refusal(path, problem, "Return its leaves")
        if node is None:
            return None
        encoded = {at: self.encode(child, path + at, depth) for at, child in children.items()}
        return {**node, TAG: "pytree", "children": encoded}

    def _replay(self, replay: Replay, path: str) -> dict[str, Any]:
        if (node := self._same(replay, path, lambda other: other is replay)) is None:
            advice = "Leave it out: a replay that the agent made is saved in any case"
            raise self._refusal(path, "this replay was not in the state at first", advice)
        self.replays.append(replay)
        return node

    def _same(self, value: Any, path: str, matches: Callable[[Any], bool]) -> dict[str, Any] | None:
        """Refers to the template's counterpart, at this path if there is one."""
        if self._template is None:
            self.objects[path] = value
            return {TAG: "template", "path": path}
        objects = self._template.objects
        if path not in objects or not matches(objects[path]):
            path = next((at for at, other in objects.items() if matches(other)), "none")
        return {TAG: "template", "path": path} if path in objects else None

    def _refusal(self, path: str, problem: str, advice: str | None = None) -> UsageError:
        advice = advice or (
            "A state may hold numbers, text, arrays, tensors, random generators and replays, in "
            "Python's collections, named tuples, dataclasses and JAX pytrees"
        )
        return UsageError(f"Cannot save {self._name}{path}: {problem}. {advice}.")


def _class_name(kind: type) -> str:
    """With the fields of a named tuple, whose values are stored by position."""
    fields = getattr(kind, "_fields", ()) if issubclass(kind, tuple) else ()
    return " ".join((f"{import_name(kind.__module__)}:{kind.__qualname__}", *fields))


def _is_record(kind: type) -> bool:
    is_declared = dataclasses.is_dataclass(kind) or hasattr(kind, "__attrs_attrs__")
    return is_declared or issubclass(kind, enum.Enum | types.SimpleNamespace)


def _is_collection(kind: type) -> bool:
    return issubclass(kind, (*_STANDARD, Mapping))


def _is_set(value: Any) -> bool:
    return isinstance(value, set | frozenset)


def _is_plain_key(key: Any) -> bool:
    if type(key) is tuple:
        return all(map(_is_plain_key, key))
    return type(key) in _PLAIN or isinstance(key, np.generic)


def _attributes(value: Any) -> list[tuple[str, Any]]:
    slots = (name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ()))
    names = [*getattr(value, "__dict__", ()), *(x for x in slots if not x.startswith("__"))]
    return [(name, getattr(value, name)) for name in names if hasattr(value, name)]


def _code_name(value: Any) -> str | None:
    """What tells one function, class, dtype or device from another. None for anything else."""
    if isinstance(value, functools.partial):
        arguments = [x for x in (*value.args, *value.keywords.values()) if _is_plain_key(x)]
        return f"{_code_name(value.func)}{arguments}"
    is_wrapper = callable(value) and hasattr(value, "__wrapped__")  # As `jax.jit` makes them.
    if inspect.isroutine(value) or inspect.isclass(value) or is_wrapper:
        return str(getattr(value, "__qualname__", type(value).__name__))
    torch = sys.modules.get("torch")
    if isinstance(value, (np.dtype, np.ufunc, *((torch.dtype, torch.device) if torch else ()))):
        return repr(value)
    return None
