"""Datasets in memory, in files and in Minari, and whether they fit an environment."""

import dataclasses
import pickle
import tracemalloc

import gymnasium
import minari
import numpy as np
import pytest
import tree
from dm_env import specs
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

import berus
from berus import datasets
from berus.adders import ItemList, NStepTransitionAdder, load_episodes
from berus.datasets import Dataset

pytestmark = pytest.mark.filterwarnings("ignore:(?s).* None")

ENDED = {
    "observations": {"place": [[0.0], [1.0], [2.0]], "door": [0, 1, 2]},
    "actions": [1, 0],
    "rewards": [1, 2.5],
    "terminations": [False, True],
}
CUT = {
    "observations": {"place": [[5.0], [6.0]], "door": [2, 2]},
    "actions": [1],
    "rewards": [4],
    "terminations": [False],
}
SPEC = berus.specs.EnvironmentSpec(
    {"place": specs.BoundedArray([1], np.float32, 0, 1), "door": specs.DiscreteArray(3)},
    specs.DiscreteArray(2),
    specs.Array((), np.float32),
    specs.BoundedArray((), np.float32, 0, 1),
)


def transitions(episodes, n_step=1):
    adder = NStepTransitionAdder(items := ItemList(), n_step, 0.5, short_items_at_start=False)
    for episode in episodes:
        episode.feed(adder)
    return [tree.map_structure(lambda x: np.asarray(x).tolist(), item[:5]) for item in items]


def test_episodes_go_through_an_adder_with_their_endings():
    dataset = datasets.load(Dataset.from_arrays([ENDED, CUT]), SPEC)
    assert (len(dataset), dataset.steps) == (2, 3)
    assert transitions(dataset, n_step=2) == [
        ({"place": [0], "door": 0}, 1, 1 + 0.5 * 2.5, 0, {"place": [2], "door": 2}),
        ({"place": [1], "door": 1}, 0, 2.5, 0, {"place": [2], "door": 2}),
        ({"place": [5], "door": 2}, 1, 4, 1, {"place": [6], "door": 2}),
    ]
    assert [x.dtype for x in tree.flatten(dataset.rows[:4])] == [
        x.dtype for x in tree.flatten(SPEC)
    ]
    steps = next(iter(dataset)).steps
    assert [step.next_timestep.last() for step in (steps[0], steps[-1], *steps[:1])] == [0, 1, 0]


@pytest.mark.parametrize("name", ["episodes.npz", "minari:tests/mine-v0"])
def test_what_is_saved_loads_the_same_and_is_never_overwritten(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dataset = Dataset.from_arrays([ENDED, CUT])
    datasets.save(dataset, name)
    with pytest.raises(berus.UsageError, match="already"):
        datasets.save(Dataset.from_arrays([CUT]), name)
    loaded = datasets.load(name)
    assert transitions(loaded) == transitions(dataset)
    assert transitions(pickle.loads(pickle.dumps(list(loaded)))) == transitions(dataset)
    assert loaded.spec is None if name.endswith("npz") else loaded.spec.actions.num_values == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"actions": [1, 2]}, "action is 2 at step 1 of episode 1; expected from 0 to 1"),
        ({"actions": [0.5, 1]}, "action is 0.5 at step 0 of episode 1; expected a value of int32"),
        ({"rewards": [1, np.nan]}, "reward is nan at step 1 of episode 1; expected a finite"),
        (
            {"observations": {"place": [[0], [1], [1e99]], "door": [0, 1, 2]}},
            r"observation\['place'\]\[0\] is 1e\+99 at step 2 of episode 1",
        ),
        (
            {"observations": {"place": [[0], [1], [2]], "door": [0, 3, 2]}},
            r"observation\['door'\] is 3 at step 1 of episode 1; expected from 0 to 2",
        ),
    ],
)
def test_a_value_that_does_not_fit_is_named(change, message):
    with pytest.raises(berus.UsageError, match=f"does not fit the dataset: {message}"):
        datasets.load(Dataset.from_arrays([CUT, ENDED | change]), SPEC)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"actions": specs.Array([2], float)}, r"action has shape \(\); expected \(2,\)"),
        (
            {"observations": specs.Array([1], float)},
            r"it has observation\['door'\], .*; expected o",
        ),
        ({"observations": SPEC.observations | {"key": SPEC.actions}}, r"expected .*\['key'\]"),
    ],
)
def test_a_field_that_does_not_fit_is_named(change, message):
    with pytest.raises(berus.UsageError, match=message):
        datasets.load(Dataset.from_arrays([ENDED]), SPEC._replace(**change))


