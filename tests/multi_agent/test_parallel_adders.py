import random

import numpy as np
import pytest
import tree

from berus import adders, specs, testing
from berus.adders import Episode, EpisodeStep
from berus.adders import ParallelEpisodeAdder as Episodes
from berus.adders import ParallelNStepTransitionAdder as NStep
from berus.adders import ParallelSequenceAdder as Sequences

SPANS = {"a": (0, 4), "b": (0, 2), "c": (1, 4)}
SPEC = testing.multi_agent_spec(SPANS)
EXTRAS = {"state": specs.Array((), np.int32)}


def of(agent, item):
    """One agent's part of a transition, or None if that is masked."""
    seen, following = item.observation[agent], item.next_observation[agent]
    values = seen[0], item.action[agent], item.reward[agent], item.discount[agent], following[0]
    if not item.mask[agent]:
        assert not any(values[1:] if seen.terminal else values)
        return None
    return tuple(map(float, values))


@pytest.mark.parametrize("truncated", [False, True])
def test_each_agents_window_ends_where_it_leaves(backend, truncated):
    episode = testing.make_multi_agent_episode(SPANS, truncated=truncated)
    items = testing.collect_items(
        lambda client: NStep(client, 3, 0.5),
        episode,
        backend=backend,
        signature=NStep.item_spec(SPEC),
    )
    end = float(truncated)
    assert [of("a", item) for item in items] == [
        (1, 101, 10 + 20 / 2 + 30 / 4, 0.25, 4),
        (2, 102, 20 + 30 / 2 + 40 / 4, 0.25 * end, 5),
        (3, 103, 30 + 40 / 2, 0.5 * end, 5),
        (4, 104, 40, end, 5),
    ]
    assert [of("b", item) for item in items] == [
        (201, 301, 2010 + 2020 / 2, 0.5 * end, 203),
        (202, 302, 2020, end, 203),
        None,
        None,
    ]
    assert [of("c", item) for item in items][:2] == [
        None,
        (402, 502, 4020 + 4030 / 2 + 4040 / 4, 0.25 * end, 405),
    ]
    assert [bool(item.next_observation["b"].terminal) for item in items[:2]] == [True, True]


def alone(agent, episode, join, leave):
    """The episode that this agent would have had by itself."""
    timesteps = [episode.first, *(step.next_timestep for step in episode.steps)]
    own = [t._replace(observation=t.observation[agent].observation) for t in timesteps]
    steps = [
        EpisodeStep(
            episode.steps[t - 1].action[agent],
            own[t]._replace(
                step_type=2 if t == leave else 1,
                reward=own[t].reward[agent],
                discount=own[t].discount[agent],
            ),
        )
        for t in range(join + 1, leave + 1)
    ]
    return Episode(own[join]._replace(step_type=0), steps)


@pytest.mark.parametrize("seed", range(20))
def test_an_agent_gets_what_the_adder_for_one_would_give_it(seed):
    rng = random.Random(seed)
    spans = {agent: tuple(sorted(rng.sample(range(8), 2))) for agent in range(rng.randint(1, 4))}
    episode, n = testing.make_multi_agent_episode(spans, truncated=seed % 2), rng.randint(1, 5)
    joint = testing.collect_items(lambda client: NStep(client, n, 0.9), episode)
    [rows] = testing.collect_items(lambda client: Episodes(client, 9), episode)
    for agent, (join, leave) in spans.items():
        own = alone(agent, episode, join, leave)
        expected = testing.collect_items(
            lambda client: adders.NStepTransitionAdder(client, n, 0.9, short_items_at_start=False),
            own,
        )
        found = [part for item in joint if (part := of(agent, item))]
        np.testing.assert_allclose(found, [item[:5] for item in expected], rtol=1e-6)

        [expected] = testing.collect_items(lambda c: adders.EpisodeAdder(c, 9, mask=True), own)
        columns = rows.observation[agent][0], *(rows[i][agent] for i in (1, 2, 3, 6))
        for column, wanted in zip(columns, (*expected[:4], expected.mask), strict=True):
            np.testing.assert_array_equal(column, np.pad(wanted, (join, len(column) - leave - 1)))


