"""Search that improves a policy, and networks that learn from the search."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import sonnet as snt
import tensorflow as tf

from berus import losses, networks
from berus.agents.definition import AgentDefinition, Loss, Noise, Objective, Tensor
from berus.agents.experience import ReplayConfig, Replayed
from berus.agents.exploration import legal_actions
from berus.agents.policy import Policy, PolicyContext
from berus.agents.runtime.trace import Trace, batched
from berus.config import Count, Fraction, NonNegative, Positive, Widths
from berus.errors import UsageError
from berus.losses import mask_illegal
from berus.networks import StepModel, make_torso
from berus.specs import Array, DiscreteArray, EnvironmentSpec
from berus.types import NestedTensor, Transition

from .policy import SearchPolicy, Settings

_LEAST_PRIOR = 1e-6


@dataclasses.dataclass(frozen=True, kw_only=True)
class MCTSConfig(ReplayConfig):
    model: Literal["learned", "simulator"] = "learned"
    """What it searches in: learned, a network; or simulator, copies of the environment."""
    simulations: Count = 16
    """Descents of the tree before each action."""
    prior_weight: Positive = 1.25
    """The pull of the policy network in a descent, against values scaled to [0, 1]."""
    root_noise: Fraction = 0.25
    """Share of Dirichlet noise in the root's prior while training."""
    temperature: NonNegative = 1.0
    """Training draws actions by their visits to the power of 1 over this; 0 takes the best."""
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

    def experience(self) -> Replayed:
        shares = Array([self.spec.actions.num_values], np.float32)
        return Replayed.transitions(self.spec, self.config, shares)

    def objectives(self) -> Sequence[Objective]:
        own = [("loss", self._loss, self.network), ("model", self._model_loss, self.model)]
        rate = self.config.learning_rate
        return [
            Objective(name, loss, module.trainable_variables, snt.optimizers.Adam(rate))
            for name, loss, module in own
            if module is not None
        ]

    def make_policy(self, context: PolicyContext) -> Policy:
        config, observation = self.config, batched(self.spec.observations, 1)
        step = observation, batched(DiscreteArray(self.spec.actions.num_values), 1)
        model = None if self.model is None else Trace.of(self._predict, step)
        exploring = (0.0, 0.0) if context.evaluation else (config.root_noise, config.temperature)
        search = config.simulations, config.prior_weight, config.discount
        settings = Settings(*search, *exploring, self.spec.actions.dtype.name)
        return SearchPolicy(Trace.of(self._judge, observation), model, settings, context.rng)

    def _judge(self, observation: NestedTensor, noise: Noise) -> tuple[Tensor, Tensor]:
        logits, value = self._outputs(observation)
        prior, legal = tf.nn.softmax(logits) + _LEAST_PRIOR, legal_actions(observation)
        return prior if legal is None else tf.where(legal, prior, 0.0), value

    def _predict(self, step: Any, noise: Noise) -> tuple[Tensor, Tensor, NestedTensor]:
        assert self.model is not None
        prediction = self.model(*step)
        return prediction.reward, 1 - prediction.termination, prediction.observation

    def _outputs(self, observation: NestedTensor) -> tuple[Tensor, Tensor]:
        outputs = self.network(observation)
        return mask_illegal(outputs[:, 1:], legal_actions(observation)), outputs[:, 0]

    def _loss(self, batch: Transition, seed: Tensor) -> Loss:
        logits, v_tm1 = self._outputs(batch.observation)  # [B, A], [B]
        v_t = self._outputs(batch.next_observation)[1]
        error = losses.td_error(v_tm1, batch.reward, self.config.discount * batch.discount, v_t)
        imitation = -tf.reduce_sum(batch.extras * tf.nn.log_softmax(logits), axis=1)
        return Loss(imitation + 0.5 * tf.square(error), priorities=tf.abs(error))

    def _model_loss(self, batch: Transition, seed: Tensor) -> Loss:
        assert self.model is not None
        return Loss(self.model.errors(batch))
