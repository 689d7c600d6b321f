"""Random episodes, nests and settings, against references that work on whole episodes."""

import collections

import dm_env
import numpy as np
import pytest
import tree
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from berus import adders, specs, testing, types
from berus.adders import EndBehavior, RowKind

Pair = collections.namedtuple("Pair", ["left", "right"])
Row = collections.namedtuple("Row", [*types.MaskedStep._fields, "next_observation", "next_extras"])
World = collections.namedtuple("World", ["spec", "extras_spec", "episodes", "first_extras"])

EXAMPLES = {"list": 60, "embedded": 60, "reverb": 10}


def nests(leaves):
    return st.recursive(
        leaves,
        lambda inner: (
            st.dictionaries(st.sampled_from("zab"), inner, min_size=1, max_size=2)
            | st.tuples(inner)
            | st.lists(inner, min_size=1, max_size=2)
            | st.builds(Pair, inner, inner)
        ),
        max_leaves=3,
    )


def arrays(*dtypes):
    shapes = st.sampled_from([(), (), (1,), (2,), (2, 3)])
    return st.builds(specs.Array, shapes, st.sampled_from(dtypes))


VALUES = nests(arrays(np.float32, np.float64, np.int32, np.int64, np.uint8, bool))
REWARDS = st.just(specs.Array((), np.float32)) | nests(arrays(np.float32, np.float64))


@st.composite
def worlds(draw):
    rewards = draw(REWARDS)
    discounts = draw(st.sampled_from([specs.Array((), np.float32), rewards]))
    spec = specs.EnvironmentSpec(draw(VALUES), draw(VALUES), rewards, discounts)
    extras_spec = draw(st.just(()) | VALUES)
    rng = np.random.default_rng(draw(st.integers(0, 1000)))

    def value(nest, choices=range(1, 100)):
        return tree.map_structure(lambda s: rng.choice(choices, s.shape).astype(s.dtype), nest)

    episodes = []
    for length in draw(st.lists(st.integers(1, 9), min_size=1, max_size=3)):
        kinds = [dm_env.StepType.MID] * (length - 1) + [dm_env.StepType.LAST]
        timesteps = [
            dm_env.TimeStep(
                kind, value(rewards), value(discounts, [0, 0.5, 1, 1]), value(spec.observations)
            )
            for kind in kinds
        ]
        steps = [(value(spec.actions), timestep, value(extras_spec)) for timestep in timesteps]
        episodes.append(adders.Episode(dm_env.restart(value(spec.observations)), steps))
    return World(spec, extras_spec, episodes, value(extras_spec))


def zeros(nest):
    return tree.map_structure(np.zeros_like, nest)


def rows_of(world, episode, next_extras=False):
    """One row for each action."""
    observations = [episode.first.observation, *(step[1].observation for step in episode.steps)]
    extras = [world.first_extras] * next_extras + [step[2] for step in episode.steps]
    extras += [zeros(world.first_extras)] * (not next_extras)
    return [
        Row(
            observations[t],
            action,
            timestep.reward,
            timestep.discount,
            t == 0,
            extras[t],
            np.int8(RowKind.TRANSITION),
            observations[t + 1],
            extras[t + 1] if next_extras else zeros(extras[t]),
        )
        for t, (action, timestep, _) in enumerate(episode.steps)
    ]


def with_final_row(rows):
    final = zeros(rows[-1])._replace(
        observation=rows[-1].next_observation,
        extras=rows[-1].next_extras,
        mask=np.int8(RowKind.FINAL),
    )
    return [*rows, final]


def stacked(rows, mask, length=0):
    rows = [row[:7] for row in rows] + [zeros(rows[0][:7])] * (length - len(rows))
    item = types.MaskedStep(*tree.map_structure(lambda *leaves: np.stack(leaves), *rows))
    return item if mask else types.Step(*item[:-1])


def accumulated(rows, gamma):
    """The return and the discount of `rows`, from their definitions."""
    rewards = [tree.flatten(row.reward) for row in rows]
    discounts = [tree.flatten(row.discount) for row in rows]
    totals, products = [], []
    for leaf, like in enumerate(rewards[0]):
        d = [leaves[leaf % len(leaves)] for leaves in discounts]
        terms = [gamma**k * np.prod(d[:k], axis=0) * r[leaf] for k, r in enumerate(rewards)]
        totals.append(np.asarray(sum(terms), like.dtype))
        products.append(np.asarray(gamma ** (len(d) - 1) * np.prod(d, axis=0), d[0].dtype))
    return tree.unflatten_as(rows[0].reward, totals), tree.unflatten_as(rows[0].reward, products)


def n_step_items(world, n, gamma, short, next_extras):
    for episode in world.episodes:
        rows = rows_of(world, episode, next_extras)
        spans = [rows[:end] for end in range(1, min(n, len(rows)))] if short else []
        for span in spans + [rows[start : start + n] for start in range(len(rows))]:
            first, last = span[0], span[-1]
            fields = (*first[:2], *accumulated(span, gamma), last.next_observation, first.extras)
            if next_extras:
                yield types.NextExtrasTransition(*fields, last.next_extras)
            else:
                yield types.Transition(*fields)


def monte_carlo_items(world, gamma):
    for episode in world.episodes:
        rows = with_final_row(rows_of(world, episode))
        for t, row in enumerate(rows[:-1]):
            total, _ = accumulated(rows[t:-1], gamma)
            outcome = accumulated([row], gamma)
            following = row.next_observation, rows[t + 1].action
            yield types.MonteCarloTransition(*row[:2], *outcome, *following, total, row.extras)


