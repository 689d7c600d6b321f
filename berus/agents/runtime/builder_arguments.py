"""The spec and the options of a builder, as a policy file holds them."""

import dataclasses
import pkgutil
import sys
from collections.abc import Mapping
from typing import Any

import tree

from berus.agents.builder import AgentBuilder
from berus.agents.policy import spec_from_state, spec_to_state
from berus.agents.runtime.state_codec import StateCodec
from berus.config import make_config
from berus.errors import UsageError
from berus.readings import with_mark
from berus.specs import DiscreteArray, EnvironmentSpec


def save_arguments(builder: AgentBuilder) -> dict[str, Any]:
    """An option that is code is stored by its name, or else as being the default or unknown."""
    options: dict[str, Any] = {"values": {}, "names": {}, "unknown": []}
    for field in dataclasses.fields(builder.config):
        value = getattr(builder.config, field.name)
        try:
            options["values"][field.name] = _codec().encode(value)
        except UsageError:
            if value is field.default:
                continue
            if (name := _importable_name(value)) is None:
                options["unknown"].append(field.name)
            else:
                options["names"][field.name] = name
    marks = [
        (leaf.name, getattr(leaf, "num_values", None), getattr(leaf, "read_as", None))
        for leaf in tree.flatten(builder.spec)
    ]
    return {"options": options, "spec": spec_to_state(builder.spec), "marks": marks}


def load_arguments(
    kind: type[AgentBuilder], saved: Mapping[str, Any], given: Mapping[str, Any]
) -> tuple[EnvironmentSpec, Any]:
    """`given` has options that take the place of the stored ones."""
    options = saved["options"]
    if missing := [name for name in options["unknown"] if name not in given]:
        raise UsageError(
            f"The option {missing[0]} of {kind.__name__} was an object that a file cannot hold. "
            f"Pass it again, as in load_policy(path, config={{{missing[0]!r}: ...}})."
        )
    values = {name: _codec().decode(value) for name, value in options["values"].items()}
    values |= {k: pkgutil.resolve_name(x) for k, x in options["names"].items() if k not in given}
    fields = {field.name: field.metadata for field in dataclasses.fields(kind.Config)}
    before = {name: notes["before"] for name, notes in fields.items() if "before" in notes}
    kept = {name: value for name, value in values.items() if name in fields}
    spec = spec_from_state(saved["spec"])
    pairs = zip(tree.flatten(spec), saved["marks"], strict=True)
    spec = tree.unflatten_as(spec, [_marked(leaf, *marks) for leaf, marks in pairs])
    return spec, make_config(kind.Config, {**before, **kept, **given})


def _codec() -> StateCodec:
    return StateCodec("an option", lambda: None)


def _importable_name(value: Any) -> str | None:
    """A script's own functions have none, since no other program can import those."""
    module, name = getattr(value, "__module__", None), getattr(value, "__qualname__", "")
    is_there = getattr(sys.modules.get(module or ""), name, None) is value
    return f"{module}:{name}" if is_there and module != "__main__" else None


def _marked(leaf: Any, name: str | None, num_values: int | None, reading: str | None) -> Any:
    leaf = DiscreteArray(num_values, leaf.dtype, name) if num_values else leaf.replace(name=name)
    return with_mark(leaf, reading) if reading else leaf
