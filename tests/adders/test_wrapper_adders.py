import dm_env
import numpy as np
import pytest

from berus import UsageError, specs
from berus.adders import (
    EpisodeAdder,
    EpisodeMapAdder,
    ForkingAdder,
    IgnoreExtrasAdder,
    ItemList,
    NStepTransitionAdder,
    RewardMapAdder,
)
from berus.testing import make_episode

F32 = specs.Array((), np.float32)
SPEC = specs.EnvironmentSpec(F32, F32, F32, F32)


def one_step(items, **options):
    return NStepTransitionAdder(items, 1, 1.0, **options)


def column(items, field):
    return [np.asarray(getattr(item, field)).tolist() for item in items]


def test_forking_with_and_without_extras():
    episodes, steps = ItemList(), ItemList()
    adder = ForkingAdder([EpisodeAdder(episodes, 5), IgnoreExtrasAdder(one_step(steps))])
    make_episode(2, None, F32).feed(adder)
    assert (column(episodes, "extras"), column(steps, "extras")) == ([[1001, 1002, 0]], [[], []])


def test_the_first_extras_pass_through_by_keyword():
    kept, dropped, (first, steps) = ItemList(), ItemList(), make_episode(1, None, F32)
    mapped = RewardMapAdder(one_step(kept, use_next_extras=True), lambda *_: 0.0)
    adder = ForkingAdder([mapped, IgnoreExtrasAdder(one_step(dropped))])
    adder.add_first(first, extras=np.float32(7))
    adder.add(*steps[0])
    assert (kept[0].extras, kept[0].next_extras, dropped[0].extras) == (7, 1001, ())


def test_a_step_that_a_later_adder_refuses_is_never_given_twice():
    lenient, strict = ItemList(), ItemList(signature=NStepTransitionAdder.item_spec(SPEC))
    adder = ForkingAdder([EpisodeAdder(lenient, 9), one_step(strict)])
    with pytest.raises(ValueError, match="extras is a single value; expected empty"):
        make_episode(2, SPEC, F32).feed(adder)
    with pytest.raises(ValueError, match="outside an episode"):
        adder.add(*make_episode(2, SPEC).steps[0])
    make_episode(2, SPEC, start=5).feed(adder)
    assert (column(lenient, "observation"), column(strict, "observation")) == ([[5, 6, 7]], [5, 6])


def test_close_reaches_every_adder_even_if_one_fails():
    closed = []

    class Failing(EpisodeAdder):
        def close(self):
            closed.append(self)
            raise TimeoutError

    parts = [Failing(ItemList(), 2), Failing(ItemList(), 2)]
    with pytest.raises(TimeoutError):
        ForkingAdder(parts).close()
    assert closed == parts


def test_rewards_are_rewritten_from_the_step_that_earned_them():
    def shaped(timestep, action, next_timestep):
        return next_timestep.reward + timestep.observation / 2 + 1000 * timestep.first()

    items = ItemList()
    adder = RewardMapAdder(NStepTransitionAdder(items, 2, 1.0), shaped)
    make_episode(2).feed(adder)
    assert column(items, "reward") == [1010.5, 1031.5, 21]


def test_a_rewritten_reward_is_checked():
    items, rewards, (first, steps) = ItemList(), [np.nan, 3.0], make_episode(1)
    adder = RewardMapAdder(one_step(items), lambda *_: rewards.pop(0))
    adder.add_first(first)
    with pytest.raises(ValueError, match="reward is nan"):
        adder.add(*steps[0])
    adder.add(*steps[0])
    assert column(items, "reward") == [3]


def test_an_episode_function_may_return_any_number_of_episodes():
    items = ItemList()
    adder = EpisodeMapAdder(EpisodeAdder(items, 9), lambda e: [e] * (len(e.steps) - 1))
    for length in (1, 2, 3):
        make_episode(length).feed(adder)
    assert column(items, "observation") == [[1, 2, 3], [1, 2, 3, 4], [1, 2, 3, 4]]


def test_the_function_gets_a_copy_and_may_fail_without_loss():
    failures = [KeyError("goal")]

    def double(episode):
        for step in episode.steps:
            step.next_timestep.observation[:] *= 2
        if failures:
            raise failures.pop()
        yield episode

    items = ItemList()
    adder = EpisodeMapAdder(one_step(items), double)
    episode = make_episode(2, SPEC._replace(observations=specs.Array((1,), int)))
    with pytest.raises(KeyError):
        episode.feed(adder)
    adder.add(*episode.steps[-1])
    assert column(items, "next_observation") == [[4], [6]]
    assert episode.steps[-1].next_timestep.observation == [3]


def test_an_episode_function_is_no_obstacle_to_harmless_drift():
    spec = SPEC._replace(discounts={"a": F32})
    items = ItemList(signature=EpisodeAdder.item_spec(spec))
    adder = EpisodeMapAdder(EpisodeAdder(items, 9), lambda episode: [episode])
    adder.add_first(dm_env.restart(0))
    adder.add(0, dm_env.termination(0, 0.5))
    with pytest.raises(ValueError, match="observation has shape"):
        adder.add_first(dm_env.restart(np.zeros(2)))
    adder.add_first(dm_env.restart(0))
    adder.add(0.25, dm_env.truncation(0, 1.5, {"a": 1.0}))
    assert column(items, "observation") == [[0, 0.5], [0, 1.5]]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda episode: episode, "must return a list"),
        (lambda episode: None, "must return a list"),
        (lambda episode: [episode, episode._replace(steps=episode.steps[:1])], "LAST step"),
    ],
)
def test_a_wrong_result_of_the_episode_function_writes_nothing(function, message):
    items = ItemList()
    with pytest.raises(ValueError, match=message):
        make_episode(2).feed(EpisodeMapAdder(one_step(items), function))
    assert items == []


def test_an_episode_that_the_adder_behind_refuses_spoils_no_other():
    items = ItemList()
    adder = EpisodeMapAdder(EpisodeAdder(items, 3), lambda episode: [episode])
    with pytest.raises(ValueError, match="max_sequence_length"):
        make_episode(3).feed(adder)
    make_episode(1, start=7).feed(adder)
    assert column(items, "observation") == [[7, 8]]


def test_impossible_settings():
    with pytest.raises(UsageError, match="IgnoreExtrasAdder needs an adder"):
        IgnoreExtrasAdder(ItemList())
    with pytest.raises(UsageError, match="reward_fn is 2"):
        RewardMapAdder(one_step(ItemList()), 2)
    with pytest.raises(UsageError, match="episode_fn is None"):
        EpisodeMapAdder(one_step(ItemList()), None)