def test_sequences_have_a_mask_for_each_agent(backend):
    first, second = testing.collect_items(
        lambda client: Sequences(client, 3, 3),
        testing.make_multi_agent_episode({"a": (0, 4), "b": (0, 3), "c": (1, 2)}),
        backend=backend,
        signature=Sequences.item_spec(SPEC, sequence_length=3),
    )
    masks = {agent: [*first.mask[agent], *second.mask[agent]] for agent in "abc"}
    assert masks == {"a": [1, 1, 1, 1, 2, 0], "b": [1, 1, 1, 2, 0, 0], "c": [0, 1, 2, 0, 0, 0]}
    assert second.observation["b"].observation.tolist() == [204, 0, 0]
    assert first.reward["c"].tolist() == [0, 4020, 0]


def test_padding_of_ones_is_still_padding():
    [item] = testing.collect_items(
        lambda client: Episodes(client, 4, padding_fn=np.ones),
        testing.make_multi_agent_episode({"a": (0, 1)}),
    )
    assert item.mask["a"].tolist() == [1, 2, 0, 0]


@pytest.mark.parametrize("following", [False, True])
def test_extras_are_those_of_this_step_or_the_next(following):
    items = adders.ItemList(signature=NStep.item_spec(SPEC, EXTRAS, use_next_extras=following))
    adder = NStep(items, 2, 1.0, use_next_extras=following)
    episode = testing.make_multi_agent_episode(SPANS, extras_spec=EXTRAS)
    adder.add_first(episode.first, {"state": 1000} if following else ())
    for step in episode.steps:
        adder.add(*step)
    assert [item.extras["state"] for item in items] == [1001 + t - following for t in range(4)]
    wanted = [{"state": number} for number in (1002, 1003, 1004, 1004)] if following else [()] * 4
    assert [item.next_extras for item in items] == wanted


MAKERS = [lambda c: NStep(c, 2, 0.9), lambda c: Sequences(c, 3, 2), lambda c: Episodes(c, 9)]


@pytest.mark.parametrize("make", MAKERS)
def test_they_keep_the_adders_contract(make, backend):
    testing.check_adder(make, SPEC._replace(extras=EXTRAS), backend=backend)


@pytest.mark.parametrize("make", MAKERS)
def test_the_order_of_keys_and_what_absent_agents_are_given_change_nothing(make):
    episode = testing.make_multi_agent_episode({"a": (0, 4), "b": (0, 2)})

    def rearranged(nest, time):
        return {agent: nest[agent] for agent in "ba" if agent == "a" or time <= 2}

    steps = [
        (rearranged(action, t), type(step)(step[0], *(rearranged(part, t) for part in step[1:])))
        for t, (action, step, _) in enumerate(episode.steps, 1)
    ]
    first = episode.first._replace(observation=rearranged(episode.first.observation, 0))
    expected = testing.collect_items(make, episode)
    testing.assert_adder_writes(make, (first, steps), expected, tolerance=0)


@pytest.mark.parametrize("make", MAKERS)
def test_a_missing_or_unknown_agent_is_named_and_nothing_is_lost(make):
    episode, items = testing.make_multi_agent_episode(SPANS), adders.ItemList()
    adder = make(items)
    adder.add_first(episode.first)
    action, timestep, _ = episode.steps[0]
    with pytest.raises(ValueError, match="action has no entry for 'b'"):
        adder.add({"a": 1, "c": 1}, timestep)
    with pytest.raises(ValueError, match="action has an entry for 'dave'"):
        adder.add(action | {"dave": 1}, timestep)
    with pytest.raises(ValueError, match="no entry for 'c', so its shape is unknown"):
        adder.add({"a": 1, "b": 1}, timestep)
    waiting = timestep.observation["a"]._replace(legal_actions=np.array([False]))
    with pytest.raises(ValueError, match=r"'a' has neither left.*TurnBasedLoop"):
        adder.add(action, timestep._replace(observation=timestep.observation | {"a": waiting}))
    for step in episode.steps:
        adder.add(*step)
    tree.map_structure(
        np.testing.assert_array_equal, list(items), testing.collect_items(make, episode)
    )