@pytest.mark.parametrize(
    ("episodes", "message"),
    [
        ([], "no steps"),
        (ENDED | {"truncations": [True, False]}, "goes on after a truncation"),
        ([ENDED | {"rewards": [1]}], r"observation\['door'\] has shape \(3,\); expected \(2,\)"),
        ([ENDED, CUT | {"actions": [[1]]}], r"episode 1 .* action has shape \(1, 1\)"),
        ([ENDED, CUT | {"observations": [1, 2]}], "Only one of episodes 0 and 1"),
        ([{"rewards": [1], "actions": [1], "observations": [1, 2]}], "no 'terminations'"),
        ([ENDED | {"reward": [1, 2]}], "'reward'"),
    ],
)
def test_arrays_that_are_no_episodes_are_refused(episodes, message):
    with pytest.raises(berus.UsageError, match=message):
        Dataset.from_arrays(episodes)


def test_minari_reads_what_evaluate_records(tmp_path):
    berus.train("random", "gym:CartPole-v1", steps=10, out=tmp_path / "run", eval_every=0)
    result = berus.evaluate(tmp_path / "run", episode_limit=18, record="minari:pole/random-v0")
    stored, environment = minari.load_dataset("pole/random-v0"), gymnasium.make("CartPole-v1")
    assert stored.observation_space == environment.observation_space
    assert stored.action_space == environment.action_space
    episodes = list(stored.iterate_episodes())
    assert [episode.rewards.sum() for episode in episodes] == result["returns"]
    assert 0 < sum(episode.truncations[-1] for episode in episodes) < 10
    for episode in episodes:
        environment.reset()
        environment.unwrapped.state = episode.observations[0].astype(float)
        observations, _, terminations, *_ = zip(
            *map(environment.step, episode.actions), strict=True
        )
        np.testing.assert_allclose(episode.observations[1:], observations, atol=1e-4)
        assert episode.terminations.tolist() == list(terminations)
        assert episode.truncations.tolist() == [False] * (len(episode) - 1) + [not terminations[-1]]


def test_what_minari_wrote_is_read_with_its_endings_and_without_its_text():
    def episode(terminated, truncated):
        return EpisodeBuffer(
            observations={"floor": np.array([-1, 0, 1]), "mission": ["up"] * 3},
            actions=(np.array([5, 6]), np.float32([[0.5], [1]])),
            rewards=[1.0, 2.0],
            terminations=[False, terminated],
            truncations=[False, truncated],
            infos={},
        )

    minari.create_dataset_from_buffers(
        "tests/lift-v0",
        [episode(True, False), episode(False, True), episode(True, True)],
        observation_space=spaces.Dict(floor=spaces.Discrete(3, start=-1), mission=spaces.Text(5)),
        action_space=spaces.Tuple([spaces.Discrete(2, start=5), spaces.Box(0, 1, (1,))]),
    )
    first, last = ({"floor": 0}, (0, [0.5]), 1, 1, {"floor": 1}), ({"floor": 1}, (1, [1]), 2)
    assert transitions(datasets.load("minari:tests/lift-v0")) == [
        row for discount in (0, 1, 0) for row in (first, (*last, discount, {"floor": 2}))
    ]


def test_images_reach_minari_without_loss():
    frames = np.random.default_rng(0).integers(256, size=(2, 40, 40, 3), dtype=np.uint8)
    datasets.save(Dataset.from_arrays([CUT | {"observations": frames}]), "minari:tests/film-v0")
    np.testing.assert_array_equal(minari.load_dataset("tests/film-v0")[0].observations, frames)


def test_what_minari_cannot_hold_is_refused():
    dataset = Dataset.from_arrays([ENDED])
    halved = dataset.rows._replace(discount=dataset.rows.discount / 2)
    with pytest.raises(berus.UsageError, match=r"no place for a discount of 0\.5"):
        datasets.save(dataclasses.replace(dataset, rows=halved), "minari:tests/half-v0")
    with pytest.raises(berus.UsageError, match="not a Minari id"):
        datasets.save(dataset, "minari:../elsewhere")
    assert not minari.list_local_datasets()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("nothing.npz", "Cannot read nothing.npz: No such file"),
        (__file__, "not a berus-episodes file"),
        ("minari:tests/absent-v0", "minari download tests/absent-v0"),
        (3, "A dataset is a file"),
    ],
    ids=["absent", "other", "minari", "number"],
)
def test_a_source_that_cannot_be_read_is_named(name, message):
    with pytest.raises(berus.UsageError, match=message):
        datasets.load(name)


def test_loading_takes_about_the_memory_of_the_arrays(tmp_path):
    steps = {"actions": np.ones(1000, int), "rewards": np.ones(1000), "terminations": [0] * 1000}
    dataset = Dataset.from_arrays([{"observations": np.ones((1001, 4)), **steps}] * 200)
    datasets.save(dataset, tmp_path / "many.npz")
    tracemalloc.start()
    episodes = load_episodes(tmp_path / "many.npz")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert sum(len(episode.steps) for episode in episodes) == 200_000
    assert peak < 1.5 * sum(x.nbytes for x in tree.flatten(dataset.rows))
