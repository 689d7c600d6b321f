"""An adder of your own, and its tests. Run them with `pytest examples/test_smoothing_adder.py`."""

import numpy as np

from berus.adders import BaseAdder
from berus.testing import assert_adder_writes, check_adder, make_episode
from berus.types import Transition


class SmoothingAdder(BaseAdder):
    """One-step transitions whose reward is the mean of the episode's last `span` rewards."""

    def __init__(self, client, span):
        super().__init__(client, history_length=span)

    def items(self, window):
        step = window.steps[-1]
        reward = np.mean([earlier.reward.value for earlier in window.steps])
        yield Transition(
            step.observation, step.action, reward, step.discount, window.next_observation
        )


def test_items(berus_backend):
    """`berus_backend` runs this on the embedded table and on Reverb."""
    assert_adder_writes(
        lambda client: SmoothingAdder(client, span=2),
        [make_episode(3), make_episode(1, start=7, truncated=True)],
        expected=[
            Transition(1.0, 101, 10.0, 1.0, 2.0),
            Transition(2.0, 102, 15.0, 1.0, 3.0),
            Transition(3.0, 103, 25.0, 0.0, 4.0),
            Transition(7.0, 107, 70.0, 1.0, 8.0),  # Nothing leaks in from the episode before.
        ],
        backend=berus_backend,
    )


def test_contract():
    check_adder(lambda client: SmoothingAdder(client, span=2))
