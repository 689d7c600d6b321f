import numpy as np
import pytest
from dm_env import specs

import berus
from berus import UsageError
from berus.wrappers import NoopStartsWrapper
from berus.wrappers.state import restore_wrappers, save_wrappers


def starts(environment, episodes=6):
    return [environment.reset().observation for _ in range(episodes)]


def test_a_seed_fixes_the_number_of_noops(script):
    # RandomState(0).randint(4) gives 0, 3, 1, 0, 3, 3, and the observations count from 1.
    assert starts(NoopStartsWrapper(script([0.0] * 9), noop_max=3, seed=0)) == [1, 4, 2, 1, 4, 4]
    assert starts(NoopStartsWrapper(script(), noop_max=0)) == [1] * 6


def test_a_step_after_the_end_takes_noops_too_and_has_no_reward(script):
    inner = script([1.0, 2.0, 3.0, 4.0])
    environment = NoopStartsWrapper(inner, noop_action=7, noop_max=3, seed=0)
    seen = [environment.step(5) for _ in range(7)]
    assert [timestep.reward for timestep in seen] == [None, 1, 2, 3, 4, None, 4]
    assert (seen[5].first(), seen[5].discount, seen[5].observation) == (True, None, 4)
    assert inner.actions == [5, 5, 5, 5, 7, 7, 7, 5]


def test_noops_go_on_in_a_new_episode_if_they_end_one(script):
    assert starts(NoopStartsWrapper(script([0.0] * 2), noop_max=3, seed=0)) == [1, 2, 2, 1, 2, 2]


def test_one_number_fills_a_nested_action(script):
    inner = script(action={"arm": specs.Array((2,), np.float32), "gear": specs.DiscreteArray(2)})
    starts(NoopStartsWrapper(inner, noop_max=1, seed=0))
    assert inner.action_spec()["arm"].validate(inner.actions[0]["arm"]).tolist() == [0, 0]
    assert inner.action_spec()["gear"].validate(inner.actions[0]["gear"]) == 0


@pytest.mark.parametrize("action", [3, 0.5, [0, 0], "stay", None])
def test_a_noop_that_does_not_fit_is_refused(script, action):
    with pytest.raises(UsageError, match=r"noop_action is .* does not fit"):
        NoopStartsWrapper(script(action=specs.DiscreteArray(3)), action)


def test_a_checkpoint_holds_the_generator_but_an_evaluation_keeps_its_own(script):
    first, resumed, evaluated = (
        NoopStartsWrapper(script([0.0] * 9), noop_max=3, seed=0) for _ in range(3)
    )
    starts(first, 3)
    restore_wrappers(resumed, save_wrappers(first))
    restore_wrappers(evaluated, save_wrappers(first), evaluation=True)
    assert (starts(resumed, 3), starts(evaluated, 3)) == ([1, 4, 4], [1, 4, 2])


def test_the_checker_finds_nothing_wrong():
    def make(seed):
        return NoopStartsWrapper(berus.environments.load("bsuite:catch/0", seed), 1, 12, seed)

    result = berus.environments.check(make, steps=200)
    assert result.faults + result.warnings == []
