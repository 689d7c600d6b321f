"""A part that lets an agent learn from rollouts that never happened."""

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf
import tree

from berus import losses
from berus.agents.actor_critic import Minibatch
from berus.agents.definition import Loss, Noise, Objective, Tensor
from berus.agents.experience import Rollout
from berus.agents.exploration import SeededNoise, legal_actions
from berus.agents.parts.replaying import Replaying
from berus.agents.sequences import merge_time
from berus.config import Count, Positive, checked
from berus.losses import Categorical
from berus.networks import LatentModel, zero_batch


class ImaginedRollouts(Replaying):
    """After each real update, makes one more on rollouts imagined from that update's states.

    Args:
        model: One that needs no training, with `start(observation)` giving a latent state and
            `step(latent, action)` giving a `Prediction`. An action is one-hot, or in [-1, 1].
            By default, a latent recurrent model of `model_size` is learned from replay.
        horizon: Steps of a rollout.
        count: Rollouts in an update.
        learning_rate: Adam's step size in those updates.
    """

    def __init__(
        self,
        model: Any = None,
        *,
        horizon: int = 5,
        count: int = 32,
        learning_rate: float = 1e-4,
        model_size: int = 64,
        batch_size: int = 16,
        capacity: int = 10_000,
    ) -> None:
        super().__init__(horizon, batch_size, capacity)
        self.model, self._learned = model, model is None
        self._count = checked("count", count, Count)
        self._learning_rate = checked("learning_rate", learning_rate, Positive)
        self._model_size = checked("model_size", model_size, Count)

    def build(self, num_environments: int) -> None:
        if self._learned:
            spec, head = self.agent.spec.observations, self.agent.network.policy
            self.model = LatentModel(spec, self._model_size)
            action = head.encode(zero_batch(head.sample_spec))
            self.model.step(self.model.start(zero_batch(spec)), action)

    def tables(self) -> Mapping[str, Any]:
        return super().tables() if self._learned else {}

    def losses(self, rollout: Rollout, noise: Noise) -> Mapping[str, Tensor]:
        if not self._learned:
            return {}
        steps, latent, errors = self.replayed(rollout), None, []
        for time in range(self._length):
            row = tree.map_structure(lambda x, time=time: x[time], steps)
            seen = self.model.start(row.observation)
            # Half the rows look again, so that it learns to start anywhere and also to run blind.
            looks = noise.uniform([seen.shape[0], 1]) < 0.5
            latent, error = self.model.errors(
                seen if latent is None else tf.where(looks, seen, latent),
                self.agent.network.policy.encode(row.extras["sample"]),
                row.next_observation,
                row.reward,
                row.last & (row.discount == 0),
            )
            errors.append(error)
        return {"model": losses.masked_mean(tf.stack(errors), steps.mask)}

    def objectives(self) -> Sequence[Objective]:
        variables = self.agent.network.trainable_variables
        return [self.agent.objective("imagined", self._loss, variables, self._learning_rate)]

    def imagine(self, real: Rollout, noise: Noise) -> Rollout:
        """Rollouts of the present policy in the model, from random real steps of `real`."""
        agent, head = self.agent, self.agent.network.policy
        starts = merge_time((real.observation, real.extras["state"], real.first, real.mask))
        logits = tf.tile(tf.where(starts[3], 0.0, -1e30)[None], [self._count, 1])
        picks = Categorical(logits).sample(noise)
        observation, state, first, alive = tree.map_structure(lambda x: tf.gather(x, picks), starts)
        latent, rows = self.model.start(observation), []
        for _ in range(self._length):
            features, next_state = agent.network.step(agent.inputs(observation), state)
            sample = head.distribution(head(features), legal_actions(observation)).sample(noise)
            latent, following, reward, termination = self.model.step(latent, head.encode(sample))
            last = noise.uniform([self._count]) < termination
            outcome = reward, 1 - tf.cast(last, tf.float32), following, first, last
            extras = {"state": state, "sample": sample}
            rows.append(Rollout(observation, head.action(sample), *outcome, extras, alive))
            observation, state, first, alive = following, next_state, first & False, alive & ~last
        rollout = tree.map_structure(lambda *column: tf.stop_gradient(tf.stack(column)), *rows)
        return rollout  # type: ignore[no-any-return]

    def _loss(self, batch: Any, seed: Tensor) -> Loss:
        rollout = self.imagine(batch.rollout, SeededNoise(seed))
        return Loss(
            self.agent.on_policy_loss(Minibatch(rollout, self.agent.rewards(rollout))).value
        )
