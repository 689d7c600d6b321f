"""DQN in PyTorch, on berus's adder and table. It never loads TensorFlow.

berus bsuite examples/torch_agent.py:TorchDQN catch/0 --out runs/torch
"""

import copy
import math

import numpy as np
import torch

import berus
from berus import adders, replay

BATCH_SIZE = 32
DISCOUNT = 0.99


class TorchDQN(berus.Actor):
    def __init__(self, spec, seed, n_step=1, epsilon=0.05):
        torch.manual_seed(seed)
        self._rng = np.random.default_rng(seed)
        self._epsilon = epsilon
        self._num_actions = spec.actions.num_values
        self._network = torch.nn.Sequential(
            torch.nn.Flatten(),
            torch.nn.Linear(math.prod(spec.observations.shape), 64),
            torch.nn.ReLU(),
            torch.nn.Linear(64, self._num_actions),
        )
        self._target = copy.deepcopy(self._network)
        self._optimizer = torch.optim.Adam(self._network.parameters(), 1e-3)
        self._updates = 0

        signature = adders.NStepTransitionAdder.item_spec(spec)
        table = replay.Table(max_size=10_000, min_size=100, signature=signature)
        self._replay = replay.make_replay(table, seed=seed)
        self._adder = adders.NStepTransitionAdder(self._replay, n_step, DISCOUNT)

    def select_action(self, observation):
        if self._rng.random() < self._epsilon:
            return int(self._rng.integers(self._num_actions))
        with torch.no_grad():
            return int(self._network(torch.as_tensor(observation[None]).float()).argmax())

    def observe_first(self, timestep):
        self._adder.add_first(timestep)

    def observe(self, action, next_timestep):
        self._adder.add(action, next_timestep)

    def update(self, wait=False):
        if not self._replay.can_sample(BATCH_SIZE):
            return
        batch = self._replay.sample(BATCH_SIZE).data
        o_tm1, a_tm1, r_t, d_t, o_t = (torch.as_tensor(field).float() for field in batch[:5])
        with torch.no_grad():
            target = r_t + DISCOUNT * d_t * self._target(o_t).max(dim=1).values
        q_tm1 = self._network(o_tm1).gather(1, a_tm1.long()[:, None])[:, 0]
        self._optimizer.zero_grad()
        torch.nn.functional.mse_loss(q_tm1, target).backward()
        self._optimizer.step()
        self._updates += 1
        if self._updates % 4 == 0:
            self._target.load_state_dict(self._network.state_dict())
