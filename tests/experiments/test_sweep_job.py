import io

import numpy as np
import pandas as pd
import pytest
from bsuite.baselines import experiment
from bsuite.baselines.random import agent as bsuite_random
from bsuite.logging import csv_logging

import berus
from berus.environments.bsuite import load_bsuite, stream_seed
from berus.experiments.agents import AgentSource
from berus.experiments.sweep_job import Job
from berus.scorecard.catalogue import EXPERIMENTS


def run(agent, bsuite_id, episodes, options=None, **settings):
    source = AgentSource.of(agent)
    settings = {"seed": 3, "options": options or {}, "episodes": episodes, **settings}
    return Job(bsuite_id=bsuite_id, agent=source, **settings)(lambda fraction: None)


class Constant(berus.Actor):
    def __init__(self, spec, seed, action):
        self._action = action

    def select_action(self, observation):
        return self._action

    def observe_first(self, timestep):
        pass

    def observe(self, action, next_timestep):
        pass

    def update(self, wait=False):
        pass


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_the_file_is_the_one_that_bsuites_logger_writes(name, mnist_dir, tmp_path):
    bsuite_id = f"{name}/0"
    episodes = {"bandit_noise": 10_000, "deep_sea": 3_000}.get(name, 3 if "car" in name else 13)
    environment = load_bsuite(bsuite_id, 3, mnist_dir=mnist_dir)
    agent = bsuite_random.Random(environment.action_spec(), stream_seed(3, bsuite_id, "agent"))
    logged = csv_logging.wrap_environment(environment, bsuite_id, str(tmp_path))
    experiment.run(agent, logged, episodes)

    ours = run(bsuite_random.default_agent, bsuite_id, episodes, mnist_dir=mnist_dir)
    assert ours.csv.decode() == (tmp_path / f"bsuite_id_-_{name}-0.csv").read_text()


@pytest.mark.parametrize("action", [-1, 11, 1.5, float("nan"), None, np.array([1, 2])])
def test_an_invalid_action_is_refused(action):
    with pytest.raises(ValueError, match=r"Invalid action .* from 0 to 10"):
        run(Constant, "bandit/0", 1, {"action": action})


@pytest.mark.parametrize("action", [2, np.uint8(2), np.array(2, np.int32)])
def test_any_kind_of_integer_is_an_action(action):
    outcome = run(Constant, "cartpole/0", 2, {"action": action})
    assert outcome.csv == run(Constant, "cartpole/0", 2, {"action": 2}).csv


def test_stopping_a_solved_deep_sea_keeps_the_rows_that_score_it():
    right = load_bsuite("deep_sea/0")._action_mapping

    class Diver(Constant):
        """Goes wrong for 15 episodes, and right from then on."""

        episode = 0

        def observe_first(self, timestep):
            self.episode += 1

        def select_action(self, observation):
            return int(right[observation == 1][0]) ^ (self.episode <= 15)

    whole = run(Diver, "deep_sea/0", 100, {"action": 0})
    stopped = run(Diver, "deep_sea/0", 100, {"action": 0}, stop_when_solved=True)
    assert (whole.episodes, stopped.episodes) == (100, 17)  # 15 / 17 is below 0.9.
    assert whole.csv.startswith(stopped.csv)
    assert pd.read_csv(io.BytesIO(stopped.csv)).total_bad_episodes.iloc[-1] == 15


def test_a_factory_without_a_seed_gets_seeded_global_generators():
    class Global(Constant):
        def select_action(self, observation):
            return np.random.randint(11)

    def factory(spec):
        return Global(spec, 0, 0)

    assert run(factory, "bandit/0", 20).csv == run(factory, "bandit/0", 20).csv
    assert run(factory, "bandit/0", 20).csv != run(factory, "bandit/0", 20, seed=4).csv


@pytest.mark.parametrize(
    ("factory", "takes_seed"),
    [
        (lambda spec, seed: 0, True),
        (lambda spec, s: 0, True),
        (lambda spec, size=1, *, seed: 0, True),
        (lambda spec, size=1: 0, False),
        (lambda obs_spec, action_spec: 0, False),
        (lambda obs_spec, action_spec, size=1, seed=0: 0, True),
    ],
)
def test_signatures(factory, takes_seed):
    assert AgentSource.of(factory).takes_seed() == takes_seed


@pytest.mark.parametrize(
    ("options", "message"),
    [({"acton": 1}, "Did you mean 'action'"), ({}, "missing a required argument: 'action'")],
)
def test_a_factorys_options_are_checked_before_it_runs(options, message):
    with pytest.raises(berus.UsageError, match=message):
        AgentSource.of(Constant).config(options)
