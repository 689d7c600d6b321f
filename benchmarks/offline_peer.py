"""d3rlpy's side of offline.py. It runs in an environment of its own, with `d3rlpy==2.8.1`.

    python benchmarks/offline_peer.py AGENT GYM_ID ROWS UPDATES SEED EPISODES RESULT

Its networks and batches are berus's, and observations are standardised. The rest is its defaults.
It has no IQL for discrete actions, so its CQL stands in there.
"""

import json
import sys
import time
from pathlib import Path

import d3rlpy
import gymnasium
import numpy as np
from d3rlpy import algos, preprocessing


def read(file: str) -> d3rlpy.dataset.MDPDataset:
    """d3rlpy keeps no final observation, so those rows are left out."""
    observations, actions, rewards, discounts, final = np.load(file).values()
    ends = np.isin(np.arange(len(rewards)), final - 1)
    columns = observations, actions, rewards, ends & (discounts == 0), ends & (discounts != 0)
    return d3rlpy.dataset.MDPDataset(*(np.delete(column, final, axis=0) for column in columns))


def make(agent: str, discrete: bool) -> algos.QLearningAlgoBase:
    encoder = d3rlpy.models.VectorEncoderFactory([64, 64])
    options = {"batch_size": 256, "observation_scaler": preprocessing.StandardObservationScaler()}
    if discrete:
        kind = algos.DiscreteBCConfig if agent == "bc" else algos.DiscreteCQLConfig
        return kind(encoder_factory=encoder, **options).create()
    options["action_scaler"] = preprocessing.MinMaxActionScaler()
    if agent == "bc":
        return algos.BCConfig(encoder_factory=encoder, **options).create()
    encoders = {f"{part}_encoder_factory": encoder for part in ("actor", "critic", "value")}
    return algos.IQLConfig(**encoders, **options).create()


def main(agent: str, gym_id: str, file: str, updates: int, seed: int, episodes: int) -> list[float]:
    """The mean return, and the updates a second."""
    environment, data = gymnasium.make(gym_id), read(file)
    d3rlpy.seed(seed)
    learner = make(agent, isinstance(environment.action_space, gymnasium.spaces.Discrete))
    quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    learner.fit(data, 1, 1, **quiet)  # This fits the scalers, which is not timed.
    start = time.perf_counter()
    learner.fit(data, updates, updates, **quiet)
    speed = updates / (time.perf_counter() - start)
    environment.reset(seed=0)
    return [
        d3rlpy.metrics.evaluate_qlearning_with_environment(learner, environment, episodes),
        speed,
    ]


if __name__ == "__main__":
    *arguments, result = sys.argv[1:]
    Path(result).write_text(json.dumps(main(*arguments[:3], *map(int, arguments[3:]))))
