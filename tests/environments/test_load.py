import functools
import importlib.util
import os
import pickle
import subprocess
import sys
import threading

import dm_env
import gymnasium
import numpy as np
import pytest
import tree
from dm_env import specs
from gymnasium.envs.classic_control import CartPoleEnv

from berus import UsageError, environments
from berus.environments.conformance import sample
from berus.environments.source import EnvironmentSource

EXTRAS = {"atari": "ale_py", "control": "dm_control", "minatar": "minatar"}

FACTORIES = """
import gymnasium
from berus import environments

def gym(seed):
    return gymnasium.make("CartPole-v1")

def dm(seed, states=2):
    return environments.load(f"probe:value?states={states}", seed)

def forgetful(seed):
    pass

def needy(seed, size):
    pass

number = 3
"""


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "worlds.py").write_text(FACTORIES)
    yield tmp_path / "worlds.py"
    sys.modules.pop("worlds", None)


def load(name, seed=0):
    if package := EXTRAS.get(name.partition(":")[0]):
        needs(package)
    return environments.load(name, seed)


def needs(package):
    if importlib.util.find_spec(package) is None:
        pytest.skip(f"{package} is not installed")


def trace(environment, steps=60):
    random = np.random.default_rng(0)
    timesteps = [environment.step(sample(environment.action_spec(), random)) for _ in range(steps)]
    return [np.asarray(leaf).tobytes() for leaf in tree.flatten(timesteps) if leaf is not None]


@pytest.mark.parametrize(
    ("name", "observation", "actions"),
    [
        ("bsuite:catch/0", (10, 5), 3),
        ("gym:CartPole-v1", (4,), 2),
        ("gym:FrozenLake-v1", (), 4),
        ("probe:memory?delay=5", (4,), 2),
        ("minatar:breakout", (10, 10, 4), 3),
        ("minatar:SpaceInvaders?full_action_space=true", (10, 10, 6), 6),
        ("atari:Pong", (84, 84, 4), 6),
        ("atari:ms_pacman?scale_dims=[42,32],num_stacked_frames=2", (42, 32, 2), 9),
    ],
)
def test_names_with_discrete_actions(name, observation, actions):
    environment = load(name)
    assert environment.observation_spec().shape == observation
    assert isinstance(environment.action_spec(), specs.DiscreteArray)
    assert environment.action_spec().num_values == actions
    assert environments.check(name, steps=100).faults == []


@pytest.mark.parametrize(
    ("name", "bound"), [("gym:Pendulum-v1", 2), ("control:cartpole/swingup", 1)]
)
def test_names_with_continuous_actions(name, bound):
    spec = load(name).action_spec()
    assert (type(spec), spec.shape) == (specs.BoundedArray, (1,))
    assert (spec.minimum, spec.maximum) == (-bound, bound)
    assert environments.check(name, steps=100).faults == []


@pytest.mark.long
@pytest.mark.parametrize(
    "name",
    [
        "bsuite:catch/0",
        "gym:CartPole-v1",
        "probe:pixels",
        "minatar:asterix",
        "atari:Pong",
        "control:cartpole/swingup",
    ],
)
def test_the_seed_fixes_every_episode(name):
    first, again, other = (trace(load(name, seed)) for seed in (2**40, 2**40, 1))
    assert first == again != other


@pytest.mark.parametrize(
    ("name", "steps"),
    [
        ("gym:Pendulum-v1?max_episode_steps=7", 7),
        ("control:cartpole/swingup?time_limit=0.1", 10),
        ("atari:Pong?max_episode_len=40", 10),
        ("minatar:freeway", 2501),
        ("minatar:seaquest?max_episode_len=50", 50),
    ],
)
def test_a_time_limit_truncates(name, steps):
    environment = load(name)
    environment.reset()
    action = environment.action_spec().generate_value()
    timesteps = [environment.step(action) for _ in range(steps)]
    assert [timestep.last() for timestep in timesteps] == [False] * (steps - 1) + [True]
    assert timesteps[-1].discount == 1
    assert environment.step(action).first()


@pytest.mark.parametrize(("option", "zeros"), [("false", 1), ("true", 5)])
def test_breakouts_five_lives(option, zeros):
    environment = load(f"atari:Breakout?zero_discount_on_life_loss={option}")
    timesteps = [environment.reset()]
    while not timesteps[-1].last():
        timesteps.append(environment.step(1))  # Serves, and never moves.
    assert [timestep.discount for timestep in timesteps].count(0) == zeros
    assert timesteps[-1].discount == 0
    assert environment.render().shape == (210, 160, 3)


def test_a_gymnasium_environment_prepares_no_pictures_until_it_is_asked_for_one():
    needs("pygame")
    environment = environments.load("gym:CartPole-v1")
    environment.reset()
    assert environment.render_mode is None
    assert environment.render().shape == (400, 600, 3)


