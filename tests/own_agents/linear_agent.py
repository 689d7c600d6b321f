"""A builder in plain NumPy, and an environment whose episodes depend on no seed."""

import dataclasses
import random
from typing import NamedTuple

import dm_env
import numpy as np
import tree
from dm_env import specs

import berus
from berus.agents import ActorCore, AgentBuilder, Loss, ReplayConfig


class Walk(dm_env.Environment):
    """Five steps. Action 1 pays 1, or with `continuous`, an action pays its value."""

    continuous = False

    def __init__(self, seed=0):
        self.time = 0

    def reset(self):
        self.time = 0
        return dm_env.restart(np.eye(6, dtype=np.float32)[0])

    def step(self, action):
        self.action_spec().validate(action)
        self.time += 1
        step = dm_env.termination if self.time == 5 else dm_env.transition
        return step(float(np.sum(action)), np.eye(6, dtype=np.float32)[self.time])

    def observation_spec(self):
        return specs.Array([6], np.float32)

    def action_spec(self):
        return (
            specs.BoundedArray([2], np.float32, 0, 3) if self.continuous else specs.DiscreteArray(2)
        )


class ContinuousWalk(Walk):
    continuous = True


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(ReplayConfig):
    batch_size: int = 4
    min_replay_size: int = 10
    fused_updates: int = 3
    epsilon: float = 0.5


class Weights(NamedTuple):
    matrix: np.ndarray


def features(observation):
    return np.concatenate([x.reshape(len(x), -1) for x in tree.flatten(observation)], axis=1)


class Greedy(ActorCore):
    """It explores with the global generators, as many tutorials do."""

    def __init__(self, epsilon):
        self.epsilon = epsilon

    def set_variables(self, variables):
        self.matrix = variables.matrix

    def act(self, observation, situation):
        q = features(observation) @ self.matrix
        if not situation.evaluation and random.random() < self.epsilon:
            q = np.random.rand(*q.shape)
        return q.argmax(axis=1)


class Regression(berus.Learner):
    """Learns each action's immediate reward."""

    def __init__(self, spec, batches):
        size = sum(np.prod(x.shape, dtype=int) for x in tree.flatten(spec.observations))
        self.weights = Weights(np.random.normal(0, 0.01, (size, spec.actions.num_values)))
        self.batches, self.updates = batches, 0

    def step(self):
        self.batch = batch = next(self.batches)
        x, chosen = (
            features(batch.data.observation),
            np.eye(len(self.weights.matrix.T))[batch.data.action],
        )
        error = batch.data.reward - (x @ self.weights.matrix * chosen).sum(axis=1)
        self.updates += 1
        change = x.T @ (chosen * (batch.weights * error)[:, None]) / len(x)
        self.weights = Weights(self.weights.matrix + change / (2 + self.updates % 7))
        return Loss(error**2, priorities=abs(error), metrics={"updates": self.updates})

    def get_variables(self, names):
        return [self.weights for _ in names]

    def save(self):
        return {"weights": self.weights, "updates": self.updates}

    def restore(self, state):
        self.weights, self.updates = state["weights"], state["updates"]


class Linear(AgentBuilder):
    Config = Options
    action_kinds = ("discrete",)
    Actor, Learner = Greedy, Regression

    def make_actor(self):
        return self.Actor(self.config.epsilon)

    def make_learner(self, batches, seed):
        self.learner = self.Learner(self.spec, batches)
        return self.learner
