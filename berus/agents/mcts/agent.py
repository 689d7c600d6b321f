"""Monte Carlo tree search with policy and value networks, after AlphaZero (Silver et al. 2018).

Each action comes from a search, in a learned one-step model or in copies of the environment. The
policy network learns to predict the search's visit counts, and guides later searches.

Unlike in the paper, the value learns by temporal differences from replay, and values are scaled to
the range seen in the tree, as in MuZero. The tree is not reused between steps. The learned model
is deterministic. A copy of the environment has its random state, so a search in one foresees
chance events.
"""

import dataclasses
from collections.abc import Sequence
from typing import Literal

import numpy as np
import sonnet as snt
import tensorflow as tf

from berus import losses, networks
from berus.agents.definition import AgentDefinition, Loss, Noise, Objective, Tensor
from berus.agents.experience import ReplayConfig, Replayed
from berus.agents.exploration import legal_actions
from berus.agents.policy import Policy, PolicyContext
from berus.agents.traced_policy import Trace, batched
from berus.config import Count, Fraction, NonNegative, Positive, Widths
from berus.errors import UsageError
from berus.losses import mask_illegal
from berus.networks import StepModel, make_torso
from berus.specs import Array, DiscreteArray, EnvironmentSpec
from berus.types import NestedTensor, Transition

from .policy import SearchPolicy, SearchSettings

__all__ = ["MCTS", "MCTSConfig"]

_MIN_PRIOR = 1e-6
"""The search never tries an action with a prior of 0, so only an illegal one may have that."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class MCTSConfig(ReplayConfig):
    """The options of `MCTS`."""

    model: Literal["learned", "simulator"] = "learned"
    """What it searches in: learned, a network; or simulator, copies of the environment."""
    simulations: Count = 16
    """Simulations before each action. Each adds at most one node to the tree."""
    prior_weight: Positive = 1.25
    """The constant of PUCT: the weight of the prior, against values scaled to [0, 1]."""
    root_noise: Fraction = 0.25
    """Share of Dirichlet noise in the root's prior while training."""
    temperature: NonNegative = 1.0
    """Training samples actions in proportion to `visits ** (1 / this)`; 0 is greedy."""
    hidden_sizes: Widths = (50, 50)
    """Widths of the hidden layers of the policy and value network."""
    model_sizes: Widths = (64, 64)
    """Widths of the learned model's hidden layers."""
    learning_rate: Positive = 1e-3
    """Adam's step size."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.n_step > 1 and self.model == "learned":
            raise UsageError(f"n_step is {self.n_step}, but the model needs single steps. Use 1.")


class MCTS(AgentDefinition):
    """Tree search with policy and value networks (Silver et al. 2018), in a model or simulator."""

    Config = MCTSConfig
    action_kinds = ("discrete",)
    obeys_masks = True
    config: MCTSConfig
    supports_teams = False

    def __init__(self, spec: EnvironmentSpec, config: MCTSConfig) -> None:
        super().__init__(spec, config)
        self.network = networks.build(self.make_network(), spec.observations)
        self.model = None
        if config.model == "learned":
            model = StepModel(spec, config.model_sizes)
            self.model = networks.build(model, spec.observations, spec.actions)

    def make_network(self) -> snt.Module:
        """From a batch of observations to a value and the policy's logits, [B, 1 + A]."""
        torso = make_torso(self.spec.observations, self.config.hidden_sizes)
        head = snt.Linear(1 + self.spec.actions.num_values, w_init=snt.initializers.Zeros())
        return snt.Sequential([torso, head])

    def logits_and_value(self, observation: NestedTensor) -> tuple[Tensor, Tensor]:
        """The network's logits, [B, A], with illegal actions masked, and its value, [B]."""
        outputs = self.network(observation)
        return mask_illegal(outputs[:, 1:], legal_actions(observation)), outputs[:, 0]

    def evaluate(self, observation: NestedTensor, noise: Noise) -> tuple[Tensor, Tensor]:
        """The prior, [B, A], and the value, [B], that the search gives a new node."""
        logits, value = self.logits_and_value(observation)
        prior, legal = tf.nn.softmax(logits) + _MIN_PRIOR, legal_actions(observation)
        return prior if legal is None else tf.where(legal, prior, 0.0), value

    def model_step(
        self, inputs: tuple[NestedTensor, Tensor], noise: Noise
    ) -> tuple[Tensor, Tensor, NestedTensor]:
        """From (observation, action) to the predicted reward, discount and next observation."""
        assert self.model is not None
        prediction = self.model(*inputs)
        return prediction.reward, 1 - prediction.termination, prediction.observation

    def make_policy(self, context: PolicyContext) -> Policy:
        """A search that calls `evaluate` and `model_step` on one node at a time."""
        config = self.config
        observation = batched(self.spec.observations, 1)
        action = batched(DiscreteArray(self.spec.actions.num_values), 1)
        model = None if self.model is None else Trace.of(self.model_step, (observation, action))
        settings = SearchSettings(
            simulations=config.simulations,
            prior_weight=config.prior_weight,
            discount=config.discount,
            root_noise=0.0 if context.evaluation else config.root_noise,
            temperature=0.0 if context.evaluation else config.temperature,
            action_dtype=self.spec.actions.dtype.name,
        )
        return SearchPolicy(Trace.of(self.evaluate, observation), model, settings, context.rng)

    def experience(self) -> Replayed:
        """Transitions, whose extras are the search's visit distribution."""
        visit_distribution = Array([self.spec.actions.num_values], np.float32)
        return Replayed.transitions(self.spec, self.config, visit_distribution)

    def objectives(self) -> Sequence[Objective]:
        """Adam minimises `loss` and, if the model is learned, `model_loss`."""
        trained = [("loss", self.loss, self.network), ("model", self.model_loss, self.model)]
        rate = self.config.learning_rate
        return [
            Objective(name, loss, module.trainable_variables, snt.optimizers.Adam(rate))
            for name, loss, module in trained
            if module is not None
        ]

    def loss(self, batch: Transition, seed: Tensor) -> Loss:
        """The policy's cross-entropy with the visit distribution, plus the squared TD error."""
        logits, v_tm1 = self.logits_and_value(batch.observation)  # [B, A], [B]
        _, v_t = self.logits_and_value(batch.next_observation)  # [B]
        discount_t = self.config.discount * batch.discount
        td_error = losses.td_error(v_tm1, batch.reward, discount_t, v_t)  # [B]
        cross_entropy = -tf.reduce_sum(batch.extras * tf.nn.log_softmax(logits), axis=1)  # [B]
        return Loss(cross_entropy + 0.5 * tf.square(td_error), priorities=tf.abs(td_error))

    def model_loss(self, batch: Transition, seed: Tensor) -> Loss:
        """The learned model's errors in the next observation, the reward and the termination."""
        assert self.model is not None
        return Loss(self.model.errors(batch))
