"""dm_control settles on a kind of OpenGL when it is imported, so each test has its own process."""

import importlib.util
import os
import subprocess
import sys

import pytest

from berus import UsageError, wrappers

START = """
import numpy as np, pytest, berus
from berus.wrappers import MujocoPixelWrapper

def load(seed=0):
    return berus.environments.load("control:cartpole/swingup?time_limit=0.03", seed=seed)

def refused(message, **options):
    with pytest.raises(berus.UsageError, match=message):
        MujocoPixelWrapper(load(), **options)
"""
NO_OPENGL = 77


def run(script, opengl):
    if importlib.util.find_spec("dm_control") is None:
        pytest.skip("dm_control is not installed")
    variables = {**os.environ, "MUJOCO_GL": opengl}
    command = [sys.executable, "-c", START + script]
    done = subprocess.run(command, capture_output=True, text=True, env=variables)
    if done.returncode == NO_OPENGL:
        pytest.skip("EGL is not available")
    assert done.returncode == 0, done.stderr


def test_observations_are_what_the_camera_sees():
    script = f"""
try:
    load().physics.render()
except Exception:
    raise SystemExit({NO_OPENGL})
environment = MujocoPixelWrapper(load(), height=24, width=32, camera_id="lookatcart")
assert environment.observation_spec() == berus.specs.Array((24, 32, 3), np.uint8)
timesteps = [environment.step([1.0]) for _ in range(5)]
assert [timestep.step_type for timestep in timesteps] == [0, 1, 1, 2, 0]
image = timesteps[-1].observation
assert image.flags.c_contiguous and image.std() > 5
np.testing.assert_array_equal(image, environment.physics.render(24, 32, 1))
result = berus.environments.check(lambda seed: MujocoPixelWrapper(load(seed)), steps=4)
assert result.faults == [], result.faults
"""
    run(script, "egl")


def test_what_cannot_be_drawn_is_refused_at_once():
    script = """
refused("Unknown camera 'fixd'. Did you mean 'fixed'", camera_id="fixd")
refused("camera_id is 2, but it must be from -1, the free camera, to 1", camera_id=2)
refused("this model draws at most .480, 640", height=481)
refused("cannot start OpenGL.*MUJOCO_GL=egl")
"""
    run(script, "off")


def test_another_kind_of_environment_is_refused(script):
    with pytest.raises(UsageError, match="this Script has no physics"):
        wrappers.MujocoPixelWrapper(script())
