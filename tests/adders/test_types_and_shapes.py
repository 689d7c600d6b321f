import collections

import dm_env
import numpy as np
import pytest

from berus import UsageError, specs
from berus.adders import (
    EndBehavior,
    EpisodeAdder,
    ItemList,
    MonteCarloAdder,
    NStepTransitionAdder,
    SequenceAdder,
)
from berus.replay import Table, make_replay
from berus.testing import assert_items_equal, collect_items, drain, make_episode
from berus.types import Transition

F32 = specs.Array((), np.float32)
SCALARS = specs.EnvironmentSpec(F32, specs.DiscreteArray(5), F32, F32)
SPEC = SCALARS._replace(observations={"camera": specs.Array((2, 2), np.uint8), "joints": (F32,)})
EXTRAS = {"logits": specs.Array((3,), np.float32)}

ADDERS = {
    NStepTransitionAdder: lambda client: NStepTransitionAdder(
        client, 3, 0.5, short_items_at_start=False
    ),
    MonteCarloAdder: lambda client: MonteCarloAdder(client, 0.5),
    SequenceAdder: lambda client: SequenceAdder(client, 3, 2),
    EpisodeAdder: lambda client: EpisodeAdder(client, 9),
}
every_adder = pytest.mark.parametrize("kind", ADDERS)
summing_adders = pytest.mark.parametrize("kind", [NStepTransitionAdder, MonteCarloAdder])


def camera(value):
    return {"camera": value, "joints": (0.0,)}


FAULTS = [
    ("observation", camera(np.zeros((1, 2, 2))), r"\['camera'\] has shape \(1, 2, 2\).*batch axis"),
    ("observation", camera(np.full((2, 2), 256)), r"\['camera'\] holds 256, which uint8"),
    ("observation", camera([[1, 2], [3]]), r"\['camera'\] cannot be made into an array"),
    ("observation", {"camera": 0}, " is a dict with keys 'camera'; expected .*'camera', 'joints'"),
    ("observation", np.zeros(5), " is a single value; expected a dict"),
    ("observation", {**camera(np.eye(2)), "joints": (1, 2)}, r"\['joints'\] is a sequence of 2"),
    ("action", 1.5, " holds 1.5, which int32"),
    ("action", 2**40, " holds 1099511627776"),
    ("action", "left", " is 'left'; expected"),
    ("action", np.zeros(2), r" has shape \(2,\); expected \(\)"),
    ("reward", np.nan, " is nan"),
    ("reward", -np.inf, " is -inf"),
    ("reward", 1e300, " holds 1e.300, which float32"),
    ("reward", 10**400, " is 1000"),
    ("reward", None, " is None"),
    ("reward", 1j, " is 1j"),
    ("reward", {"a": 1.0}, " is a dict"),
    ("discount", np.nan, " is nan"),
    ("discount", None, " is None"),
    ("discount", np.ones(2), r" has shape \(2,\)"),
    ("extras", (), " is empty; expected a dict with keys 'logits'"),
    ("extras", {"logits": np.zeros(3), "value": 1}, " is a dict with keys 'logits', 'value'"),
]


def spoiled(step, field, value):
    if field in step._fields:
        return step._replace(**{field: value})
    return step._replace(next_timestep=step.next_timestep._replace(**{field: value}))


@every_adder
@pytest.mark.parametrize("signed", [True, False])
def test_bad_values_raise_at_the_call_name_the_field_and_leave_no_trace(queue, kind, signed):
    episodes = [make_episode(4, SPEC, EXTRAS), make_episode(1, SPEC, EXTRAS, start=9)]
    client, read = queue(kind.item_spec(SPEC, EXTRAS) if signed else None)
    adder, known = ADDERS[kind](client), signed
    for first, steps in episodes:
        if known:
            with pytest.raises(ValueError, match=r"^observation\['camera'\] has shape \(3,\)"):
                adder.add_first(dm_env.restart(camera(np.zeros(3))))
        adder.add_first(first)
        for step in steps:
            for field, value, message in FAULTS if known else ():
                with pytest.raises(ValueError, match=f"^{field}{message}"):
                    adder.add(*spoiled(step, field, value))
            adder.add(*step)
            known = True
    assert_items_equal(read(), collect_items(ADDERS[kind], episodes), tolerance=0)


