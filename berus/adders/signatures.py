"""Between the specs of an environment and the signature of a table."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tree

from berus.adders.inputs import spread
from berus.errors import Mismatch
from berus.layout import ArraySpec, array_specs, children, tensor_specs
from berus.specs import EnvironmentSpec
from berus.types import NestedSpec, Step

INPUTS = ("observation", "action", "reward", "discount", "extras")


class HasSignature:
    item_spec: Any

    @classmethod
    def signature(cls, *args: Any, **kwargs: Any) -> NestedSpec:
        """`item_spec`, with the same arguments, as the `tf.TensorSpec`s of a `reverb.Table`."""
        return tensor_specs(cls.item_spec(*args, **kwargs))


def step_spec(environment_spec: EnvironmentSpec, extras_spec: NestedSpec) -> Step:
    observations, actions, rewards, discounts = environment_spec
    flag = ArraySpec((), np.dtype(bool))
    return Step(*array_specs((observations, actions, rewards, discounts, flag, extras_spec)))


def accumulated_spec(step: Step) -> Step:
    """`step` with the reward and discount that summing over several steps gives."""

    def floating(leaf: ArraySpec) -> ArraySpec:
        return leaf if leaf.dtype.kind == "f" else ArraySpec(leaf.shape, np.dtype(np.float64))

    def widened(reward: ArraySpec, discount: ArraySpec) -> ArraySpec:
        return floating(ArraySpec(np.broadcast_shapes(reward.shape, discount.shape), reward.dtype))

    rewards, discounts = spread(step.reward, step.discount), spread(step.discount, step.reward)
    return step._replace(
        reward=tree.map_structure(widened, rewards, discounts),
        discount=tree.map_structure(floating, discounts),
    )


def input_specs(signature: NestedSpec, kind: Any) -> Mapping[str, NestedSpec]:
    """The fields of `signature` that are inputs, given that its items are of the class `kind`."""
    try:
        fields = dict(zip(kind._fields, children(signature, kind(*kind._fields)), strict=True))
    except Mismatch as error:
        raise error.within("The table's signature") from None
    return {name: fields[name] for name in INPUTS}
