import functools

import numpy as np
import pytest

import berus


@pytest.fixture
def train(tmp_path):
    return functools.partial(berus.train, out=tmp_path / "run", progress=False)


@pytest.fixture
def mean_return():
    """Of an actor in a loop."""

    def mean_return(actor, environment, episodes=40):
        log = berus.loggers.InMemoryLogger()
        berus.EnvironmentLoop(environment, actor, logger=log).run(num_episodes=episodes)
        return np.mean([row["episode_return"] for row in log.data])

    return mean_return
