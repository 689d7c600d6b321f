import numpy as np
import pytest
from dm_env import specs

from berus.environments.game import Game


class Ring(Game):
    """Four states. The action is added to the state, or else the next state is random."""

    _step_limit = 20

    def __init__(self, seed, controlled):
        self._rng, self._controlled = np.random.default_rng(seed), controlled

    def observation_spec(self):
        return specs.DiscreteArray(4)

    action_spec = observation_spec

    def _start(self):
        self._state = 0

    def _act(self, action):
        self._state = (self._state + (action if self._controlled else self._rng.integers(4))) % 4
        return 0, False

    def _observe(self):
        return np.int32(self._state)


class TwoRooms(Ring):
    """Action 0 at the start takes 0.1 and leads to a cell. The others lead to the ring."""

    _step_limit = 6

    def observation_spec(self):
        return specs.DiscreteArray(6)

    def _start(self):
        self._state = 4

    def _act(self, action):
        if self._state == 5 or (self._state, action) == (4, 0):
            reward, self._state = 0.1 * (self._state == 4), 5
            return reward, False
        return super()._act(action)


@pytest.mark.long
@pytest.mark.parametrize(
    ("controlled", "config", "nats"),
    [
        (True, {}, np.log(4)),
        (True, {"bound": "jensen_shannon", "bonus_target_period": 5, "encoder_size": 8}, np.log(4)),
        (False, {"predict_change": False}, 0),
    ],
)
def test_the_estimate_nears_the_true_information(trained, controlled, config, nats):
    config = {"epsilon": 1, **config}
    agent = trained("empowerment", lambda seed: Ring(seed, controlled), 2_000, config)
    assert agent.metrics["information"] == pytest.approx(nats, abs=0.15)


@pytest.mark.long
@pytest.mark.parametrize(("weight", "reward"), [(0.1, 0), (0, 0.1)])
def test_the_bonus_keeps_it_out_of_a_cell(final_return, weight, reward):
    config = {"bonus_weight": weight, "epsilon": 0.7, "discount": 0.8}
    result = final_return(
        "empowerment", lambda seed: TwoRooms(seed, True), 2_000, config, episodes=1
    )
    assert result == pytest.approx(reward)
