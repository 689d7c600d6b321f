"""What a run finds out about its environment before it starts, and whether another one fits."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from berus.environments.batched import batch_size
from berus.environments.source import EnvironmentSource
from berus.errors import UsageError
from berus.layout import named_leaves
from berus.masks import spec_with_mask
from berus.readings import readings_of, working_bounds
from berus.specs import EnvironmentSpec, make_environment_spec
from berus.types import NestedSpec
from berus.wrappers.base import layers
from berus.wrappers.gym import GymWrapper
from berus.wrappers.legal_actions import has_separate_mask
from berus.wrappers.saved_normalizers import describe_normalizers


@dataclasses.dataclass(frozen=True)
class EnvironmentFacts:
    spec: EnvironmentSpec
    """Before any mask is added."""
    has_separate_mask: bool
    batch_size: int | None
    """None unless its factory makes a batch."""
    normalizers: Mapping[str, Any]
    starts: Mapping[str, int]
    """By its path, the `start` of each of Gymnasium's Discrete spaces that has one."""

    @classmethod
    def of(
        cls, source: EnvironmentSource, envs: int | None, subprocess: bool
    ) -> "EnvironmentFacts":
        """Makes one copy of the environment, which is the only one to give its notes."""
        with contextlib.closing(source.make(0, envs)) as environment:
            size = batch_size(environment)
            if size is not None and envs not in (None, size):
                raise source.wrong_count(size, envs or 1)
            if size is not None and subprocess:
                raise UsageError(
                    f"{source.name} steps its own batch of environments. Leave out --subprocess, "
                    "and have the factory make an AsyncVectorEnv."
                )
            spec, normalizers = (
                make_environment_spec(environment),
                describe_normalizers(environment),
            )
            return cls(
                spec, has_separate_mask(environment), size, normalizers, _starts(environment, spec)
            )

    def masked_spec(self, action_mask: bool) -> EnvironmentSpec:
        """The spec with a mask added, if that is asked for."""
        if not action_mask:
            return self.spec
        return self.spec._replace(observations=spec_with_mask(*self.spec[:2]))

    def for_policy_file(self, spec: EnvironmentSpec, action_mask: bool) -> dict[str, Any]:
        """All that evaluating or loading a policy needs to know of where it was trained."""
        return {
            **describe_spec(spec),
            "readings": readings_of(spec),
            "action_mask": action_mask,
            "normalizers": self.normalizers,
            **({"starts": self.starts} if self.starts else {}),
        }


def describe_spec(spec: EnvironmentSpec) -> dict[str, Any]:
    """Each leaf's shape or number of values, in words and by its path, and the actions' bounds."""
    leaves = [
        *named_leaves(spec.observations, "observation"),
        *named_leaves(spec.actions, "action"),
    ]
    shapes = {
        path: f"one of {leaf.num_values}" if hasattr(leaf, "num_values") else f"shape {leaf.shape}"
        for path, leaf in leaves
    }
    return {"trained_on": shapes, "action_bounds": action_bounds(spec.actions)}


def action_bounds(spec: NestedSpec) -> dict[str, Any]:
    """The least and the greatest values of each numeric leaf, and whether those are whole."""
    return {
        path: [*(np.asarray(bound, np.float64) for bound in bounds), leaf.dtype.kind != "f"]
        for path, leaf in named_leaves(spec, "action")
        if leaf.dtype.kind in "biuf"
        for bounds in [_bounds(leaf)]
    }


def check_fit(name: str, spec: EnvironmentSpec, trained: Mapping[str, Any]) -> None:
    """Raises UsageError unless a policy can act in `spec`. `trained` is from `describe_spec`."""
    found, shapes = describe_spec(spec), trained["trained_on"]

    def misfit(path: str, there: str, then: str, advice: str = "") -> UsageError:
        return UsageError(
            f"The policy does not fit {name}: {path} is {there} there, but {then} in training."
            + advice
        )

    for path in {**shapes, **found["trained_on"]}:
        there, then = found["trained_on"].get(path, "absent"), shapes.get(path, "absent")
        if there != then:
            raise misfit(path, there, then)
    for path, then in trained.get("action_bounds", {}).items():
        (low, high, whole), there = then, found["action_bounds"].get(path, then)
        # A bound such as 0.1 differs between float32 and float64.
        slack = 1e-6 * np.minimum(np.maximum(abs(low), abs(high)), 0 if whole else 1e9)
        if whole != there[2] or np.any(low < there[0] - slack) or np.any(high > there[1] + slack):
            advice = " Wrap that environment so that it takes the same actions."
            raise misfit(path, _span(*there), _span(*then), advice)


def _starts(environment: Any, spec: EnvironmentSpec) -> dict[str, int]:
    """A wrapper that changes a field gives it a new spec, and the start then no longer applies."""
    wrappers = [layer for layer in layers(environment) if isinstance(layer, GymWrapper)]
    starts = {id(leaf): start for wrapper in wrappers for leaf, start in wrapper.starts}
    leaves = [
        *named_leaves(spec.observations, "observation"),
        *named_leaves(spec.actions, "action"),
    ]
    return {path: starts[id(leaf)] for path, leaf in leaves if id(leaf) in starts}


def _bounds(leaf: Any) -> tuple[Any, Any]:
    if leaf.dtype.kind == "f":
        return working_bounds(leaf)
    return getattr(leaf, "minimum", -np.inf), getattr(leaf, "maximum", np.inf)


def _span(low: Any, high: Any, whole: bool) -> str:
    def shown(bound: Any) -> str:
        values = np.ravel(bound)
        texts = [f"{x:g}" for x in values]
        return texts[0] if len(set(texts)) == 1 else f"[{', '.join(texts)}]"

    return f"{'whole and ' * whole}from {shown(low)} to {shown(high)}"
