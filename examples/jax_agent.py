"""Soft actor-critic in JAX and Optax (Haarnoja et al. 2018). It never loads TensorFlow.

    berus train examples/jax_agent.py:JaxSAC gym:Pendulum-v1 --steps 20000 --out runs/jax

The networks see actions as flat and within [-1, 1]. B is the batch size, D the size of an action.
"""

import dataclasses
import itertools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

import berus
from berus.agents import ActorCore, AgentBuilder, Loss, ReplayConfig
from berus.config import Count, Fraction, Positive, Widths


@dataclasses.dataclass(frozen=True, kw_only=True)
class SACConfig(ReplayConfig):
    batch_size: Count = 128
    replay_capacity: Count = 200_000
    min_replay_size: Count = 1_000
    hidden_sizes: Widths = (64, 64)
    learning_rate: Positive = 1e-3
    target_step: Fraction = 0.01
    """Tau: the share of the way that each update moves the target critics."""


class State(NamedTuple):
    params: dict
    targets: list
    optimizer: optax.OptState
    key: jax.Array


def init_mlp(key, sizes):
    init, keys = jax.nn.initializers.lecun_uniform(), jax.random.split(key, len(sizes) - 1)
    shapes = zip(keys, itertools.pairwise(sizes), strict=True)
    return [(init(own, shape), jnp.zeros(shape[1])) for own, shape in shapes]


def mlp(layers, *inputs):
    x = jnp.concatenate([x.reshape(len(x), -1) for x in jax.tree.leaves(inputs)], axis=1)
    for w, b in layers[:-1]:
        x = jax.nn.relu(x @ w + b)
    return x @ layers[-1][0] + layers[-1][1]


@jax.jit
def sample(policy, observation, noise):
    """Actions, [B, D], and their log-probabilities, [B]. With no noise, the tanh of the mean."""
    mean, log_std = jnp.split(mlp(policy, observation), 2, axis=1)
    log_std = jnp.clip(log_std, -10, 2)
    u = mean + jnp.exp(log_std) * noise
    log_slope = 2 * (math.log(2) - u - jax.nn.softplus(-2 * u))  # Of tanh at u.
    return jnp.tanh(u), (jax.scipy.stats.norm.logpdf(noise) - log_std - log_slope).sum(axis=1)


def values(critics, observation, action):
    return jnp.stack([mlp(critic, observation, action)[:, 0] for critic in critics])  # [2, B]


class GaussianActor(ActorCore):
    def __init__(self, box):
        self.box = box

    def set_variables(self, variables):
        self.policy = variables

    def act(self, observation, situation):
        shape = len(jax.tree.leaves(observation)[0]), math.prod(self.box.shape)
        noise = situation.noise.normal(shape) * (not situation.evaluation)
        unit = jax.device_get(sample(self.policy, observation, noise)[0])
        low, high = self.box.minimum, self.box.maximum
        return (low + (unit.reshape(-1, *self.box.shape) + 1) / 2 * (high - low)).clip(low, high)


class SACLearner(berus.Learner):
    def __init__(self, spec, config, batches, seed):
        self.box, self.config, self.batches = spec.actions, config, batches.to(jax.devices()[0])
        self.optimizer, self.update = optax.adam(config.learning_rate), jax.jit(self._update)
        size = sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(spec.observations))
        d, hidden = math.prod(self.box.shape), config.hidden_sizes
        key, policy_key, *critic_keys = jax.random.split(jax.random.key(seed), 4)
        params = {
            "policy": init_mlp(policy_key, (size, *hidden, 2 * d)),
            "critics": [init_mlp(own, (size + d, *hidden, 1)) for own in critic_keys],
            "log_alpha": jnp.log(jnp.float32(0.2)),
        }
        self.state = State(params, params["critics"], self.optimizer.init(params), key)

    def step(self):
        batch = next(self.batches)
        self.state, loss = self.update(self.state, batch.data, batch.weights)
        return loss

    def get_variables(self, names):
        return [self.state.params[name] for name in names]

    def save(self):
        return self.state

    def restore(self, state):
        self.state = state

    def _update(self, state, data, weights):
        o_tm1, a_tm1, r_t, d_t, o_t, _ = data
        a_tm1 = 2 * (a_tm1 - self.box.minimum) / (self.box.maximum - self.box.minimum) - 1
        key, noise_key = jax.random.split(state.key)
        noise = jax.random.normal(noise_key, (2, len(r_t), d := math.prod(self.box.shape)))
        alpha = jnp.exp(state.params["log_alpha"])
        a_t, log_pi_t = sample(state.params["policy"], o_t, noise[0])
        v_t = values(state.targets, o_t, a_t).min(axis=0) - alpha * log_pi_t
        target = r_t + self.config.discount * d_t * v_t

        def loss(params):  # Each of its three terms depends on one part of `params`.
            error = target - values(params["critics"], o_tm1, a_tm1)  # [2, B]
            action, log_pi = sample(params["policy"], o_tm1, noise[1])
            actor = alpha * log_pi - values(state.params["critics"], o_tm1, action).min(axis=0)
            temperature = params["log_alpha"] * jax.lax.stop_gradient(d - log_pi)
            total = jnp.mean(weights * (jnp.square(error).mean(axis=0) + actor + temperature))
            return total, Loss(total, jnp.abs(error).mean(axis=0), {"alpha": alpha})

        gradients, report = jax.grad(loss, has_aux=True)(state.params)
        steps, optimizer = self.optimizer.update(gradients, state.optimizer)
        params = optax.apply_updates(state.params, steps)
        tau = self.config.target_step
        targets = optax.incremental_update(params["critics"], state.targets, tau)
        return State(params, targets, optimizer, key), report


class JaxSAC(AgentBuilder):
    """Soft actor-critic in JAX, with twin critics and a tuned temperature."""

    Config = SACConfig
    action_kinds = ("continuous",)

    def make_actor(self):
        return GaussianActor(self.spec.actions)

    def make_learner(self, batches, seed):
        return SACLearner(self.spec, self.config, batches, seed)
