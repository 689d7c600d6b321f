"""Adders whose items are transitions."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tree

from berus.adders.base import BaseAdder, Window
from berus.adders.inputs import check_finite, spread
from berus.adders.signatures import HasSignature, accumulated_spec, input_specs, step_spec
from berus.config import Count, Fraction, checked
from berus.errors import Mismatch
from berus.layout import Layout
from berus.replay.base import PriorityFns
from berus.replay.items import Ref
from berus.specs import EnvironmentSpec
from berus.types import (
    MonteCarloTransition,
    NestedArray,
    NestedSpec,
    NextExtrasTransition,
    Step,
    Transition,
)


class NStepTransitionAdder(BaseAdder, HasSignature):
    """Writes transitions that span `n_step` steps, or fewer at the edges of an episode.

    With `n_step=2`, an episode of three actions gives:

        observations   o0 --- o1 --- o2 --- o3
                       o0 --> o1                  only with `short_items_at_start`
                       o0 ---------> o2
                              o1 ---------> o3
                                     o2 --> o3

    An item over m steps has `reward = r0 + g*d0*r1 + g*d0*g*d1*r2 + ...` and
    `discount = g**(m-1) * d0*d1*...`, where g is `discount`. The learner applies the last g.

    Args:
        discount: A number, or a nest of them with the structure of the rewards.
        short_items_at_start: False gives exactly one item per action.
        use_next_extras: Writes `NextExtrasTransition` items. See `BaseAdder` for the rest.
    """

    _broadcasts_outcome = True

    def __init__(
        self,
        client: Any,
        n_step: int,
        discount: NestedArray,
        *,
        priority_fns: PriorityFns | None = None,
        max_in_flight_items: int | None = None,
        short_items_at_start: bool = True,
        use_next_extras: bool = False,
    ) -> None:
        self.n_step: int = checked("n_step", n_step, Count)
        self._returns = _Returns(discount)
        self._short_items_at_start = short_items_at_start
        super().__init__(
            client,
            self.n_step,
            priority_fns=priority_fns,
            max_in_flight_items=max_in_flight_items,
            use_next_extras=use_next_extras,
        )

    @classmethod
    def item_spec(
        cls,
        environment_spec: EnvironmentSpec,
        extras_spec: NestedSpec = (),
        *,
        use_next_extras: bool = False,
    ) -> NestedSpec:
        """The signature for a `berus.replay.Table`. It needs no TensorFlow."""
        step = accumulated_spec(step_spec(environment_spec, extras_spec))
        spec = Transition(*step[:4], step.observation, step.extras)
        return NextExtrasTransition(*spec, step.extras) if use_next_extras else spec

    def items(self, window: Window) -> Iterable[Any]:
        steps = window.steps
        if window.last:
            return [self._transition(steps[start:], window) for start in range(len(steps))]
        if self._short_items_at_start or len(steps) == self.n_step:
            return (self._transition(steps, window),)
        self._returns.bind(steps[0])
        return ()

    def _transition(self, steps: Sequence[Step], window: Window) -> Any:
        observation, action, reward, discount, _, extras = steps[0]
        if len(steps) > 1 or not (
            reward.layout.is_scalar and discount.layout.is_scalar and self._settled
        ):
            reward, discount = self._returns.over(steps)
        fields = (observation, action, reward, discount, window.next_observation, extras)
        if self.use_next_extras:
            return NextExtrasTransition(*fields, window.next_extras)
        return tuple.__new__(Transition, fields)

    def _input_specs(self, signature: NestedSpec) -> Mapping[str, NestedSpec]:
        return input_specs(signature, NextExtrasTransition if self.use_next_extras else Transition)


class MonteCarloAdder(BaseAdder, HasSignature):
    """At an episode's end, writes each step with the next action and its return to that end.

        observations   o0 --- o1 --- o2
        items          o0 --> o1          next_action = a1   return_to_end = r0 + g*d0*r1
                              o1 --> o2   next_action = 0    return_to_end = r1

    g is `discount`. After a time limit the return is still only that of the rewards seen.
    See `BaseAdder` for the other arguments.
    """

    _broadcasts_outcome = True

    def __init__(
        self,
        client: Any,
        discount: NestedArray,
        *,
        priority_fns: PriorityFns | None = None,
        max_in_flight_items: int | None = None,
    ) -> None:
        self._returns = _Returns(discount)
        super().__init__(
            client, None, priority_fns=priority_fns, max_in_flight_items=max_in_flight_items
        )

    @classmethod
    def item_spec(
        cls, environment_spec: EnvironmentSpec, extras_spec: NestedSpec = ()
    ) -> NestedSpec:
        """The signature for a `berus.replay.Table`. It needs no TensorFlow."""
        step = accumulated_spec(step_spec(environment_spec, extras_spec))
        return MonteCarloTransition(
            *step[:4], step.observation, step.action, step.reward, step.extras
        )

    def items(self, window: Window) -> Iterator[Any]:
        steps = window.steps
        self._returns.bind(steps[0])
        if not window.last:
            return
        following = [(step.observation, step.action) for step in steps[1:]]
        following.append((window.next_observation, steps[0].action.layout.zeros()))
        for step, after, total in zip(steps, following, self._returns.to_end(steps), strict=True):
            yield MonteCarloTransition(*step[:4], *after, total, step.extras)

    def _input_specs(self, signature: NestedSpec) -> Mapping[str, NestedSpec]:
        return input_specs(signature, MonteCarloTransition)


class _Returns:
    """Discounted sums of rewards, leaf by leaf. Scalars are summed in double precision."""

    def __init__(self, gamma: NestedArray) -> None:
        self._gamma = tree.map_structure(_checked_gamma, gamma)
        self._bound: tuple[Layout | None, Layout | None] = None, None

    def over(self, steps: Sequence[Step]) -> tuple[Ref, Ref]:
        """The return of `steps`, and the discount of what follows, less one gamma."""
        if (steps[0][2].layout, steps[0][3].layout) != self._bound:
            self.bind(steps[0])
        totals, discounts = [], []
        for leaf, gamma in self._gammas:
            total, discount, weight = 0.0, 1.0, 1.0
            for step in steps:
                total = total + weight * step.reward.leaves[leaf]
                discount = weight * step.discount.leaves[leaf]
                weight = discount * gamma
            totals.append(total)
            discounts.append(discount)
        return self._checked(totals), Ref(self._discount_layout, discounts)

    def to_end(self, steps: Sequence[Step]) -> list[Ref]:
        totals, returns = [0.0] * len(self._gammas), []
        for step in reversed(steps):
            rewards, discounts = step.reward.leaves, step.discount.leaves
            totals = [rewards[i] + gamma * discounts[i] * totals[i] for i, gamma in self._gammas]
            returns.append(self._checked(totals))
        return returns[::-1]

    def _checked(self, totals: list[Any]) -> Ref:
        layout = self._total_layout
        if layout.is_scalar and abs(totals[0]) < self._largest:
            return Ref(layout, totals)
        try:
            ref = Ref(layout, layout.pack(layout.unpack(totals)))
            check_finite("", ref)
        except Mismatch as error:
            raise error.within("The sum of reward") from None
        return ref

    def bind(self, step: Step) -> None:
        """Checks that the rewards and discounts of steps like this one can be summed."""
        layouts = step.reward.layout, step.discount.layout
        if layouts == self._bound:
            return
        rewards, discounts = (layout.spec for layout in layouts)
        gammas = spread(self._gamma, rewards)
        try:
            tree.assert_same_structure(rewards, discounts, check_types=False)
            tree.assert_same_structure(rewards, gammas, check_types=False)
        except ValueError:
            raise ValueError(
                "The timestep's discount and the adder's discount must each be a single value "
                "or have the structure of the reward."
            ) from None
        spec = accumulated_spec(Step((), (), rewards, discounts, ()))
        self._gammas = list(enumerate(tree.flatten(gammas)))
        self._total_layout = Layout.of_spec(spec.reward)
        self._discount_layout = Layout.of_spec(spec.discount)
        self._largest = float(np.finfo(self._total_layout.leaves[0].dtype).max)
        self._bound = layouts


def _checked_gamma(gamma: Any) -> float:
    number = np.asarray(gamma).item() if np.ndim(gamma) == 0 else gamma
    return checked("discount", number, Fraction)  # type: ignore[no-any-return]