def test_a_lost_minatar_game_terminates():
    needs("minatar")
    result = environments.check("minatar:breakout", steps=200)
    assert result.terminated > 5
    assert result.truncated == 0


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("gym:CartPol-v1", "Did you mean 'CartPole-v1'"),
        ("gym:cartpole", "Did you mean 'CartPole-v1'"),
        ("gym:Pendulum-v1?gee=3", "Did you mean 'g'"),
        ("bsuite:cach/0", "Did you mean 'catch/0'"),
        ("probe:memry", "Did you mean 'memory'"),
        ("probe:memory?dely=2", "Did you mean 'delay'"),
        ("probe:memory?delay=0", "delay is 0, but it must be at least 1"),
        ("probe:memory?delay", "KEY=VALUE"),
        ("probe:memory?delay=1&delay=2", "given twice"),
        ("probe:memory?seed=1", "Use --seed"),
        ("minatar:brekout", "Did you mean 'breakout'"),
        ("atari:Pongg", "Did you mean 'Pong'"),
        ("atari:Pong?mode=77", "Invalid game mode"),
        ("control:cartpole/swing", "Did you mean 'cartpole/swingup'"),
        ("prob:memory", "Did you mean 'probe'"),
        ("gymnasium:CartPole-v1", "Unknown kind of environment"),
        ("CartPole-v1", "as in atari:Pong, .* gym:CartPole-v1"),
        ("world.py:gym", "Did you mean 'worlds.py'"),
        ("worlds.py:gim", "Did you mean 'gym'"),
        ("worlds.py", "which class or function"),
        ("worlds.py:dm?state=3", "Did you mean 'states'"),
        ("worlds.py:forgetful", "returned None"),
        ("worlds.py:needy", "missing a required argument: 'size'"),
        ("worlds.py:number", "Name a function"),
    ],
)
def test_mistakes(name, message, file):
    with pytest.raises(UsageError, match=message):
        load(name)


def test_an_environment_is_not_a_name():
    with pytest.raises(UsageError, match="Pass a function that takes `seed`"):
        environments.load(load("probe:value"))


@pytest.mark.parametrize("name", ["atari:Pong", "minatar:breakout", "control:cartpole/swingup"])
def test_a_missing_extra_gives_its_command(name, monkeypatch):
    extra = name.partition(":")[0]
    for module in [EXTRAS[extra], "dm_control.suite"]:
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UsageError, match=rf'pip install "\.\[{extra}\]"'):
        environments.load(name)


@pytest.mark.parametrize("where", ["worlds.py", "worlds"])
def test_factories_in_files_and_modules(where, file):
    assert trace(load(f"{where}:gym", 4)) == trace(load("gym:CartPole-v1", 4))
    assert trace(load(f"{where}:dm?states=5", 4)) == trace(load("probe:value?states=5", 4))


@pytest.mark.parametrize(
    "factory",
    [
        lambda s: environments.load("gym:CartPole-v1", s),
        lambda *, seed: environments.load("gym:CartPole-v1", seed),
        lambda: gymnasium.make("CartPole-v1"),
        functools.partial(environments.load, "gym:CartPole-v1"),
        CartPoleEnv,
    ],
)
def test_callables_get_the_seed_as_they_ask_for_it(factory):
    environment = environments.load(factory, 4)
    assert isinstance(environment, dm_env.Environment)
    assert trace(environment) == trace(load("gym:CartPole-v1", 4))


def test_whole_numbers_from_zero_are_discrete_actions():
    def factory(seed):
        environment = load("probe:maze", seed)
        environment.action_spec = lambda: specs.BoundedArray((), np.int64, 0, 3)
        return environment

    spec = environments.load(factory).action_spec()
    assert (type(spec), spec.num_values, spec.dtype) == (specs.DiscreteArray, 4, np.int64)


def test_a_callable_is_called_as_it_is():
    made, lock = [], threading.Lock()

    def factory(seed):
        with lock:
            made.append(load("probe:value", seed))
        return made[-1]

    assert environments.load(factory) is made[0]


@pytest.mark.parametrize("name", ["probe:pixels", "gym:CartPole-v1"])
def test_an_environment_can_be_pickled_in_mid_run(name):
    environment = load(name)
    trace(environment, 5)
    assert trace(pickle.loads(pickle.dumps(environment))) == trace(environment)


def test_a_source_travels_with_its_file_and_notices_edits(file):
    source = pickle.loads(pickle.dumps(EnvironmentSource.of("worlds.py:dm?states=3")))
    before = source.digest()
    assert (source.name, EnvironmentSource.of("worlds.py:dm").digest()) == (
        "worlds.py:dm?states=3",
        before,
    )
    file.write_text(FACTORIES.replace("probe:value", "probe:nothing"))
    assert source(0).action_spec().num_values == 3
    assert EnvironmentSource.of("worlds.py:dm").digest() != before
    assert EnvironmentSource.of("gym:CartPole-v1").digest() is None


def run(script):
    variables = {k: v for k, v in os.environ.items() if k not in ("DISPLAY", "MUJOCO_GL")}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, env=variables)
    return done.returncode, done.stdout + done.stderr


def test_importing_loads_no_simulator():
    heavy = {"gymnasium", "tensorflow", "bsuite", *EXTRAS.values()}
    script = (
        f"import sys, berus.wrappers, berus.environments; assert not {heavy} & set(sys.modules)"
    )
    assert run(script) == (0, b"")


@pytest.mark.long
@pytest.mark.parametrize("name", ["atari:Pong", "minatar:breakout", "control:cartpole/swingup"])
def test_extras_are_silent_without_a_display(name):
    needs(EXTRAS[name.partition(":")[0]])
    script = (
        f"import berus; e = berus.environments.load({name!r}); e.reset();"
        "assert e.step(e.action_spec().generate_value()).mid(); e.close()"
    )
    assert run(script) == (0, b"")