@every_adder
def test_a_refused_first_step_settles_nothing(kind):
    items, (first, steps) = ItemList(), make_episode(1)
    adder = ADDERS[kind](items)
    adder.add_first(first)
    with pytest.raises(ValueError, match="reward is nan"):
        adder.add(np.zeros(3), dm_env.transition(np.nan, 0.0), {"x": 1})
    with pytest.raises(ValueError, match="observation has shape"):
        adder.add(np.zeros(3), dm_env.transition({"a": 1.0}, np.zeros(2), {"a": 1.0}))
    adder.add(*steps[0])
    assert_items_equal(items, collect_items(ADDERS[kind], make_episode(1)))


@every_adder
def test_calls_out_of_order(kind):
    adder, (first, steps) = ADDERS[kind](ItemList()), make_episode(2)
    with pytest.raises(ValueError, match="Start each one with add_first"):
        adder.add(*steps[0])
    with pytest.raises(ValueError, match="needs a FIRST timestep, but it got a ndarray"):
        adder.add_first(np.zeros(3))
    with pytest.raises(ValueError, match="use_next_extras"):
        adder.add_first(first, {"state": 1})
    adder.add_first(first)
    with pytest.raises(ValueError, match="needs a MID or LAST timestep, but it got a int32"):
        adder.add(steps[0].next_timestep, steps[0].action)


@every_adder
def test_harmless_drift_is_stored_as_the_spec_says(queue, kind):
    client, read = queue(kind.item_spec(SPEC))
    adder = ADDERS[kind](client)
    frame = np.array([[1, 2], [3, 4]], np.uint8)
    frames = [frame.tolist(), frame.astype(">f8"), np.asfortranarray(frame), frame.astype(int)]
    joints = [[1], (True,), [np.array(1.0)], (np.float16(1),)]
    given = [
        collections.OrderedDict(joints=j, camera=f) for j, f in zip(joints, frames, strict=True)
    ]
    adder.add_first(dm_env.restart(given[0]))
    adder.add(2.0, dm_env.transition(1, given[1], 1), None)
    adder.add(np.array(2, np.int64), dm_env.TimeStep(1, True, np.float64(1), given[2]), {})
    adder.add(np.uint8(2), dm_env.termination(np.array(1, ">i2"), given[3]), [])

    exact, one = {"camera": frame, "joints": (np.float32(1),)}, np.float32(1)
    steps = [dm_env.transition(one, exact, one)] * 2 + [dm_env.termination(one, exact)]
    episode = dm_env.restart(exact), [(np.int32(2), step) for step in steps]
    assert_items_equal(read(), collect_items(ADDERS[kind], episode), tolerance=0)


@pytest.mark.parametrize("nothing", [None, (), [], {}])
def test_every_way_of_giving_no_extras(nothing):
    items, (first, steps) = ItemList(), make_episode(5)
    adder = NStepTransitionAdder(items, 1, 1.0)
    adder.add_first(first, nothing)
    for step, extras in zip(steps, [nothing, None, (), [], {}], strict=True):
        adder.add(*step[:2], extras)
    assert [len(item.extras) for item in items] == [0] * 5


def test_a_first_reward_of_zero_does_not_make_rewards_integers(queue):
    client, read = queue()
    adder = SequenceAdder(client, 3, 3)
    adder.add_first(dm_env.restart(0))
    adder.add(0, dm_env.transition(0, 1, discount=1))
    adder.add(0, dm_env.truncation(0.5, 2, discount=0.25))
    (item,) = read()
    assert (item.reward.tolist(), item.discount.tolist()) == ([0, 0.5, 0], [1, 0.25, 0])


def test_integer_observations_reach_a_float_table_as_floats(queue):
    client, read = queue(NStepTransitionAdder.item_spec(SCALARS))
    adder = NStepTransitionAdder(client, 1, 1.0)
    adder.add_first(dm_env.restart(3))
    adder.add(0, dm_env.termination(1, np.int64(4)))
    f = np.float32
    assert_items_equal(read(), [Transition(f(3), np.int32(0), f(1), f(0), f(4))])


@every_adder
@pytest.mark.parametrize("length", [1, 3])
@pytest.mark.parametrize(
    "discounts", [specs.Array((2,), np.float32), {"a": F32, "b": specs.Array((2,), np.float32)}]
)
def test_the_plain_discount_of_termination_meets_a_nested_spec(queue, kind, length, discounts):
    spec = SCALARS._replace(discounts=discounts)
    episode = make_episode(length, spec)
    plain = episode._replace(
        steps=[*episode.steps[:-1], spoiled(episode.steps[-1], "discount", 0.0)]
    )
    client, read = queue(kind.item_spec(spec))
    adder = ADDERS[kind](client)
    plain.feed(adder)
    plain.feed(adder)
    assert_items_equal(read(), collect_items(ADDERS[kind], [episode, episode]))


