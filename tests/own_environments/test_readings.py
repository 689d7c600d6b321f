import copy
import functools
import pickle

import gym_worlds
import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gym_worlds import OneStep
from gymnasium import spaces

import berus
from berus import environments, networks, wrappers
from berus.agents import load_policy, make_agent
from berus.cli import main
from berus.errors import Mismatch
from berus.networks.encoder import from_flat
from berus.networks.statistics import acting
from berus.readings import name_of, read_as
from berus.specs import Array

WORLDS = gym_worlds.__file__


@pytest.mark.parametrize(
    ("shape", "dtype", "name"),
    [
        ((84, 84, 4), np.uint8, "HWC"),
        ((4, 84, 84), np.uint8, "CHW"),
        ((12, 84, 84), np.uint8, "CHW"),
        ((128, 16, 16), np.float32, "CHW"),
        ((3, 210, 160), np.uint8, "CHW"),
        ((210, 160, 3), np.uint8, "HWC"),
        ((210, 160, 12), np.uint8, "HWC"),
        ((8, 8, 111), bool, "HWC"),
        ((10, 10, 10), bool, "HWC"),
        ((84, 84), np.uint8, "HW"),
        ((42, 42), np.uint8, "HW"),
        ((84, 84), np.float32, "HW"),
        ((4, 96, 96, 3), np.uint8, "CHWC"),
        ((84, 84, 3, 4), np.uint8, "HWCC"),
        ((4, 3, 64, 64), np.float32, "CCHW"),
        ((7, 7, 3), np.uint8, "scaled"),
        ((7, 7, 3), np.float32, "scaled"),
        ((4, 128), np.uint8, "scaled"),
        ((50, 50), np.float32, "numbers"),
        ((28, 28), np.float32, "numbers"),
        ((17,), np.int64, "scaled"),
        ((17,), np.float32, "numbers"),
    ],
)
def test_the_reading_of_a_shape(shape, dtype, name):
    assert name_of(Array(shape, dtype)) == name


@pytest.mark.parametrize("side", [10, 40])
@pytest.mark.parametrize(
    ("arrange", "channels"),
    [
        (lambda x: x.transpose(0, 3, 1, 2), 12),
        (lambda x: x.reshape(*x.shape[:3], 3, 4), 12),
        (lambda x: x.reshape(*x.shape[:3], 4, 3).transpose(0, 3, 1, 2, 4), 12),
        (lambda x: x[..., 0], 1),
        (lambda x: x.astype(np.float32), 3),
        (lambda x: x.astype(np.int64), 3),
    ],
)
def test_every_layout_gives_the_features_of_channels_last(arrange, channels, side):
    images = np.random.default_rng(0).integers(256, size=(2, side, side, channels), dtype=np.uint8)
    other = arrange(images)
    spec = Array(other.shape[1:], other.dtype)
    usual = networks.ObservationEncoder(Array(images.shape[1:], np.uint8))
    encoder = networks.ObservationEncoder(read_as(spec, "HW") if channels == 1 else spec)
    expected, _ = usual(images), encoder(other)
    networks.copy_weights(usual, encoder)
    assert expected.shape == (2, 8 * 8 * 16 if side == 10 else 64)
    np.testing.assert_allclose(encoder(other), expected, atol=1e-6)


def test_our_stack_of_colour_frames_is_convolved():
    spec = wrappers.FrameStackingWrapper(environments.load("probe:pixels")).observation_spec()
    encoder = networks.build(networks.ObservationEncoder(spec), spec)
    assert (3, 3, 12, 16) in [tuple(variable.shape) for variable in encoder.variables]


@pytest.mark.parametrize(
    ("values", "divisor"),
    [
        ([0, 1, 1, 0], 1),
        ([-1, 0.5, 1, 0], 1),
        ([0, 8, 2, 1], 15),
        ([0, 200, 2, 1], 255),
        ([0, 4000, 2, 1], 4000),
        ([0, 99.5, 2, 1], 1),
        ([-3, 9.5, 2, 1], 1),
    ],
)
def test_the_scale_follows_from_the_values(values, divisor):
    scale, later = networks.SeenScale(), tf.constant([[0.0, 1, 0, 0]])
    np.testing.assert_allclose(
        scale(tf.constant([values], tf.float32)), [np.divide(values, divisor)]
    )
    np.testing.assert_allclose(scale(later), later / divisor)


