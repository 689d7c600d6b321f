"""Parts for joining a hand-written actor and learner, with Acme's names and arguments."""

import fractions
import math
from collections.abc import Mapping, Sequence
from typing import Any

import dm_env
import numpy as np
import tree

from berus.adders import Adder
from berus.agents.definition import AgentDefinition, Decision, Noise, Situation
from berus.agents.policy import Policy, PolicyContext
from berus.config import Count, Natural, Positive, checked
from berus.core import Actor, Learner, VariableSource
from berus.layout import Layout
from berus.specs import EnvironmentSpec
from berus.types import NestedArray, NestedTensor

__all__ = ["Agent", "FeedForwardActor", "RecurrentActor", "VariableClient"]


class VariableClient:
    """Keeps an actor's own variables up to date with those of a learner or an agent.

    Args:
        client: Where the weights come from.
        variables: The variables to assign, by the name under which `client` offers their values.
        update_period: The calls of `update` for each copy.

    Attributes:
        num_copies: How often the weights have been copied.
    """

    def __init__(
        self,
        client: VariableSource,
        variables: Mapping[str, Sequence[Any]],
        update_period: int = 1,
    ) -> None:
        self._client = client
        self._variables = {name: tree.flatten(list(group)) for name, group in variables.items()}
        self._period: int = checked("update_period", update_period, Count)
        self._calls = 0
        self.num_copies = 0

    def update(self, wait: bool = False) -> None:
        """Copies the weights if the period has passed, or at once with `wait`."""
        self._calls += 1
        if wait or self._calls >= self._period:
            self.update_and_wait()

    def update_and_wait(self) -> None:
        """Copies the weights now."""
        variables = tree.flatten(list(self._variables.values()))
        values = tree.flatten(self._client.get_variables(list(self._variables)))
        ours, theirs = [tuple(v.shape) for v in variables], [np.shape(v) for v in values]
        if ours != theirs:
            raise ValueError(
                f"The variables {list(self._variables)} have the shapes {ours} here, "
                f"but {theirs} at the source."
            )
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)
        self._calls = 0
        self.num_copies += 1


class FeedForwardActor(Actor):
    """Acts on what a Sonnet module returns for a batch of one observation.

    If that has a `sample` method, as a distribution does, the action is a sample.
    Without a `variable_client`, the actor always sees the module's current weights.
    """

    def __init__(
        self,
        policy_network: Any,
        adder: Adder | None = None,
        variable_client: VariableClient | None = None,
    ) -> None:
        self._network = policy_network
        self._adder = adder
        self._client = variable_client
        self._policy: Policy | None = None
        self._copies_seen = -1

    def select_action(self, observation: NestedArray) -> NestedArray:
        if self._policy is None:
            spec = EnvironmentSpec(Layout.of_value(observation).spec, None, None, None)
            self._policy = self._define(spec).make_policy(PolicyContext(np.random.default_rng()))
            self._policy.reset(0)
        if self._client is None or self._copies_seen != self._client.num_copies:
            self._policy.refresh()
            self._copies_seen = -1 if self._client is None else self._client.num_copies
        return self._policy.act([observation], 0)[0]

    def observe_first(self, timestep: dm_env.TimeStep) -> None:
        if self._policy is not None:
            self._policy.refresh()
            self._policy.reset(0)
        if self._adder is not None:
            self._adder.reset()
            self._adder.add_first(timestep)

    def observe(self, action: NestedArray, next_timestep: dm_env.TimeStep) -> None:
        if self._adder is not None:
            extras = () if self._policy is None else self._policy.extras(0)
            self._adder.add(action, next_timestep, extras)

    def update(self, wait: bool = False) -> None:
        if self._client is not None:
            self._client.update(wait)

    def _define(self, spec: EnvironmentSpec) -> AgentDefinition:
        return _FeedForward(spec, self._network)


class RecurrentActor(FeedForwardActor):
    """Like `FeedForwardActor`, for a `snt.RNNCore`. The state starts anew with each episode.

    With `store_recurrent_state`, each step's extras are `(state,)`: the state *before* that step's
    observation, which is what a learner needs to unroll from it.
    """

    def __init__(
        self,
        policy_network: Any,
        adder: Adder | None = None,
        variable_client: VariableClient | None = None,
        store_recurrent_state: bool = True,
    ) -> None:
        super().__init__(policy_network, adder, variable_client)
        self._store_state = store_recurrent_state

    def _define(self, spec: EnvironmentSpec) -> AgentDefinition:
        return _Recurrent(spec, self._network, self._store_state)


class Agent(Actor, VariableSource):
    """An actor and a learner in one thread.

    The learner takes its first step after `min_observations`, and from then on one for every
    `observations_per_step`, which may be any positive number: 1.9 is not rounded.
    """

    def __init__(
        self, actor: Actor, learner: Learner, min_observations: int, observations_per_step: float
    ) -> None:
        self._actor = actor
        self._learner = learner
        self._min_observations: int = checked("min_observations", min_observations, Natural)
        ratio = checked("observations_per_step", observations_per_step, Positive)
        self._ratio = fractions.Fraction(ratio).limit_denominator(10**9)
        self._observations = 0
        self._learner_steps = 0

    def select_action(self, observation: NestedArray) -> NestedArray:
        return self._actor.select_action(observation)

    def observe_first(self, timestep: dm_env.TimeStep) -> None:
        self._actor.observe_first(timestep)

    def observe(self, action: NestedArray, next_timestep: dm_env.TimeStep) -> None:
        self._actor.observe(action, next_timestep)
        self._observations += 1

    def update(self, wait: bool = False) -> None:
        counted = self._observations - max(self._min_observations, 1) + 1
        num_steps = math.ceil(counted / self._ratio) - self._learner_steps
        for _ in range(num_steps):
            self._learner.step()
            self._learner_steps += 1
        if num_steps > 0:
            self._actor.update()

    def get_variables(self, names: Sequence[str]) -> list[NestedArray]:
        return self._learner.get_variables(names)


class _FeedForward(AgentDefinition):
    def __init__(self, spec: EnvironmentSpec, network: Any) -> None:
        super().__init__(spec, None)
        self._network = network

    def act(self, observation: NestedTensor, situation: Situation) -> Decision:
        return Decision(_sampled(self._network(observation)))


class _Recurrent(_FeedForward):
    def __init__(self, spec: EnvironmentSpec, network: Any, store_state: bool) -> None:
        super().__init__(spec, network)
        self._store_state = store_state

    def initial_state(self, noise: Noise) -> NestedTensor:
        return self._network.initial_state(1)

    def act(self, observation: NestedTensor, situation: Situation) -> Decision:
        output, state = self._network(observation, situation.state)
        return Decision(_sampled(output), state, (situation.state,) if self._store_state else ())


def _sampled(output: Any) -> NestedTensor:
    return output.sample() if hasattr(output, "sample") else output
