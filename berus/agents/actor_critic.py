"""The base of `A2C`, `PPO` and `IMPALA`: their network, how they act, and their optimiser.

It holds no algorithm. A subclass says how steps are stored (`experience`), how they become
minibatches (`prepare`), how advantages are estimated (`estimate_advantages`) and what is minimised
(`loss`). The base also calls the agent's parts, which are optional: see `berus.agents.parts`.

Shapes are given in T steps, N environments, and H value heads. H is 1 unless a part adds a head.
"""

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, ClassVar

import sonnet as snt
import tensorflow as tf
import tree

from berus import losses, networks
from berus.agents.definition import AgentDefinition, Loss, Objective, Tensor
from berus.agents.experience import Rollout, SideTable
from berus.agents.exploration import SeededNoise, legal_actions
from berus.agents.parts.part import Part
from berus.agents.parts.value_heads import EXTRINSIC, Rewards, ValueHead, ValueHeads
from berus.agents.policy import Decision, Noise, Situation
from berus.agents.sequences import over_time
from berus.config import Fraction, LSTMSize, NonNegative, Positive, Widths
from berus.networks import Activation, PolicyValueNetwork, PolicyValueOutputs
from berus.specs import EnvironmentSpec
from berus.types import NestedSpec, NestedTensor

__all__ = ["ActorCritic", "ActorCriticConfig"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class ActorCriticConfig:
    """The options of every actor-critic agent."""

    discount: Fraction = 0.99
    """Gamma: how much a reward one step later is worth."""
    trace_decay: Fraction = 0.95
    """Lambda: 0 bootstraps after one step, and 1 only at the rollout's end."""
    hidden_sizes: Widths = (64, 64)
    """Widths of the torso's hidden layers."""
    activation: Activation = "relu"
    """The activation of the hidden layers: relu or tanh."""
    lstm_size: LSTMSize = 0
    """Units of an LSTM after the torso. With 0, the agent is feed-forward."""
    shared_torso: bool = True
    """Whether the policy and the value function share one torso."""
    learning_rate: Positive = 1e-3
    """Adam's step size."""
    adam_epsilon: Positive = 1e-8
    """Adam takes shorter steps for gradients that are smaller than this."""
    value_cost: NonNegative = 0.5
    """Weight of half the squared value error."""
    entropy_cost: NonNegative = 0.01
    """Weight of the policy's entropy, which keeps it exploring."""
    reward_weight: NonNegative = 1.0
    """Weight of the extrinsic advantage, where an intrinsic one is added to it."""
    max_gradient_norm: Positive | None = 0.5
    """Gradients are clipped to this global norm."""
    greedy_evaluation: bool = True
    """In evaluation it takes the likeliest action, instead of a sample."""


class ActorCritic(AgentDefinition):
    """An agent with a stochastic policy and a value function.

    Attributes:
        network: What `make_network` gave, with its variables created.
        parts: What `make_parts` gave.
        value_heads: The extrinsic head, and then any that the parts add.
    """

    action_kinds: ClassVar[Collection[str]] = (
        "discrete",
        "multi-discrete",
        "continuous",
        "unbounded",
        "nested",
    )
    obeys_masks = True
    config: Any

    def __init__(self, spec: EnvironmentSpec, config: ActorCriticConfig) -> None:
        super().__init__(spec, config)
        self.parts = list(self.make_parts())
        heads = [ValueHead(EXTRINSIC, config.discount, config.reward_weight)]
        for part in self.parts:
            part.agent = self
            heads += part.value_heads()
        self.value_heads = ValueHeads(heads)
        self._start_values = self.value_heads.start_values  # Checkpoints find it under this name.
        self.network = networks.build(self.make_network(), spec.observations)

    # Networks

    def make_torso(self) -> snt.Module:
        """A module from a batch of observations to features, [B, F]. By default, an MLP."""
        config = self.config
        return networks.make_torso(self.spec.observations, config.hidden_sizes, config.activation)

    def make_network(self) -> PolicyValueNetwork:
        """The torso, an LSTM if `lstm_size` asks for one, and the policy and value heads."""
        return PolicyValueNetwork(
            self.spec.actions,
            self.make_torso(),
            value_torso=None if self.config.shared_torso else self.make_torso(),
            lstm_size=self.config.lstm_size,
            value_count=len(self.value_heads),
        )

    # Acting

    def initial_state(self, noise: Noise) -> NestedTensor:
        return self.network.initial_state()

    def act(self, observation: NestedTensor, situation: Situation) -> Decision:
        """Samples an action from the policy.

        Two extras are stored with the step. "state" is the LSTM's state before it. "sample" is the
        action as the distribution gave it, before it was scaled and clipped to the action spec.
        """
        head, extras = self.network.policy, {"state": situation.state}
        inputs = self.preprocess_observation(observation)
        features, state = self.network.step(inputs, situation.state)
        parameters = head(features)  # Logits, or a Gaussian's mean and log standard deviation.
        if not situation.evaluation:
            for part in self.parts:
                parameters, extras = part.explore(parameters, extras, situation)
        policy = head.distribution(parameters, legal_actions(observation))
        greedy = situation.evaluation and self.config.greedy_evaluation
        sample = policy.mode() if greedy else policy.sample(situation.noise)
        extras = {**extras, "sample": sample, **self.policy_extras(parameters)}
        return Decision(head.action(sample), state, extras)

    def policy_extras(self, parameters: Tensor) -> Mapping[str, Tensor]:
        """Further extras to store with each step, given the parameters of the acting policy."""
        return {}

    def extras_spec(self) -> NestedSpec:
        """The spec of the extras that `act` stores with each step."""
        noise = SeededNoise(tf.zeros(2, tf.int64))
        situation = Situation(self.initial_state(noise), tf.zeros([]), noise, False, tf.zeros(1))
        decision = self.act(networks.zero_batch(self.spec.observations), situation)
        return networks.unbatched_spec(decision.extras)

    # Learning

    def unroll(self, rollout: Rollout) -> PolicyValueOutputs:
        """Runs the network along a rollout, from the state that was stored with its first step."""
        network, inputs = self.network, over_time(self.preprocess_observation, rollout.observation)
        features = over_time(network.torso, inputs)  # [T, N, F]
        states: NestedTensor = ()
        if network.core is not None:
            start = tf.nest.map_structure(lambda x: x[0], rollout.extras["state"])
            states = networks.unroll(network.core, features, rollout.first, start)
            features = network.join(features, states.hidden)
        parameters = over_time(network.policy, features)
        policy = network.policy.distribution(parameters, legal_actions(rollout.observation))
        values = over_time(network.values, inputs, features)  # [T, N, H]
        return PolicyValueOutputs(policy, values, features, states)

    def bootstrap(self, rollout: Rollout, outputs: PolicyValueOutputs) -> tuple[Tensor, Tensor]:
        """The features, [T, N, F], and values, [T, N, H], of each step's next observation.

        At an episode's end that is its final observation. No gradient flows through either.
        """

        def step(observation: NestedTensor, state: NestedTensor) -> tuple[Tensor, Tensor]:
            inputs = self.preprocess_observation(observation)
            features, _ = self.network.step(inputs, state)
            return features, self.network.values(inputs, features)

        features, values = over_time(step, rollout.next_observation, outputs.states)
        return tf.stop_gradient(features), tf.stop_gradient(values)

    def estimate(
        self, rollout: Rollout, rewards: Rewards, outputs: PolicyValueOutputs
    ) -> tuple[Tensor, Tensor]:
        """Advantages, [T, N], and value targets, [T, N, H], from `estimate_advantages`."""
        values, (_, next_values) = outputs.values, self.bootstrap(rollout, outputs)
        return self.value_heads.estimate(
            self.estimate_advantages, rollout, rewards, tf.stop_gradient(values), next_values
        )

    def estimate_advantages(
        self, v_tm1: Tensor, r_t: Tensor, discount_t: Tensor, v_t: Tensor, continues_t: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The advantages and the value targets, both [T, N]. Define this to use `estimate`.

        Args:
            v_tm1: The value of the observation that each action was taken on, [T, N].
            r_t: The reward for that action.
            discount_t: Gamma, or 0 where the episode terminated.
            v_t: The value of the next observation.
            continues_t: Whether the return goes on into the rollout's next step.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define estimate_advantages().")

    def loss(self, batch: Any, seed: Tensor) -> Loss:
        """The loss on one of the minibatches that `prepare` gave. A subclass defines this.

        The losses of any parts are added to it, and for those it must have a field `rollout`.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define loss().")

    def add_value_and_entropy_terms(
        self, policy_loss: Tensor, outputs: PolicyValueOutputs, targets: Tensor, mask: Tensor
    ) -> Loss:
        """Makes the usual actor-critic loss of a policy loss, [T, N], and targets, [T, N, H].

        Each term is a mean over the steps where `mask` is True.
        """
        value_loss = tf.reduce_sum(0.5 * tf.square(targets - outputs.values), axis=-1)
        terms = policy_loss, value_loss, outputs.policy.entropy()  # [T, N]
        policy, value, entropy = (losses.masked_mean(term, mask) for term in terms)
        total = policy + self.config.value_cost * value - self.config.entropy_cost * entropy
        return Loss(total, metrics={"value_loss": value, "entropy": entropy})

    def make_optimizer(self, learning_rate: float) -> snt.Optimizer:
        """The optimiser of one objective. By default, Adam."""
        return snt.optimizers.Adam(learning_rate, epsilon=self.config.adam_epsilon)

    def make_objective(
        self,
        name: str,
        loss: Callable[[Any, Tensor], Loss],
        variables: Sequence[Any],
        learning_rate: float,
    ) -> Objective:
        """An objective with the agent's kind of optimiser and its gradient clipping."""
        optimizer, norm = self.make_optimizer(learning_rate), self.config.max_gradient_norm
        return Objective(name, loss, variables, optimizer, max_gradient_norm=norm)

    def objectives(self) -> Sequence[Objective]:
        """`loss` plus the losses of the parts, and then any objectives that the parts have."""
        others = [objective for part in self.parts for objective in part.objectives()]
        taken = {id(variable) for objective in others for variable in objective.variables}
        joint = [v for v in networks.trainable_variables(self.parts) if id(v) not in taken]
        variables, rate = [*self.network.trainable_variables, *joint], self.config.learning_rate
        return [self.make_objective("loss", self._loss_with_parts, variables, rate), *others]

    # Parts. With none attached, these leave the data as it is.

    def make_parts(self) -> Sequence[Part]:
        """The parts to attach. They process observations and rewards in this order."""
        return ()

    def expect_environments(self, count: int) -> None:
        for part in self.parts:
            part.build(count)

    def side_tables(self, batches: int = 1) -> Mapping[str, SideTable]:
        """The replay tables that the parts need. Each rollout samples `batches` batches of each."""
        return {
            name: dataclasses.replace(table, batch_size=batches * table.batch_size)
            for part in self.parts
            for name, table in part.tables().items()
        }

    def preprocess_observation(self, observation: NestedTensor) -> NestedTensor:
        """A batch of observations as the network gets it."""
        for part in self.parts:
            observation = part.observation(observation)
        return observation

    def preprocess_rollout(self, rollout: Rollout) -> tuple[Rollout, Rewards]:
        """A new rollout, masked where no policy is to be learned from it, and its rewards.

        Call it once on each rollout, since the parts update their statistics from it.
        """
        rewards = self.rewards(rollout, fresh=True)
        for part in self.parts:
            rollout = rollout._replace(mask=part.loss_mask(rollout))
        return rollout, rewards

    def rewards(self, rollout: Rollout, *, fresh: bool = False) -> Rewards:
        """The rewards to learn from, such as normalised ones. `fresh` is as in `Part.rewards`."""
        rewards: Rewards = {EXTRINSIC: rollout.reward}
        for part in self.parts:
            rewards = part.rewards(rollout, rewards, fresh)
        return tree.map_structure(tf.stop_gradient, rewards)  # type: ignore[no-any-return]

    def finish(self, batch: Rollout, seed: Tensor) -> None:
        for part in self.parts:
            part.finish(batch)

    def _loss_with_parts(self, batch: Any, seed: Tensor) -> Loss:
        # Given the same seed, `loss` would draw the same numbers as the parts.
        loss, noise = self.loss(batch, tf.bitwise.invert(seed)), SeededNoise(seed)
        added = {k: v for part in self.parts for k, v in part.losses(batch.rollout, noise).items()}
        return Loss(loss.value + sum(added.values()), metrics={**loss.metrics, **added})
