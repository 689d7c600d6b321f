import signal
import time

import dm_env
import gymnasium
import numpy as np
import pytest
from dm_env import specs
from gymnasium import spaces

from berus import environments
from berus.cli import main
from berus.environments.conformance import sample


class Good(dm_env.Environment):
    """Episodes of three steps."""

    def __init__(self, seed):
        self.random, self.t = np.random.default_rng(seed), 3

    def observation_spec(self):
        return {"arm": specs.BoundedArray((2,), np.float32, 0, 1), "id": specs.DiscreteArray(4)}

    def action_spec(self):
        return specs.BoundedArray((2,), np.float32, -1, 1)

    def observe(self):
        return {"arm": self.random.random(2, np.float32), "id": np.int32(self.t)}

    def reset(self):
        self.t = 0
        return dm_env.restart(self.observe())

    def step(self, action):
        if self.t == 3:
            return self.reset()
        self.t += 1
        return (dm_env.termination if self.t == 3 else dm_env.transition)(1.0, self.observe())


def broken(**methods):
    return type("Broken", (Good,), methods)


def observing(**fields):
    return broken(observe=lambda self: {**Good.observe(self), **fields})


def stepping(**fields):
    def step(self, action):
        timestep = Good.step(self, action)
        return timestep._replace(**fields) if timestep.mid() else timestep

    return broken(step=step)


def check(factory, **options):
    return environments.check(factory, **{"steps": 30, **options})


def test_a_good_environment():
    result = check(Good)
    assert (result.faults, result.warnings) == ([], [])
    assert (result.steps, result.terminated, result.truncated) == (30, 10, 0)


@pytest.mark.parametrize(
    ("factory", "expected"),
    [
        (
            observing(arm=np.zeros((1, 2), "f")),
            "observation['arm'] has shape (1, 2); its spec says",
        ),
        (observing(arm=np.zeros(2)), "observation['arm'] has dtype float64; its spec says float32"),
        (observing(arm=np.array([0, 1.5], "f")), "observation['arm'] holds 1.5 at [1], outside"),
        (observing(arm=np.array([np.nan, 0], "f")), "observation['arm'] holds nan at [0]"),
        (observing(arm=None), "observation['arm'] is None"),
        (observing(arm=[[1], [2, 3]]), "observation['arm'] is a sequence of 2"),
        (
            observing(id=np.int32(4)),
            "observation['id'] is 4, outside its spec's [0, 3]",
        ),
        (observing(leg=0), "observation is a dict with keys 'arm', 'id', 'leg'; expected"),
        (stepping(reward=None), "reward is None"),
        (stepping(reward=1), "reward has dtype int64"),
        (stepping(reward=np.inf), "reward is inf"),
        (stepping(discount=1.5), "discount is 1.5, outside its spec's [0.0, 1.0]"),
        (stepping(step_type=1), "step_type is 1; expected a dm_env.StepType"),
        (stepping(step_type="mid"), "step_type is 'mid'"),
        (stepping(step_type=dm_env.StepType.FIRST), "step_type is FIRST in the middle"),
        (broken(reset=lambda s: Good.reset(s)._replace(reward=0.0)), "reward is 0.0; a FIRST"),
        (broken(reset=lambda s: (1, {})), "reset() returned (1, {}); expected a dm_env.TimeStep"),
        (broken(step=lambda s, a: 1 / 0), f"step() raised ZeroDivisionError at {__file__}, line"),
        (broken(close=lambda s: 1 / 0), "close() raised ZeroDivisionError"),
        (broken(__init__=lambda s, seed: 1 / 0), "Broken raised ZeroDivisionError"),
        (broken(action_spec=lambda s: [2]), "action_spec()[0] is 2; expected a dm_env.specs"),
        (broken(reward_spec=lambda s: 1 / 0), "reward_spec() raised"),
    ],
)
def test_each_fault_is_reported_alone(factory, expected):
    (fault,) = check(factory).faults
    assert str(fault).startswith(expected)


def test_every_field_is_reported_once_with_its_first_place_and_count():
    def observe(self):
        wrong = {"arm": np.zeros(3, "f"), "id": 1.0}
        return wrong if self.t == 2 else Good.observe(self)

    assert list(map(str, check(broken(observe=observe)).faults)) == [
        "observation['arm'] has shape (3,); its spec says (2,). "
        "(episode 1, step 2; 10 times in all)",
        "observation['id'] has dtype float64; its spec says int32. Cast it, or change the spec. "
        "(episode 1, step 2; 10 times in all)",
    ]


