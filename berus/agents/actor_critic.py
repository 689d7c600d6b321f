"""What the policy-gradient agents share: the network, acting, estimates, and the attached parts."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import sonnet as snt
import tensorflow as tf
import tree

from berus import losses, networks
from berus.agents.definition import (
    AgentDefinition,
    Decision,
    Loss,
    Noise,
    Objective,
    Situation,
    Tensor,
)
from berus.agents.experience import Experience, Rollout, RolloutConfig, Rollouts, SideTable
from berus.agents.exploration import SeededNoise, legal_actions
from berus.agents.part import EXTRINSIC, Part, Rewards, ValueHead
from berus.agents.sequences import continues, over_time
from berus.config import Fraction, LSTMSize, NonNegative, Positive, Widths
from berus.errors import UsageError
from berus.layout import array_specs
from berus.losses import Distribution, next_row
from berus.networks import (
    Activation,
    PolicyValueNetwork,
    make_torso,
    unroll,
    variables_of,
    zero_batch,
)
from berus.specs import EnvironmentSpec
from berus.types import NestedSpec, NestedTensor


@dataclasses.dataclass(frozen=True, kw_only=True)
class ActorCriticConfig:
    discount: Fraction = 0.99
    """Gamma: how much a reward one step later is worth."""
    trace_decay: Fraction = 0.95
    """Lambda: 0 bootstraps after one step, and 1 only at the rollout's end."""
    hidden_sizes: Widths = (64, 64)
    """Widths of the torso's hidden layers."""
    activation: Activation = "relu"
    """Of those layers: relu or tanh."""
    lstm_size: LSTMSize = 0
    """Above 0, the agent is recurrent."""
    shared_torso: bool = True
    """Otherwise the values have a torso of their own."""
    learning_rate: Positive = 1e-3
    """Adam's step size."""
    adam_epsilon: Positive = 1e-8
    """Adam takes shorter steps for gradients that are smaller than this."""
    value_cost: NonNegative = 0.5
    """Weight of half the squared value error."""
    entropy_cost: NonNegative = 0.01
    """Weight of the policy's entropy, which keeps it exploring."""
    reward_weight: NonNegative = 1.0
    """Share of the environment's reward in the advantage, beside that of a bonus."""
    max_gradient_norm: Positive | None = 0.5
    """Scales down any gradient that is longer."""
    greedy_evaluation: bool = True
    """In evaluation it takes the likeliest action, instead of a sample."""


class Outputs(NamedTuple):
    """The network's view of a rollout."""

    policy: Distribution
    values: Tensor
    """[T, N, heads]"""
    features: Tensor
    states: NestedTensor
    """After each row."""


class Estimates(NamedTuple):
    advantage: Tensor
    """[T, N]"""
    targets: Tensor
    """[T, N, heads]"""


class Stream(NamedTuple):
    """One value head's view of a rollout, as the return estimators take it. Each is [T, N]."""

    v_tm1: Tensor
    r_t: Tensor
    discount_t: Tensor
    v_t: Tensor
    continues_t: Tensor


class Minibatch(NamedTuple):
    rollout: Rollout
    rewards: Rewards


