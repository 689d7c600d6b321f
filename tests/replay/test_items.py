"""What items look like when they come back, on both back ends."""

import collections

import dm_env
import numpy as np
import pytest
import tree

from berus import adders, specs
from berus.errors import UsageError
from berus.replay import PaddedSample, Sample, Table
from berus.types import Step

Pose = collections.namedtuple("Pose", "x y")

SPEC = specs.EnvironmentSpec(
    observations=specs.Array((), np.float32),
    actions=specs.Array((), np.int32),
    rewards=specs.Array((), np.float32),
    discounts=specs.Array((), np.float32),
)


def nested(number):
    return {
        "pose": Pose(np.float16(number), [np.int8(-number), number % 2 == 0]),
        "frame": np.full((2, 3), number, np.uint8),
        "big": np.uint64(2**64 - 1 - number),
        "nothing": np.zeros((0, 2), np.float32),
    }


def assert_same(actual, expected):
    tree.assert_same_structure(actual, expected)
    for got, wanted in zip(tree.flatten(actual), tree.flatten(expected), strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


@pytest.mark.parametrize("declared", [False, True])
def test_nests_and_dtypes_come_back_unchanged(make, play, declared):
    like = tree.map_structure(lambda x: specs.Array(np.shape(x), np.asarray(x).dtype), nested(0))
    signature = adders.NStepTransitionAdder.item_spec(SPEC._replace(observations=like))
    replay = make(Table.queue(signature=signature if declared else None))
    play(adders.NStepTransitionAdder(replay, 1, 1.0), 0, 2, nested)
    observation = replay.sample(2).data.next_observation
    assert_same(observation, tree.map_structure(lambda *x: np.stack(x), nested(1), nested(2)))
    assert type(observation["pose"]) is Pose


@pytest.mark.parametrize("signature", [None, adders.EpisodeAdder.item_spec(SPEC)])
def test_episodes_are_padded_to_the_longest_in_the_batch(make, play, signature):
    replay = make(Table.queue(signature=signature))
    adder = adders.EpisodeAdder(replay, 50)
    for first, actions in (10, 1), (20, 3), (30, 2), (40, 40):
        play(adder, first, actions)
    sample = replay.sample(3)
    assert type(sample) is PaddedSample
    assert sample.data.observation.tolist() == [[10, 11, 0, 0], [20, 21, 22, 23], [30, 31, 32, 0]]
    assert sample.data.action.tolist() == [[11, 0, 0, 0], [21, 22, 23, 0], [31, 32, 0, 0]]
    assert_same(sample.mask, np.array([[1, 1, 0, 0], [1, 1, 1, 1], [1, 1, 1, 0]], bool))
    assert replay.sample(1).data.observation.tolist() == [list(range(40, 81))]


def test_sequences_of_a_declared_length_have_no_mask(make, play):
    replay = make(Table.queue(signature=adders.SequenceAdder.item_spec(SPEC, (), 4)))
    play(adders.SequenceAdder(replay, 4, 3), 1, 4)
    sample = replay.sample(2)
    assert type(sample) is Sample
    assert sample.data.observation.tolist() == [[1, 2, 3, 4], [4, 5, 0, 0]]
    assert sample.data.start_of_episode.tolist() == [[True, False, False, False], [False] * 4]


class Shuffler(adders.BaseAdder):
    """Refers to steps in any order, some twice, and to some long after they were added."""

    def __init__(self, client):
        super().__init__(client, None)
        self.rng = np.random.default_rng(0)

    def items(self, window):
        steps = [window.steps[n] for n in self.rng.integers(window.count, size=5)]
        run = list(window.steps)[-3:]
        yield {
            "any": adders.Stack(step.observation for step in steps),
            "next_any": adders.Stack(step.observation for step in (run * 5)[:5]),
            "first": window.steps[0].observation,
            "next_first": steps[0].observation,
        }


@pytest.mark.parametrize(
    "make_adder",
    [
        Shuffler,
        lambda client: adders.NStepTransitionAdder(client, 50, 0.5),
        lambda client: adders.SequenceAdder(client, 7, 2, mask=True),
        lambda client: adders.SequenceAdder(client, 5, 1, end_of_episode_behavior="CONTINUE"),
    ],
)
def test_shared_values_come_back_as_they_were_written(make, play, make_adder):
    replay, expected = make([Table(sampler="fifo", max_times_sampled=1)]), adders.ItemList()
    chunked = make(Table(max_size=10_000))  # Reverb gets this one's values in long chunks.
    adder = adders.ForkingAdder([make_adder(client) for client in (replay, chunked, expected)])
    for first, actions in (100, 1), (200, 90), (300, 4):
        play(adder, first, actions)
    stacked = tree.map_structure(lambda *leaves: np.stack(leaves), *expected)
    assert_same(replay.sample(len(expected)).data, stacked)

    def as_set(batch):
        return {str([x.tolist() for x in item]) for item in zip(*tree.flatten(batch), strict=True)}

    assert as_set(chunked.sample(300).data) <= as_set(stacked)


def test_several_adders_share_tables(make, play):
    replay = make([Table.queue("steps"), Table.queue("episodes")])
    first, second = (
        adders.NStepTransitionAdder(replay, 1, 1.0, priority_fns={"steps": None}) for _ in range(2)
    )
    episodes = adders.EpisodeAdder(replay, 9, priority_fns={"episodes": lambda x: x.reward.sum()})
    first.add_first(dm_env.restart(np.float32(0)))
    play(adders.ForkingAdder([second, episodes]), 10, 2)
    first.add(1, dm_env.termination(1.0, np.float32(1)))
    data = replay.sample(3, "steps").data
    assert data.observation.tolist() == [10, 11, 0]
    assert data.next_observation.tolist() == [11, 12, 1]
    assert replay.sample(1, "episodes").info.priority.tolist() == [2]


def test_an_adder_whose_items_differ_is_refused_and_the_table_goes_on(make, play):
    replay = make(Table.queue())
    play(adders.NStepTransitionAdder(replay, 1, 1.0), 0, 1)
    with pytest.raises(ValueError, match=r"observation has shape \(3,\); expected \(\)"):
        play(adders.NStepTransitionAdder(replay, 1, 1.0), 0, 1, lambda n: np.full(3, n))
    play(adders.NStepTransitionAdder(replay, 1, 1.0), 5, 1)
    assert replay.sample(2).data.action.tolist() == [1, 6]


def test_prefill_of_episodes_of_different_lengths(make, play):
    episodes = adders.ItemList()
    play(adders.EpisodeAdder(episodes, 9), 1, 1)
    play(adders.EpisodeAdder(episodes, 9), 5, 2)
    replay = make(Table.queue(signature=adders.EpisodeAdder.item_spec(SPEC)), prefill=episodes)
    data = replay.sample(2).data
    assert type(data) is Step
    assert data.observation.tolist() == [[1, 2, 0], [5, 6, 7]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prefill": [(1,)] * 3}, "prefill has 3 items for table 'a', but its max_size is 2"),
        ({"prefill": {"b": []}}, "Unknown table 'b'"),
        ({"prefill": [(1,), (np.zeros(2),)]}, r"item\[0\] has shape \(2,\); expected \(\)"),
        ({"prefill": [1.5]}, "must be a named tuple, tuple or dict"),
        ({"prefill": [(1,)], "restore": "file"}, "prefill or restore, not both"),
        ({"timeout": 0}, "timeout is 0"),
    ],
)
def test_bad_options_are_refused(make, options, message):
    with pytest.raises(ValueError, match=message):
        make(Table("a", max_size=2), **options)