def test_a_step_outside_an_episode_must_start_one():
    def step(self, action):
        self.t = min(self.t, 2)
        return Good.step(self, action)

    assert [fault.when for fault in check(broken(step=step)).faults] == [
        "step() after the last timestep of episode 1",
        "step() before any reset()",
    ]


def test_an_environment_that_is_always_over_does_not_hold_up_the_check():
    def over(self, *action):
        return dm_env.termination(0.0, self.observe())

    assert check(broken(reset=over, step=over)).faults


def test_warnings():
    def observe(self):
        arm = vars(self).setdefault("arm", np.zeros(2, "f"))
        arm[:] = np.random.default_rng().random(2)
        return {"arm": arm, "id": np.int32(0)}

    def step(self, action):
        action *= 0
        return Good.step(self, action)

    result = check(broken(observe=observe, step=step))
    assert result.faults == []
    assert [(warning.field, warning.text.split()[1]) for warning in result.warnings] == [
        ("action", "changed"),
        ("observation['arm']", "overwritten"),
        ("observation['arm']", "between"),
    ]


def test_an_endless_episode_is_left_when_the_steps_or_the_seconds_are_spent():
    def step(self, action):
        return self.reset() if self.t else dm_env.transition(0.0, self.observe())

    result = check(broken(step=step))
    assert result.faults == []
    assert str(*result.warnings).startswith("episodes did not end in 30 random steps")
    assert check(broken(step=step), steps=10**12, seconds=1).steps > 0


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs alarm signals")
def test_a_call_that_never_returns_is_stopped():
    handler = signal.getsignal(signal.SIGALRM)
    (fault,) = check(broken(step=lambda self, action: time.sleep(1000)), seconds=1).faults
    assert str(fault).startswith(f"step() was stopped after 1 s at {__file__}, line")
    assert signal.getsignal(signal.SIGALRM) is handler


@pytest.mark.parametrize(
    ("fields", "faults"),
    [
        ({}, []),
        ({"a": np.zeros(2)}, ["observation['a'] has dtype float64"]),
        ({"n": 9}, ["observation['n'] is 9, but its values go from 5 to 6"]),
        (
            {"a": np.zeros(3, "f"), "b": [1]},
            ["observation['a'] has shape (3,)", "observation['b'] has shape (1,)"],
        ),
    ],
)
def test_a_gymnasium_environment_is_held_to_its_spaces(fields, faults):
    class World(gymnasium.Env):
        action_space = spaces.Discrete(2)
        observation_space = spaces.Dict(
            a=spaces.Box(0, 1, (2,)), b=spaces.MultiBinary(2), n=spaces.Discrete(2, start=5)
        )

        def reset(self, *, seed=None, options=None):
            return {"a": np.zeros(2, "f"), "b": [0, 1], "n": 6, **fields}, {}

        def step(self, action):
            return self.reset()[0], 1, True, False, {}

    found = [str(fault) for fault in check(World).faults]
    assert [text[: len(start)] for text, start in zip(found, faults, strict=True)] == faults


@pytest.mark.parametrize(
    "spec",
    [
        specs.BoundedArray((4,), np.float32, [-np.inf, 5, -np.inf, 2], [np.inf, np.inf, -9, 2]),
        specs.BoundedArray((), np.float16, -1, 1),
        specs.BoundedArray((2,), np.uint8, 254, 255),
        specs.BoundedArray((2,), bool, False, True),
        specs.Array((2,), np.float32),
        specs.DiscreteArray(3),
    ],
)
def test_random_actions_vary_and_fit(spec):
    random = np.random.default_rng(0)
    actions = np.array([spec.validate(sample(spec, random)) for _ in range(50)])
    assert np.isfinite(actions).all()
    assert len(np.unique(actions, axis=0)) > 1


def test_the_command(tmp_path, capsys):
    assert main(["check", "probe:value", "--steps", "5"]) == 0
    assert capsys.readouterr().out == (
        "observation  float32 (2,) in [0.0, 1.0]\n"
        "action       int32, one of 2\n"
        "reward       float64 ()\n"
        "discount     float64 () in [0.0, 1.0]\n\n"
        "observation  read as numbers: flattened\n\n"
        "probe:value: no faults in 5 steps. Episodes: 5 terminated, 0 truncated.\n"
    )
    file = tmp_path / "crashing.py"
    file.write_text("def make(seed):\n    print('noise')\n    raise OSError('\\x1b[2J [red]')\n")
    assert main(["check", f"{file}:make"]) == 1
    printed = capsys.readouterr()
    assert f"raised OSError at {file}, line 3: \\x1b[2J [red]" in printed.out
    assert printed.err == "noise\n"
    assert main(["check", "probe:valeu"]) == main(["check", "probe:value", "--steps", "0"]) == 2
