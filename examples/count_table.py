"""An agent with a policy of its own: tabular Q-learning with a bonus for rarely tried actions.

berus bsuite examples/count_table.py:CountTable deep_sea/0 --out runs/counts
"""

import dataclasses

import numpy as np
import tree

from berus import agents
from berus.agents.policy import random_argmax
from berus.config import Fraction, NonNegative


@dataclasses.dataclass(frozen=True, kw_only=True)
class CountTableConfig:
    discount: Fraction = 0.99
    """How much a reward one step later is worth."""
    bonus: NonNegative = 1.0
    """An action that was tried n times is worth this over the root of n + 1 more."""


class CountTable(agents.NumpyDefinition):
    """Q-learning in a table, for observations that recur exactly."""

    Config = CountTableConfig
    action_kinds = ("discrete",)

    def __init__(self, spec, config):
        super().__init__(spec, config)
        self.table = {}  # Checkpoints hold it, since it is a dict in an attribute.

    def make_policy(self, context):
        config = None if context.evaluation else self.config
        return CountPolicy(self.table, self.spec.actions.num_values, config, context.rng)


class CountPolicy(agents.Policy):
    """Learns in `table` if it has a config, and is greedy without one."""

    def __init__(self, table, num_actions, config, rng):
        self.table, self.num_actions, self.config, self.rng = table, num_actions, config, rng

    def act(self, observations, steps):
        self.rows = [self.row(observation) for observation in observations]
        return [random_argmax(self.scores(row), self.rng) for row in self.rows]

    def observe(self, index, action, next_timestep):
        if self.config is not None:
            values, counts = self.rows[index]
            future = self.scores(self.row(next_timestep.observation)).max()
            target = next_timestep.reward + self.config.discount * next_timestep.discount * future
            counts[action] += 1
            values[action] += (target - values[action]) / np.sqrt(counts[action])

    def row(self, observation):
        """[2, A]: the value of each action, and the times that it was tried."""
        key = b"".join(np.asarray(leaf).tobytes() for leaf in tree.flatten(observation))
        return self.table.setdefault(key, np.zeros((2, self.num_actions)))

    def scores(self, row):
        values, counts = row
        return values if self.config is None else values + self.config.bonus / np.sqrt(counts + 1)

    def export(self):
        return {"table": self.table, "num_actions": self.num_actions}

    @classmethod
    def load(cls, saved, rng):
        return cls(saved["table"], saved["num_actions"], None, rng)
