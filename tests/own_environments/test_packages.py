"""Environments from other packages."""

import importlib.util
import sys
import textwrap

import gymnasium
import numpy as np
import pytest
from gym_worlds import OneStep

import berus
from berus import environments


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts a distribution with one package on the path."""
    monkeypatch.syspath_prepend(tmp_path)
    registered, packages = set(gymnasium.registry), []

    def install(package, files, requires="gymnasium>=1"):
        info = tmp_path / f"some_{package}-1.0.dist-info"
        for folder in info, tmp_path / package:
            folder.mkdir()
        (info / "METADATA").write_text(f"Name: some-{package}\nRequires-Dist: {requires}\n")
        (info / "top_level.txt").write_text(package)
        for name, text in {"__init__": "", **files}.items():
            (tmp_path / package / f"{name}.py").write_text(textwrap.dedent(text))
        packages.append(package)

    yield install
    for name in set(gymnasium.registry) - registered:
        del gymnasium.registry[name]
    for name in [name for name in sys.modules if name.partition(".")[0] in packages]:
        del sys.modules[name]


REGISTER = """
    import gymnasium
    for size in 3, 4:
        gymnasium.register(f"Quarry{size}-v0", "gym_worlds:Masked")
"""


@pytest.mark.parametrize("file", ["__init__", "envs"])
def test_an_id_is_found_and_nothing_else_is_imported(file, install):
    install("stones", {file: REGISTER})
    install("another", {"__init__": "import gymnasium; gymnasium.register('Other-v0', 'x:y')"})
    install("a_learner", {"__init__": REGISTER}, requires="gymnasium; extra == 'examples'")
    assert environments.load("gym:Quarry4-v0").action_spec().num_values == 4
    assert not {"another", "a_learner"} & sys.modules.keys()


def test_a_broken_package_and_a_missing_one_are_named(install):
    install("stones", {"__init__": f"    import no_such_module\n{REGISTER}"})
    with pytest.raises(
        berus.UsageError, match=r"stones may have it.*no_such_module.*gym:module:Quarry3"
    ):
        environments.load("gym:Quarry3-v0")


@pytest.mark.filterwarnings("ignore:Agents take numbers")
@pytest.mark.parametrize(
    ("package", "name"),
    [("minigrid", "MiniGrid-DoorKey-5x5-v0"), ("popgym", "popgym-RepeatPreviousEasy-v0")],
)
def test_real_packages(package, name, train):
    if importlib.util.find_spec(package) is None:
        pytest.skip(f"{package} is not installed.")
    assert not environments.check(f"gym:{name}", steps=300).faults
    assert train("dqn", f"gym:{name}", steps=300, eval_every=0)["episodes"] > 0


def test_the_quadruped_escapes_without_opengl():
    pytest.importorskip("dm_control")
    environment = environments.load("control:quadruped/escape")
    environment.reset()
    assert environment.step(np.zeros(12)).mid()
    assert environment.physics.model.hfield_data.max() > 0.5
    assert environment.physics._contexts is None


def turn_based(only_last):
    pettingzoo = pytest.importorskip("pettingzoo")

    class Game(pettingzoo.AECEnv):
        """Four moves. Each pays its player 1 and the other one 10."""

        possible_agents = ("a", "b")

        def observation_space(self, agent):
            return gymnasium.spaces.Discrete(1)

        action_space = observation_space

        def observe(self, agent):
            return 0

        def reset(self, seed=None, options=None):
            self.agents, self.agent_selection, self.moves = ["a", "b"], "a", 0
            self.rewards, self._cumulative_rewards = {"a": 0, "b": 0}, {"a": 0, "b": 0}
            self.terminations, self.truncations = {"a": False, "b": False}, {"a": False, "b": False}
            self.infos = {"a": {}, "b": {}}

        def step(self, action):
            me = self.agent_selection
            if self.terminations[me]:
                return self._was_dead_step(action)
            other, self.moves = "b" if me == "a" else "a", self.moves + 1
            self._cumulative_rewards[me] = 1
            self._cumulative_rewards[other] += 10
            if not only_last:
                self.rewards = {me: 1, other: 10}
            self.terminations = dict.fromkeys(self.agents, self.moves == 4)
            self.agent_selection = other

    return lambda seed: Game()


@pytest.mark.parametrize("only_last", [False, True])
def test_rewards_that_show_only_in_last(only_last):
    factory = turn_based(only_last)
    result = environments.check(factory, steps=8)
    assert not result.faults
    assert ["only in last()" in str(warning) for warning in result.warnings] == [True] * only_last
    game = environments.load(factory)
    for _ in range(2):
        game.reset()
        rewards = [game.step({"a": 0, "b": 0}).reward for _ in range(4)]
        assert [sum(own[agent] for own in rewards) for agent in "ab"] == [22, 22]


def test_an_id_that_has_moved_names_its_successor():
    with pytest.raises(berus.UsageError, match="Its newest version is gym:Hopper-v5"):
        environments.load("gym:Hopper-v3")


@pytest.mark.parametrize(("value", "faults"), [(np.nextafter(1, 2), 0), (1 + 1e-12, 1)])
def test_check_allows_for_rounding_at_a_bound(value, faults):
    space = gymnasium.spaces.Box(0, 1, (1,), np.float64)
    result = environments.check(lambda seed: OneStep(space, lambda _: np.array([value])), steps=2)
    assert len(result.faults) == faults