def test_each_channel_of_an_image_has_its_own_scale():
    pixel = [1, 200, 99.5, -99.5]
    scaled = networks.SeenScale(4)(tf.constant(np.tile(np.float32(pixel), (1, 2, 3, 1))))
    np.testing.assert_allclose(scaled, np.tile([1, 200 / 255, 1, -99.5], (1, 2, 3, 1)), rtol=1e-6)


@pytest.mark.long
def test_ppo_standardises_a_grid_of_floats(train):
    def factory(seed):
        def show(cue):
            return np.full((8, 8, 2), [1000.5 + cue, -500.5], np.float32)

        return OneStep(spaces.Box(-np.inf, np.inf, (8, 8, 2)), show)

    result = train("ppo", factory, steps=3000, config={"learn_at_episode_end": False})
    assert result["evaluation"]["held_out"]["mean_return"] == 1


def test_acting_does_not_change_the_scale():
    scale = networks.SeenScale()
    with acting():
        assert scale(tf.constant([[255, 51]], tf.uint8)).numpy()[0, 1] == pytest.approx(0.2)
    assert scale.largest.numpy().tolist() == [[0], [0], [0]]


@pytest.mark.parametrize(
    ("agent", "shape"),
    [
        ("dqn", (32,)),
        pytest.param("dqn", (7, 7, 3), marks=pytest.mark.long),
        pytest.param("dqn", (3, 8, 8), marks=pytest.mark.long),
        pytest.param("ppo", (7, 7, 3), marks=pytest.mark.long),
    ],
)
def test_type_and_declared_range_change_no_weight(agent, shape, mean_return):
    weights = []
    for dtype, high in ("uint8", 255), ("uint8", 10), ("int64", 10), ("float32", np.inf):
        factory = functools.partial(
            gym_worlds.picture, shape=shape, dtype=dtype, high=high, bright=8
        )
        environment = environments.load(factory)
        config = {"learn_at_episode_end": False} if agent == "ppo" else {}
        trained = make_agent(agent, berus.make_environment_spec(environment), config)
        mean_return(trained, environment, 300)
        assert trained.metrics
        weights.append(np.concatenate([x.ravel() for x in trained.get_variables(["network"])[0]]))
    for other in weights[1:]:
        np.testing.assert_allclose(other, weights[0], atol=1e-5)


def test_ppo_standardises_integers(train):
    config = {"learn_at_episode_end": False}
    result = train("ppo", f"{WORLDS}:far_from_zero?dtype=int64", steps=3000, config=config)
    assert result["evaluation"]["held_out"]["mean_return"] == 1


def test_a_multi_discrete_is_one_hot():
    space = spaces.MultiDiscrete([2, 3], start=[0, -1])
    spec = wrappers.GymWrapper(OneStep(space, None)).observation_spec()
    values, expected = np.array([[1, -1], [0, 1]]), [[0, 1, 1, 0, 0], [1, 0, 0, 0, 1]]
    for own in spec, copy.deepcopy(spec), pickle.loads(pickle.dumps(spec)), spec.replace(name="x"):
        assert networks.ObservationEncoder(own)(values).numpy().tolist() == expected
    flat = networks.flat_floats(tf.constant(values), spec)
    assert (flat.numpy().tolist(), networks.flat_size(spec)) == (expected, 5)
    assert from_flat(flat, spec).numpy().tolist() == values.tolist()


def test_stacked_discrete_frames_stay_one_hot():
    stacked = wrappers.FrameStackingWrapper(environments.load("gym:FrozenLake-v1"), 3)
    assert networks.flat_size(stacked.observation_spec()) == 3 * 16


def test_dqn_learns_the_parity_of_a_multi_discrete(train, tmp_path):
    train("dqn", f"{WORLDS}:parity", steps=2000)
    assert berus.evaluate(tmp_path / "run", episodes=100, last=True)["mean_return"] == 1
    with pytest.raises(Mismatch, match=r"observation\[0\] is 12, but its values go from 0 to 11"):
        load_policy(tmp_path / "run")(np.array([12]))


@pytest.mark.parametrize("value", [-1, 3])
def test_a_discrete_value_outside_its_space_stops_the_run(value, tmp_path, capsys):
    (tmp_path / "outside.py").write_text(
        "from gym_worlds import OneStep, spaces\n"
        "def make(seed):\n"
        "    space = spaces.Dict(room=spaces.Discrete(3))\n"
        f"    return OneStep(space, lambda cue: {{'room': {value} * cue}})\n"
    )
    words = ["train", "dqn", f"{tmp_path}/outside.py:make", "--steps", "50", "--quiet"]
    assert main([*words, "--out", str(tmp_path / "run")]) == 1
    printed = capsys.readouterr().err
    assert f"observation['room'] is {value}, but its values go from 0 to 2" in printed
    assert "Traceback" not in printed