def sequence_items(world, length, period, end, mask, next_extras):
    runs = [with_final_row(rows_of(world, episode, next_extras)) for episode in world.episodes]
    if end is EndBehavior.CONTINUE:
        runs = [[row for rows in runs for row in rows]]
    for rows in runs:
        start, written_up_to = 0, 0
        while start + length <= len(rows):
            yield stacked(rows[start : start + length], mask)
            start, written_up_to = start + period, start + length
        if written_up_to == len(rows):
            continue
        if end is EndBehavior.WRITE and len(rows) >= length:
            yield stacked(rows[-length:], mask)
        if end in (EndBehavior.ZERO_PAD, EndBehavior.TRUNCATE) and rows[start:]:
            yield stacked(rows[start:], mask, length if end is EndBehavior.ZERO_PAD else 0)


def n_step(draw, world):
    n, gamma = draw(st.integers(1, 6)), draw(st.sampled_from([0.0, 0.5, 0.9, 1.0]))
    short, next_extras = draw(st.booleans()), draw(st.booleans())
    options = {"short_items_at_start": short, "use_next_extras": next_extras}
    return (
        lambda client: adders.NStepTransitionAdder(client, n, gamma, **options),
        adders.NStepTransitionAdder.item_spec(*world[:2], use_next_extras=next_extras),
        n_step_items(world, n, gamma, short, next_extras),
        next_extras,
    )


def monte_carlo(draw, world):
    gamma = draw(st.sampled_from([0.0, 0.5, 0.9, 1.0]))
    return (
        lambda client: adders.MonteCarloAdder(client, gamma),
        adders.MonteCarloAdder.item_spec(*world[:2]),
        monte_carlo_items(world, gamma),
        False,
    )


def sequence(draw, world):
    length, period = draw(st.integers(1, 6)), draw(st.integers(1, 7))
    end = draw(st.sampled_from(EndBehavior))
    mask, next_extras = draw(st.booleans()), draw(st.booleans())
    options = {"end_of_episode_behavior": end, "mask": mask, "use_next_extras": next_extras}
    fixed = end is not EndBehavior.TRUNCATE and draw(st.booleans())
    return (
        lambda client: adders.SequenceAdder(client, length, period, **options),
        adders.SequenceAdder.item_spec(*world[:2], length if fixed else None, mask=mask),
        sequence_items(world, length, period, end, mask, next_extras),
        next_extras,
    )


def episode(draw, world):
    length = max(len(each.steps) for each in world.episodes) + draw(st.integers(1, 3))
    pad, mask, next_extras = (draw(st.booleans()) for _ in range(3))
    options = {"padding_fn": np.zeros if pad else None, "use_next_extras": next_extras}
    runs = [with_final_row(rows_of(world, each, next_extras)) for each in world.episodes]
    return (
        lambda client: adders.EpisodeAdder(client, length, mask=mask, **options),
        adders.EpisodeAdder.item_spec(*world[:2], length if pad else None, mask=mask),
        [stacked(rows, mask, length * pad) for rows in runs],
        next_extras,
    )


@pytest.mark.parametrize("kind", [n_step, monte_carlo, sequence, episode])
def test_adder_writes_what_the_reference_does(kind, destination, open_queue):
    @settings(
        max_examples=EXAMPLES[destination],
        derandomize=True,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(worlds(), st.booleans(), st.data())
    def check(world, signed, data):
        make_adder, signature, expected, next_extras = kind(data.draw, world)
        with open_queue(signature if signed else None) as (client, read):
            with make_adder(client) as adder:
                for first, steps in world.episodes:
                    adder.add_first(first, world.first_extras if next_extras else ())
                    for step in steps:
                        adder.add(*step)
            testing.assert_items_equal(read(), list(expected), tolerance=1e-5)

    check()


@pytest.mark.parametrize("end", EndBehavior)
def test_every_small_sequence_setting(end):
    episodes = [testing.make_episode(length, start=10 * length) for length in (1, 5, 2, 8, 3, 4)]
    world = World(None, (), episodes, ())
    for length in range(1, 8):
        for period in range(1, 10):
            items = adders.ItemList()
            adder = adders.SequenceAdder(
                items, length, period, end_of_episode_behavior=end, mask=True
            )
            for each in episodes:
                each.feed(adder)
            expected = sequence_items(world, length, period, end, True, False)
            testing.assert_items_equal(items, list(expected))


@settings(max_examples=40, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(worlds(), st.integers(1, 7))
def test_trajectory_buffer(world, length):
    buffer, drained, rows = adders.TrajectoryBuffer(length), [], []
    for timestep, steps in world.episodes:
        for action, following, extras in steps:
            buffer.append(timestep, action, following, extras)
            flags = timestep.first(), following.last()
            rows.append(
                adders.Trajectory(timestep.observation, action, *following[1:], *flags, extras)
            )
            timestep = following
            if buffer.full():
                drained.append(buffer.drain())
    if len(buffer):
        drained.append(buffer.drain())
    expected = [
        tree.map_structure(lambda *leaves: np.stack(leaves), *rows[start : start + length])
        for start in range(0, len(rows), length)
    ]
    testing.assert_items_equal(drained, expected, tolerance=0)