def test_bad_calls_are_refused(make, feeder):
    replay = make([Table("steps"), Table("episodes")])
    with pytest.raises(UsageError, match=r"Unknown table 'step'\. Did you mean 'steps'"):
        replay.sample(1, "step")
    with pytest.raises(UsageError, match="The choices are"):
        replay.size()
    with pytest.raises(UsageError, match="Unknown table 'priority_table'"):
        feeder(replay)
    for size in 0, -1, 1.5, True, None:
        for call in replay.sample, replay.can_sample, replay.can_insert, replay.dataset:
            with pytest.raises(UsageError, match="but it must be"):
                call(size, "steps")


def test_a_table_too_large_for_the_machine_is_refused_with_its_size(make, play):
    frames = SPEC._replace(observations=specs.Array((1000, 1000, 100), np.uint8))
    for signature in (
        adders.NStepTransitionAdder.item_spec(frames),
        adders.SequenceAdder.item_spec(frames, (), 80),
    ):
        with pytest.raises(UsageError, match=r"at least 100,000\.1 GB for 1,000,000 items"):
            make(Table(signature=signature))
    with pytest.raises(UsageError, match=r"at least 64,000,000\.0 GB"):
        make(Table(max_size=10**15))
    replay = make(Table(max_size=10**7))
    image = np.zeros((100, 1000, 100), "u1")
    with pytest.raises(UsageError, match=r"at least 100,000\.\d GB .* At most [\d,]+ items could"):
        play(adders.NStepTransitionAdder(replay, 1, 1.0), 0, 1, lambda _: image)
    play(adders.NStepTransitionAdder(replay, 1, 1.0), 0, 1)
    assert replay.size() == 1


def test_a_table_of_sequences_is_sized_by_their_period(make, play):
    def frame(_):
        return np.zeros(1000, "u1")

    replay = make(Table(max_size=10**6))
    with pytest.raises(UsageError, match=r"at least 10,\d{3}\.\d GB"):
        play(adders.SequenceAdder(replay, 20_000, 10_000), 0, 1, frame)
    play(adders.SequenceAdder(replay, 4, 1), 0, 1, frame)
    assert replay.size() == 1
