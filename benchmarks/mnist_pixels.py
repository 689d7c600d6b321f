"""dqn's score on mnist/0 with bsuite's signed pixels, and with the same bytes read as unsigned.

python benchmarks/mnist_pixels.py [MNIST_DIR]
"""

import sys

import numpy as np

import berus

EPISODES = 10_000


def score(pixels: str, seed: int, folder: str | None) -> float:
    environment = berus.environments.load_bsuite(
        "mnist/0", seed, mnist_dir=folder, mnist_pixels=pixels
    )
    agent = berus.agents.make_agent("dqn", berus.make_environment_spec(environment), seed=seed)
    log = berus.loggers.InMemoryLogger()
    berus.EnvironmentLoop(environment, agent, logger=log).run(num_episodes=EPISODES)
    returns = np.array([row["episode_return"] for row in log.data])
    accuracy, regret = np.mean(returns[-EPISODES // 10 :] > 0), 1 - returns.mean()
    return float(accuracy + max(1 - regret / 1.8, 0)) / 2


if __name__ == "__main__":
    for pixels in "signed", "unsigned":
        scores = [score(pixels, seed, next(iter(sys.argv[1:]), None)) for seed in range(3)]
        print(pixels, *(f"{value:.2f}" for value in scores))