class ActorCritic(AgentDefinition):
    """Makes one policy-gradient step on each rollout. Subclasses change how, and add parts."""

    action_kinds: ClassVar[Collection[str]] = ("discrete", "multi-discrete", "continuous")
    config: Any

    def __init__(self, spec: EnvironmentSpec, config: ActorCriticConfig) -> None:
        super().__init__(spec, config)
        self.parts = list(self.make_parts())
        self.heads = [ValueHead(EXTRINSIC, config.discount, config.reward_weight)]
        for part in self.parts:
            part.agent = self
            self.heads += part.value_heads()
        names = [head.name for head in self.heads]
        if len(set(names)) < len(names):
            raise UsageError(f"The value heads need different names, but they are {names}.")
        network = PolicyValueNetwork(
            spec.actions,
            self.make_torso(),
            value_torso=None if config.shared_torso else self.make_torso(),
            lstm_size=config.lstm_size,
            value_count=len(self.heads),
        )
        self.network = networks.build(network, spec.observations)
        self._start_values = tf.Variable(tf.zeros(len(self.heads)), trainable=False)
        self._warm_up_steps = max((part.warm_up_steps for part in self.parts), default=0)

    def make_parts(self) -> Sequence[Part]:
        """Override this to attach parts. They see observations and rewards in this order."""
        return ()

    def make_torso(self) -> snt.Module:
        """Override this for a network of your own, from a batch of observations to [B, F]."""
        return make_torso(self.spec.observations, self.config.hidden_sizes, self.config.activation)

    def expect_environments(self, count: int) -> None:
        for part in self.parts:
            part.build(count)

    def initial_state(self, noise: Noise) -> NestedTensor:
        return self.network.initial_state()

    def act(self, observation: NestedTensor, situation: Situation) -> Decision:
        head, extras = self.network.policy, {"state": situation.state}
        features, state = self.network.step(self.inputs(observation), situation.state)
        parameters = head(features)
        if self._warm_up_steps and not situation.evaluation:
            warm = situation.steps >= self._warm_up_steps
            parameters *= tf.cast(warm, tf.float32)
            extras["warm"] = tf.fill(features.shape[:1], warm)
        policy = head.distribution(parameters, legal_actions(observation))
        greedy = situation.evaluation and self.config.greedy_evaluation
        extras["sample"] = policy.mode() if greedy else policy.sample(situation.noise)
        return Decision(
            head.action(extras["sample"]), state, extras | self._more_extras(parameters)
        )

    def extras_spec(self) -> NestedSpec:
        """What is stored with a step: the state before it, and the action as it was sampled."""
        noise = SeededNoise(tf.zeros(2, tf.int64))
        situation = Situation(self.initial_state(noise), tf.zeros([]), noise, False, tf.zeros(1))
        extras = self.act(zero_batch(self.spec.observations), situation).extras
        return array_specs(tree.map_structure(lambda leaf: leaf[0], extras))

    def experience(self) -> Experience:
        assert isinstance(self.config, RolloutConfig)
        return Rollouts(self.spec, self.config, self.extras_spec(), self._tables())

    def prepare(self, batch: Rollout, seed: Tensor) -> NestedTensor:
        return tree.map_structure(lambda x: x[None], self._fresh(batch))

    def objectives(self) -> Sequence[Objective]:
        further = [objective for part in self.parts for objective in part.objectives()]
        taken = {id(variable) for objective in further for variable in objective.variables}
        joint = [v for v in variables_of(self.parts) if v.trainable and id(v) not in taken]
        variables = [*self.network.trainable_variables, *joint]
        return [self.objective("loss", self._loss, variables, self.config.learning_rate), *further]

    def finish(self, batch: Rollout, seed: Tensor) -> None:
        for part in self.parts:
            part.finish(batch)

    def objective(self, name: str, loss: Any, variables: Any, learning_rate: float) -> Objective:
        norm = self.config.max_gradient_norm
        return Objective(
            name, loss, variables, self._optimizer(learning_rate), max_gradient_norm=norm
        )

    def inputs(self, observation: NestedTensor) -> NestedTensor:
        """A batch of observations as the network gets it."""
        for part in self.parts:
            observation = part.observation(observation)
        return observation

    def rewards(self, rollout: Rollout, *, fresh: bool = False) -> Rewards:
        """The rewards of each head, as the parts leave them."""
        rewards: Rewards = {EXTRINSIC: rollout.reward}
        for part in self.parts:
            rewards = part.rewards(rollout, rewards, fresh)
        return tree.map_structure(tf.stop_gradient, rewards)  # type: ignore[no-any-return]

    def unroll(self, rollout: Rollout) -> Outputs:
        """Runs the network along a rollout, from the state that was stored with its first row."""
        network, inputs = self.network, over_time(self.inputs, rollout.observation)
        features = over_time(network.torso, inputs)
        states: NestedTensor = ()
        if network.core is not None:
            start = tf.nest.map_structure(lambda x: x[0], rollout.extras["state"])
            states = unroll(network.core, features, rollout.first, start)
            features = network.join(features, states.hidden)
        parameters = over_time(network.policy, features)
        policy = network.policy.distribution(parameters, legal_actions(rollout.observation))
        return Outputs(policy, over_time(network.values, inputs, features), features, states)

    def look_ahead(self, rollout: Rollout, outputs: Outputs) -> tuple[Tensor, Tensor]:
        """The features and values of each next observation, a final one included."""

        def step(observation: NestedTensor, state: NestedTensor) -> tuple[Tensor, Tensor]:
            inputs = self.inputs(observation)
            features, _ = self.network.step(inputs, state)
            return features, self.network.values(inputs, features)

        features, values = over_time(step, rollout.next_observation, outputs.states)
        return tf.stop_gradient(features), tf.stop_gradient(values)

    def estimate(self, batch: Minibatch, outputs: Outputs) -> Estimates:
        """Each head's value targets, and their advantages in a weighted sum."""
        rollout, values = batch.rollout, tf.stop_gradient(outputs.values)
        _, next_values = self.look_ahead(rollout, outputs)
        advantage, targets = 0.0, list[Tensor]()
        for index, head in enumerate(self.heads):
            v_tm1, v_t = values[..., index], next_values[..., index]
            discount, onward = head.discount * rollout.discount, continues(rollout)
            if not head.episodic:
                discount, onward = tf.fill(discount.shape, head.discount), next_row(rollout.mask)
                opening = tf.where(
                    onward, next_row(v_tm1), self._start_value(index, rollout, v_tm1)
                )
                v_t = tf.where(rollout.last, opening, v_t)
            stream = Stream(v_tm1, batch.rewards[head.name], discount, v_t, onward)
            target, own = self._returns(stream, rollout, outputs.policy)
            advantage, targets = advantage + head.weight * own, [*targets, target]
        return Estimates(advantage, tf.stack(targets, axis=-1))

    def on_policy_loss(self, batch: Minibatch) -> Loss:
        """The plain actor-critic loss, without those of the parts."""
        outputs = self.unroll(batch.rollout)
        estimates = self.estimate(batch, outputs)
        log_prob = outputs.policy.log_prob(batch.rollout.extras["sample"])
        policy_loss = losses.policy_gradient(log_prob, estimates.advantage)
        return self._combined(policy_loss, outputs, estimates, batch.rollout.mask)

    def _returns(self, stream: Stream, rollout: Rollout, policy: Distribution) -> Any:
        """The targets and advantages of one head."""
        advantage = losses.generalized_advantages(*stream, self.config.trace_decay)
        return stream.v_tm1 + advantage, advantage

    def _optimizer(self, learning_rate: float) -> snt.Optimizer:
        return snt.optimizers.Adam(learning_rate, epsilon=self.config.adam_epsilon)

    def _own_loss(self, batch: Any) -> Loss:
        return self.on_policy_loss(batch)

    def _more_extras(self, parameters: Tensor) -> dict[str, Tensor]:
        return {}

    def _loss(self, batch: Any, seed: Tensor) -> Loss:
        loss, noise = self._own_loss(batch), SeededNoise(seed)
        added = {k: v for part in self.parts for k, v in part.losses(batch.rollout, noise).items()}
        return Loss(loss.value + sum(added.values()), metrics={**loss.metrics, **added})

    def _combined(
        self, policy_loss: Tensor, outputs: Outputs, estimates: Estimates, mask: Tensor
    ) -> Loss:
        value_loss = tf.reduce_sum(0.5 * tf.square(estimates.targets - outputs.values), axis=-1)
        terms = policy_loss, value_loss, outputs.policy.entropy()  # [T, N]
        policy, value, entropy = (losses.masked_mean(term, mask) for term in terms)
        total = policy + self.config.value_cost * value - self.config.entropy_cost * entropy
        return Loss(total, metrics={"value_loss": value, "entropy": entropy})

    def _fresh(self, rollout: Rollout) -> Minibatch:
        """Shows the parts a new rollout, and then hides the steps of the warm-up."""
        rewards = self.rewards(rollout, fresh=True)
        if "warm" in rollout.extras:
            rollout = rollout._replace(mask=rollout.mask & rollout.extras["warm"])
        return Minibatch(rollout, rewards)

    def _start_value(self, index: int, rollout: Rollout, values: Tensor) -> Tensor:
        """Stands in for the next episode's first value, where the rollout ends before it."""
        starts, known = rollout.first & rollout.mask, self._start_values
        value = tf.where(tf.reduce_any(starts), losses.masked_mean(values, starts), known[index])
        known.assign(tf.where(tf.range(len(self.heads)) == index, value, known))
        return value

    def _tables(self) -> Mapping[str, SideTable]:
        return {name: table for part in self.parts for name, table in part.tables().items()}