def test_a_value_outside_a_space_with_a_start_is_quoted_as_it_was():
    environment = wrappers.GymWrapper(OneStep(spaces.Discrete(3, start=10), lambda _: 13))
    with pytest.raises(Mismatch, match="observation is 13, but its values go from 10 to 12"):
        environment.reset()


def with_mission(seed):
    space = spaces.Dict(cue=spaces.Discrete(2), mission=spaces.Text(9))
    return OneStep(space, lambda cue: {"cue": cue, "mission": "go"})


def test_text_is_left_out_with_one_note(train, tmp_path):
    with pytest.warns(UserWarning, match=r"observation\['mission'\] is left out") as notes:
        assert train("dqn", with_mission, steps=600, envs=2)["best"]["mean_return"] == 1
    assert len(notes) == 1
    assert load_policy(tmp_path / "run")({"cue": 1, "mission": "go"}) == 1
    result = environments.check(with_mission, steps=5)
    assert not result.faults
    assert result.notes == [
        "Agents take numbers, so the text in observation['mission'] is left out."
    ]


def test_the_text_of_a_dm_env_is_left_out_for_a_network():
    observations = {"x": Array([1], np.float32), "note": {"a": berus.specs.Array((), object)}}
    spec = berus.make_environment_spec(environments.load("probe:value"))
    agent = make_agent("dqn", spec._replace(observations=observations))
    assert agent.select_action({"x": np.zeros(1), "note": {"a": "go"}}) in (0, 1)


def camera(seed):
    space = spaces.Dict({"arm-camera": spaces.Box(0, 255, (9, 9, 12), np.uint8)})
    return OneStep(space, lambda cue: {"arm-camera": np.full((9, 9, 12), 99 * cue, np.uint8)})


def test_check_prints_the_reading_and_takes_another(capsys):
    assert main(["check", f"{__file__}:camera", "--steps", "2"]) == 0
    assert "read as HWC: convolved as 9 x 9 with 12 channels" in capsys.readouterr().out
    assert main(["check", f"{__file__}:camera", "--steps", "2", "--read", "arm-camera=chw"]) == 0
    assert "read as CHW: convolved as 9 x 12 with 9 channels" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("read", "message"),
    [
        ({"arm-camra": "CHW"}, "Did you mean 'arm-camera'"),
        ({"arm-camera": "HW"}, "one letter for each axis"),
        ({"arm-camera": "number"}, "Did you mean 'numbers'"),
        ({"arm-camera": "one_hot"}, "at most 10,000 choices"),
        ("CHW", "must map fields"),
    ],
)
def test_a_wrong_reading_is_refused(read, message, train, tmp_path):
    with pytest.raises(berus.UsageError, match=message):
        train("dqn", camera, steps=1, read=read)
    assert not (tmp_path / "run").exists()


def test_a_chosen_reading_stays_with_the_weights(train, tmp_path):
    def kernels(folder):
        spec = berus.make_environment_spec(environments.load(camera))
        agent = make_agent("dqn", spec, restore=folder / "checkpoint")
        return [x.shape for x in agent.get_variables(["network"])[0] if x.ndim == 4]

    train("dqn", camera, steps=4, read={"arm-camera": "CHW"}, eval_every=0)
    train("dqn", camera, steps=8, eval_every=0)
    train("dqn", camera, steps=4, out=tmp_path / "next", init_from=tmp_path / "run", eval_every=0)
    assert kernels(tmp_path / "run") == kernels(tmp_path / "next") == [(3, 3, 9, 16)]
    with pytest.raises(berus.UsageError, match="readings: was"):
        train("dqn", camera, steps=12, read={"arm-camera": "numbers"})


@pytest.mark.long
@pytest.mark.parametrize("agent", ["dqn", "ppo"])
def test_gymnasiums_frame_stack_is_learned_on_numpy(agent, train, tmp_path):
    def factory(seed):
        pixels = environments.to_gymnasium("probe:pixels?size=10")
        return gymnasium.wrappers.FrameStackObservation(pixels, 2)

    config = {"learn_at_episode_end": False} if agent == "ppo" else {}
    assert train(agent, factory, steps=4000, config=config)["best"]["mean_return"] == 1
    assert load_policy(tmp_path / "run")._policy.on_numpy