@pytest.mark.parametrize("signed", [True, False])
def test_rewards_and_discounts_broadcast(queue, signed):
    shapes = {"rewards": specs.Array((1, 2), float), "discounts": specs.Array((2, 1), float)}
    signature = NStepTransitionAdder.item_spec(SCALARS._replace(**shapes))
    client, read = queue(signature if signed else None)
    adder = NStepTransitionAdder(client, 2, 0.5, short_items_at_start=False)
    adder.add_first(dm_env.restart(1.0))
    adder.add(0, dm_env.transition(np.array([[4.0, 8.0]]), 2.0, np.array([[1.0], [0.5]])))
    adder.add(0, dm_env.termination(np.array([[4.0, 8.0]]), 3.0))
    expected = [
        Transition(1.0, 0, [[6.0, 12.0], [5.0, 10.0]], [[0.0], [0.0]], 3.0),
        Transition(2.0, 0, [[4.0, 8.0], [4.0, 8.0]], [[0.0], [0.0]], 3.0),
    ]
    assert_items_equal(read(), expected)


@summing_adders
@pytest.mark.parametrize("rewards", [{"a": F32, "b": F32}, specs.Array((2,), np.float32)])
def test_one_number_is_not_taken_for_several_rewards(kind, rewards):
    spec = SCALARS._replace(rewards=rewards)
    adder = ADDERS[kind](ItemList(signature=kind.item_spec(spec)))
    first, steps = make_episode(3, spec)
    adder.add_first(first)
    for step in steps:
        with pytest.raises(ValueError, match=r"^reward (is a single value|has shape \(\))"):
            adder.add(*spoiled(step, "reward", 1.0))
        adder.add(*step)


def test_each_reward_may_have_its_own_gamma():
    items = ItemList()
    adder = NStepTransitionAdder(items, 2, {"a": 0.5, "b": np.float32(0.25)})
    make_episode(2, SCALARS._replace(rewards={"a": F32, "b": F32}), truncated=True).feed(adder)
    assert (items[1].reward, items[1].discount) == ({"a": 20, "b": 15}, {"a": 0.5, "b": 0.25})


@pytest.mark.parametrize(
    "make_adder",
    [
        lambda items: NStepTransitionAdder(items, 3, {"a": 0.5}, short_items_at_start=False),
        lambda items: MonteCarloAdder(items, {"a": 0.5}),
    ],
)
def test_a_gamma_that_does_not_fit_the_reward_raises_at_the_first_step(make_adder):
    adder, (first, steps) = make_adder(ItemList()), make_episode(4)
    adder.add_first(first)
    with pytest.raises(ValueError, match="structure of the reward"):
        adder.add(*steps[0])


@summing_adders
@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("shape", [(), (2,)])
def test_a_sum_that_overflows_is_refused(kind, shape):
    items, huge = ItemList(), np.full(shape, 3e38, np.float32)
    adder = ADDERS[kind](items)
    adder.add_first(dm_env.restart(0))
    adder.add(0, dm_env.transition(huge, 0))
    with pytest.raises(ValueError, match="The sum of reward"):
        adder.add(0, dm_env.termination(huge, 0))
    assert items == []


@every_adder
def test_extras_that_the_table_did_not_declare(queue, kind):
    client, _ = queue(kind.item_spec(SCALARS))
    with pytest.raises(ValueError, match=r"^extras is a dict with keys 'logits'; expected empty"):
        make_episode(4, SCALARS, EXTRAS).feed(ADDERS[kind](client))


@pytest.mark.parametrize(
    ("signature", "message"),
    [
        (NStepTransitionAdder.item_spec(SCALARS), r"signature is Transition\(.*expected Step\("),
        (SequenceAdder.item_spec(SCALARS, mask=True), "signature is MaskedStep"),
        (SequenceAdder.item_spec(SCALARS, (), 4), "has 3 rows; the table's signature says 4"),
    ],
)
def test_the_signature_of_another_adder(queue, signature, message):
    client, read = queue(signature)
    with pytest.raises(ValueError, match=message):
        make_episode(4, SCALARS).feed(SequenceAdder(client, 3, 1))
    assert read() == []


