"""Double DQN in PyTorch (van Hasselt et al. 2016). It never loads TensorFlow.

    berus train examples/torch_agent.py:TorchDQN gym:CartPole-v1 --steps 60000 --out runs/torch

Add `--envs 4`, `--actors 2` or `--set priority_exponent=0.6`: none of them needs more code.
In shapes, B is the batch size and A the number of actions.
"""

import copy
import dataclasses
import math

import numpy as np
import torch
import tree

import berus
from berus.agents import ActorCore, AgentBuilder, Loss, ReplayConfig
from berus.config import Count, Fraction, Positive
from berus.replay import to_device


@dataclasses.dataclass(frozen=True, kw_only=True)
class DQNConfig(ReplayConfig):
    n_step: Count = 3
    batch_size: Count = 64
    replay_capacity: Count = 100_000
    min_replay_size: Count = 500
    updates_per_step: Positive = 0.5
    fused_updates: Count = 8
    hidden_size: Count = 128
    """Width of the two hidden layers."""
    learning_rate: Positive = 5e-4
    """Adam's step size."""
    target_period: Count = 100
    """Updates between copies to the target network."""
    epsilon: Fraction = 0.05
    """Chance of a random action, once it has fallen from 1."""
    epsilon_decay_steps: Count = 2_000
    """Steps of training in which it falls."""


class QNetwork(torch.nn.Module):
    """From any nest of observations, [B, ...], to action values, [B, A]."""

    def __init__(self, spec, width):
        super().__init__()
        size = sum(math.prod(leaf.shape) for leaf in tree.flatten(spec.observations))
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(size, width),
            torch.nn.ReLU(),
            torch.nn.Linear(width, width),
            torch.nn.ReLU(),
            torch.nn.Linear(width, spec.actions.num_values),
        )

    def forward(self, observation):
        fields = [leaf.reshape(len(leaf), -1).float() for leaf in tree.flatten(observation)]
        return self.layers(torch.cat(fields, dim=1))


class EpsilonGreedy(ActorCore):
    def __init__(self, network, config):
        self.network, self.config = network.requires_grad_(False), config

    def set_variables(self, variables):
        self.network.load_state_dict(variables)

    def act(self, observation, situation):
        q = self.network(to_device(observation, torch.device("cpu"))).numpy()  # [B, A]
        if situation.evaluation:
            return q.argmax(axis=1)
        epsilon = max(self.config.epsilon, 1 - situation.steps / self.config.epsilon_decay_steps)
        explores = situation.noise.uniform([len(q), 1]) < epsilon
        return np.where(explores, situation.noise.uniform(q.shape), q).argmax(axis=1)


class QLearner(berus.Learner):
    def __init__(self, network, batches, config):
        device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.network, self.batches, self.config = network.to(device), batches.to(device), config
        self.target = copy.deepcopy(self.network).requires_grad_(False)
        self.optimizer = torch.optim.Adam(network.parameters(), config.learning_rate, fused=True)
        self.updates = 0

    def step(self):
        batch = next(self.batches)
        o_tm1, a_tm1, r_t, d_t, o_t, _ = batch.data
        with torch.no_grad():
            a_t = self.network(o_t).argmax(dim=1, keepdim=True)  # [B, 1]
            target = r_t + self.config.discount * d_t * self.target(o_t).gather(1, a_t)[:, 0]
        q_tm1 = self.network(o_tm1).gather(1, a_tm1.long()[:, None])[:, 0]  # [B]
        error = target - q_tm1
        loss = (batch.weights * error.square()).mean()

        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        self.updates += 1
        if self.updates % self.config.target_period == 0:
            self.target.load_state_dict(self.network.state_dict())
        return Loss(loss, priorities=error.abs(), metrics={"q": q_tm1})

    def get_variables(self, names):
        return [self.network.state_dict() for _ in names]

    def save(self):
        return {
            "network": self.network.state_dict(),
            "target": self.target.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "updates": self.updates,
        }

    def restore(self, state):
        self.network.load_state_dict(state["network"])
        self.target.load_state_dict(state["target"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.updates = state["updates"]


class TorchDQN(AgentBuilder):
    """Double DQN in PyTorch, on n-step transitions."""

    Config = DQNConfig
    action_kinds = ("discrete",)

    def make_actor(self):
        return EpsilonGreedy(QNetwork(self.spec, self.config.hidden_size), self.config)

    def make_learner(self, batches, seed):
        return QLearner(QNetwork(self.spec, self.config.hidden_size), batches, self.config)
