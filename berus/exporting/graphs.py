"""The graphs of a saved policy, or the reason that it has none.

Most policies are stored as graphs. The two that learn in NumPy are written again in TensorFlow.
"""

import ast
import collections
import dataclasses
import re
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf
import tree

from berus.agents.exploration import epsilon_greedy, legal_actions
from berus.agents.policy import Decision, Noise, PolicyContext, Situation, Tensor
from berus.agents.runtime.adapter import Adapter
from berus.agents.runtime.trace import Trace
from berus.agents.sarsa_lambda.tile_coding import TileCoder
from berus.agents.traced_policy import TracedPolicy
from berus.agents.ucb import UCBPolicy
from berus.errors import UsageError
from berus.masks import ACTION_MASK, LEGAL_ACTIONS
from berus.specs import Array, BoundedArray, DiscreteArray, EnvironmentSpec
from berus.types import NestedSpec, NestedTensor

_REASONS = {
    "search": "it chooses each action by a tree search, which is a program and not a graph",
    "novelty": "its network reads an intrinsic reward, from a memory that grows at each step",
    "mapping": "it looks up each observation's hash in a table that grows at each step",
    "random": "it acts at random, and has learned nothing",
    "builder": "it acts in your own code. Export its network with the tools of your framework",
    "custom": "its class, {class}, chooses actions in Python. Only a definition's `act` is a graph",
}
_WORD = 2.0**32


def graphs_of(saved: Mapping[str, Any]) -> tuple[Trace, Trace]:
    """The traces of `act` and of the initial state, as a `TracedPolicy` takes them."""
    if (kind := saved["kind"]) in _REASONS:
        raise refusal(_REASONS[kind].format_map(saved))
    if kind == "traced":
        return Trace.load(saved["act"]), Trace.load(saved["start"])
    if "trained_on" not in saved:
        raise refusal("its file lacks the observation's shape. Export the folder of a training run")
    count, values = _tiled_values(saved) if kind == "linear" else _arm_values(saved)
    actions = DiscreteArray(count, np.dtype(saved["dtype"]))
    spec = EnvironmentSpec(_observation_spec(saved["trained_on"]), actions, (), ())
    if "adapter" in saved:
        spec = spec._replace(observations=Adapter(**saved["adapter"]).inner_spec(spec).observations)
    return TracedPolicy.trace(_Greedy(spec, values), PolicyContext(np.random.default_rng(0)))


def refusal(reason: str) -> UsageError:
    return UsageError(f"This policy cannot be exported: {reason}.")


@dataclasses.dataclass
class _Greedy:
    nested_rewards: ClassVar[bool] = True
    spec: EnvironmentSpec
    values: Callable[[NestedTensor], Tensor]

    def act(self, observation: NestedTensor, situation: Situation) -> Decision:
        legal = legal_actions(observation)
        return Decision(epsilon_greedy(self.values(observation), 0.0, situation.noise, legal))

    def initial_state(self, noise: Noise) -> NestedTensor:
        return ()


def _arm_values(saved: Mapping[str, Any]) -> tuple[int, Callable[[NestedTensor], Tensor]]:
    scores = UCBPolicy.load(saved, np.random.default_rng(0)).scores()
    ranks = np.unique(scores[0], return_inverse=True)[1]  # An arm never pulled scores -inf.
    return len(ranks), lambda _: tf.constant(ranks[None], tf.float32)


def _tiled_values(saved: Mapping[str, Any]) -> tuple[int, Callable[[NestedTensor], Tensor]]:
    """As `LinearPolicy`. The 64-bit hash is summed in two halves, each exact in float64."""
    coder, weights = TileCoder(**saved["coder"]), saved["weights"]
    high, low = (half.astype(float)[:, None] for half in np.divmod(coder.multipliers, 2**32))
    size = float(coder.size)

    def values(observation: NestedTensor) -> Tensor:
        leaves = [tf.reshape(tf.cast(x, tf.float64), [1, -1]) for x in tree.flatten(observation)]
        inside = tf.minimum(tf.maximum(tf.concat(leaves, axis=1), coder.low), coder.high)
        cells = tf.floor((inside - coder.low) * coder.scale + coder.shifts)
        hashes = (cells @ high + tf.floor(cells @ low / _WORD))[:, 0]
        for modulus in _WORD, size:
            hashes -= tf.floor(hashes / modulus) * modulus
        features = tf.cast(hashes + np.arange(len(coder.shifts)) * size, tf.int64)
        return tf.reduce_sum(tf.gather(weights.T, features), axis=0, keepdims=True)

    return len(weights), values


def _observation_spec(described: Mapping[str, str], path: str = "observation") -> NestedSpec:
    """From what `describe_spec` stored. A field is float32 unless it is discrete or a mask."""
    if (text := described.get(path)) is not None:
        if text.startswith("one of "):
            return BoundedArray((), np.int64, 0, int(text.removeprefix("one of ")) - 1)
        is_mask = LEGAL_ACTIONS in path or ACTION_MASK in path
        return Array(ast.literal_eval(text.removeprefix("shape ")), bool if is_mask else np.float32)
    label = re.compile(re.escape(path) + r"""(\.\w+|\[(?:'.*?'|".*?"|[^\]]*)\])""")
    labels = [found[1] for found in map(label.match, described) if found]
    parts = {own: _observation_spec(described, path + own) for own in labels}
    if labels[0].startswith("."):
        fields: Any = collections.namedtuple
        return fields("Observation", [own[1:] for own in parts])(*parts.values())
    return {ast.literal_eval(own[1:-1]): part for own, part in parts.items()}