def test_changing_an_item_changes_no_other():
    items = ItemList()
    make_episode(2, SPEC).feed(NStepTransitionAdder(items, 1, 1.0))
    items[0].next_observation["camera"][:] = 0
    assert (items[1].observation["camera"] == 2).all()


def test_several_tables_get_their_own_priorities(berus_backend):
    with make_replay([Table.queue("a"), Table.queue("b")], berus_backend) as replay:
        functions = {"a": None, "b": lambda item: item.reward}
        make_episode(3).feed(NStepTransitionAdder(replay, 1, 1.0, priority_fns=functions))
        a, b = replay.sample(3, "a"), replay.sample(3, "b")
    assert (a.info.priority.tolist(), b.info.priority.tolist()) == ([1, 1, 1], [10, 20, 30])
    assert_items_equal([a.data], [b.data])


@pytest.mark.parametrize("bad", [-1.0, np.inf, np.nan, None])
def test_a_bad_priority_reaches_no_table(berus_backend, bad):
    priorities = [1.0, bad, 1.0, 1.0]
    with make_replay([Table.queue("a"), Table.queue("b")], berus_backend) as replay:
        functions = {"a": None, "b": lambda item: priorities.pop(0)}
        adder = NStepTransitionAdder(
            replay, 2, 1.0, priority_fns=functions, short_items_at_start=False
        )
        episode = make_episode(2)
        with pytest.raises(ValueError, match=f"priority for table 'b' is {bad}"):
            episode.feed(adder)
        assert (replay.size("a"), replay.size("b")) == (0, 0)
        adder.add(*episode.steps[-1])
        assert [[item.reward for item in drain(replay, name)] for name in "ab"] == [[30, 20]] * 2


def test_an_unknown_table(berus_replay):
    adder = NStepTransitionAdder(berus_replay, 1, 1.0, priority_fns={"priority": None})
    with pytest.raises(UsageError, match="Did you mean 'priority_table'"):
        make_episode(1).feed(adder)


def test_with_nothing_in_flight_each_item_has_arrived_when_add_returns(own_reverb):
    def table(reverb):
        selectors, limiter = reverb.selectors, reverb.rate_limiters.MinSize(1)
        return reverb.Table("t", selectors.Uniform(), selectors.Fifo(), 99, limiter)

    client, (first, steps) = own_reverb(table), make_episode(5)
    adder = NStepTransitionAdder(client, 1, 1.0, priority_fns={"t": None}, max_in_flight_items=0)
    adder.add_first(first)
    sizes = []
    for step in steps:
        adder.add(*step)
        sizes.append(client.server_info()["t"].current_size)
    assert sizes == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("kind", "arguments", "options", "message"),
    [
        (NStepTransitionAdder, (0, 1.0), {}, "n_step is 0"),
        (NStepTransitionAdder, (2.5, 1.0), {}, "n_step is 2.5"),
        (NStepTransitionAdder, (1, 1.5), {}, "discount is 1.5"),
        (NStepTransitionAdder, (1, np.nan), {}, "discount is nan"),
        (NStepTransitionAdder, (1, 1), {"priority_fns": len}, "expected a dict from table names"),
        (NStepTransitionAdder, (1, 1), {"priority_fns": {"a": 2}}, r"priority_fns\['a'\] is 2"),
        (NStepTransitionAdder, (1, 1), {"max_in_flight_items": -1}, "max_in_flight_items is -1"),
        (MonteCarloAdder, (-0.1,), {}, "discount is -0.1"),
        (SequenceAdder, (0, 1), {}, "sequence_length is 0"),
        (SequenceAdder, (2, 0), {}, "period is 0"),
        (SequenceAdder, (2, 1), {"end_of_episode_behavior": "pad"}, "Did you mean 'ZERO_PAD'"),
        (
            SequenceAdder,
            (2, 1),
            {"end_of_episode_behavior": EndBehavior.WRITE, "pad_end_of_episode": True},
            "not both",
        ),
        (EpisodeAdder, (1,), {}, "at least 2 rows"),
        (EpisodeAdder, (3,), {"padding_fn": 0}, "padding_fn is 0; expected a function"),
    ],
)
def test_impossible_settings(kind, arguments, options, message):
    with pytest.raises(UsageError, match=message):
        kind(ItemList(), *arguments, **options)


def test_padding_that_does_not_fit_names_its_field():
    adder = EpisodeAdder(ItemList(), 5, padding_fn=lambda shape, dtype: np.full(shape, np.nan))
    with pytest.raises(ValueError, match="padding_fn's action holds nan, which int32"):
        make_episode(1).feed(adder)
