import numpy as np
from dm_env import specs

from berus import readings, wrappers


def test_scalars_get_an_axis_and_keep_their_bounds_and_readings(script):
    spec = {
        "gear": specs.DiscreteArray(3, name="gear"),
        "level": readings.read_as(specs.BoundedArray((), np.int32, 1, 4), "one_hot"),
        "speed": specs.Array((), np.float32),
        "view": specs.Array((2,), float),
    }
    observation = {"gear": 2, "level": np.array(4, np.int32), "speed": 0.5, "view": np.ones(2)}
    inner = script(observations=[observation] * 4, observation=spec)
    environment = wrappers.ExpandScalarObservationShapesWrapper(inner)
    expanded = environment.observation_spec()
    assert expanded == {
        "gear": specs.BoundedArray((1,), np.int32, 0, 2),
        "level": specs.BoundedArray((1,), np.int32, 1, 4),
        "speed": specs.Array((1,), np.float32),
        "view": specs.Array((2,), float),
    }
    assert [name for name in spec if readings.reading_of(expanded[name]).one_hot] == [
        "gear",
        "level",
    ]
    seen = environment.reset().observation
    values = {name: expanded[name].validate(seen[name]).tolist() for name in spec}
    assert values == {"gear": [2], "level": [4], "speed": [0.5], "view": [1, 1]}
