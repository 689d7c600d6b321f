"""Steps a second of berus's agents beside their peers, with the same settings, on one core.

    make bench [ARGS="dqn-catch sac --seeds 0"]

Each side learns in a process of its own. They take short turns, so that a slow spell of the machine
falls on all. The first turn, in which learning starts and code is compiled, is not timed. A ratio
is the median over all turns and seeds. A return is the mean over the last third of the turns, so
every side has had the same number of steps. "newest" is berus on the peers' TensorFlow, and only
"berus-2-cores" has a second core. It exits 1 if a target is missed.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

from berus.machine import single_thread_environment
from berus.toml_file import read_toml

TURNS = 9
CORES = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []


class Race(NamedTuple):
    agent: str
    task: str
    first_turn: int
    turn: int
    """Steps."""
    targets: dict[tuple[str, str], float]
    """For two sides, the least ratio of their rates."""
    configs: dict[str, dict[str, Any]] = {}  # noqa: RUF012
    """What gives a side the other's settings."""
    most_seeds: int | None = None

    @property
    def sides(self) -> list[str]:
        return sorted({side for pair in self.targets for side in pair})


class Turn(NamedTuple):
    steps: int
    seconds: float
    returns: list[float]

    @property
    def rate(self) -> float:
        return self.steps / self.seconds


def against(**targets: float) -> dict[tuple[str, str], float]:
    return {("berus", peer): target for peer, target in targets.items()}


def both_against(**targets: float) -> dict[tuple[str, str], float]:
    return {(own, peer): x for own in ("berus", "newest") for peer, x in targets.items()}


def on_two_cores(agent: str, task: str, first_turn: int, config: dict[str, Any]) -> Race:
    sides = "berus-2-cores", "berus"
    return Race(agent, task, first_turn, 1, {sides: 1.1}, dict.fromkeys(sides, config), 1)


PPO_AS_THEIRS = {
    "rollout_length": 2048,
    "learn_at_episode_end": False,
    "epochs": 10,
    "minibatches": 32,
    "hidden_sizes": [64, 64],
    "normalize_observations": False,
    "normalize_rewards": False,
}
SAC_AS_OURS = {
    "policy_kwargs": {"net_arch": [64, 64]},
    "batch_size": 128,
    "learning_rate": 1e-3,
    "learning_starts": 1000,
    "tau": 0.01,
    "ent_coef": "auto_0.2",
}
SAC_PEERS = {
    "sb3": SAC_AS_OURS,
    "sbx": SAC_AS_OURS | {"train_freq": 32, "gradient_steps": 32},
    "rltools": {
        **{"ACTOR_BATCH_SIZE": 128, "CRITIC_BATCH_SIZE": 128, "N_WARMUP_STEPS": 1000},
        **{"CRITIC_POLYAK": 0.99, "ALPHA": 0.2},
    },
}
PPO_ON_PENDULUM = {
    "berus": PPO_AS_THEIRS | {"discount": 0.9, "learning_rate": 1e-3},
    "sbx": {"policy_kwargs": {"net_arch": [64, 64]}, "gamma": 0.9, "learning_rate": 1e-3},
    "rltools": {
        **{"N_ENVIRONMENTS": 1, "ON_POLICY_RUNNER_STEPS_PER_ENV": 2048, "EPISODE_STEP_LIMIT": 200},
        **{"ACTOR_ACTIVATION_FUNCTION": "TANH", "CRITIC_ACTIVATION_FUNCTION": "TANH"},
        **{"GAMMA": 0.9, "INITIAL_ACTION_STD": 1.0, "ACTION_ENTROPY_COEFFICIENT": 0.0},
    },
}
"""RLtools has no discrete actions."""
CATCH, PENDULUM = "bsuite:catch/0", "gym:Pendulum-v1"
ON_CATCH = both_against(tf=30, jax=4) | {("berus-reverb", "tf"): 5}
ATARI_RUN = read_toml(Path(__file__).parents[1] / "examples/atari.toml")
ON_ATARI = {k: x for k, x in ATARI_RUN.items() if k not in ("steps", "eval_every", "eval_episodes")}
RACES = {
    "dqn-catch": Race("dqn", CATCH, 288, 576, ON_CATCH),
    "updates": Race("dqn", CATCH, 64, 2048, {("newest-updates", "berus-updates"): 0.95}),
    "dqn-cartpole": Race("dqn", "bsuite:cartpole/0", 288, 768, against(tf=15, jax=4)),
    "dqn-deep_sea": Race("dqn", "bsuite:deep_sea/20", 400, 200, {("berus", "berus-dense"): 4}),
    "actor_critic_rnn": Race("actor_critic_rnn", CATCH, 90, 576, against(tf=10, jax=3)),
    "boot_dqn": Race("boot_dqn", CATCH, 144, 144, against(tf=2.5, jax=2.5)),
    "sac": Race("sac", PENDULUM, 1200, 600, both_against(sb3=2, sbx=2, rltools=1.1), SAC_PEERS),
    "ppo": Race(
        "ppo", "gym:CartPole-v1", 2048, 2048, both_against(sb3=4), {"berus": PPO_AS_THEIRS}
    ),
    "ppo-pendulum": Race(
        "ppo", PENDULUM, 2048, 4096, both_against(sbx=1.1, rltools=1.1), PPO_ON_PENDULUM
    ),
    "cores-control": on_two_cores("generalist", "control:walker/run", 2000, {}),
    "cores-atari": on_two_cores("dqn", "atari:Pong", 1000, ON_ATARI | {"min_replay_size": 200}),
}


def run(race: Race, seed: int, peers: str) -> dict[str, list[Turn]]:
    with contextlib.ExitStack() as stack:
        players = {side: stack.enter_context(start(race, side, seed, peers)) for side in race.sides}
        turns: dict[str, list[Turn]] = {side: [] for side in players}
        for number in range(TURNS + 1):
            for side, player in players.items():
                print(race.first_turn + number * race.turn, file=player.stdin, flush=True)
                if not (answer := player.stdout.readline()):
                    sys.exit(f"The side {side!r} failed.")
                turns[side].append(Turn(*json.loads(answer)))
    return {side: taken[1:] for side, taken in turns.items()}


def start(race: Race, side: str, seed: int, peers: str) -> Any:
    python = sys.executable if side.startswith("berus") else peers
    config = race.configs.get(side.replace("newest", "berus"), {})
    arguments = [side, race.agent, race.task, str(seed), json.dumps(config)]
    # pip puts MKL's libraries, which RLtools loads, beside the environment's Python.
    mkl = {"LD_LIBRARY_PATH": str(Path(peers).parent.parent / "lib")} if side == "rltools" else {}
    cores = 2 if side.endswith("2-cores") else 1
    threads = single_thread_environment() if cores == 1 else {}
    if CORES:
        os.sched_setaffinity(0, CORES[-cores:])  # The player inherits it.
    return subprocess.Popen(
        [python, Path(__file__).with_name("players.py"), *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env={**os.environ, **threads, **mkl, "CUDA_VISIBLE_DEVICES": ""},
    )


def report(name: str, runs: list[dict[str, list[Turn]]]) -> bool:
    race, met = RACES[name], True
    rates = {side: [turn.rate for turns in runs for turn in turns[side]] for side in race.sides}
    print(name)
    for side in race.sides:
        late = [[r for turn in turns[side][-TURNS // 3 :] for r in turn.returns] for turns in runs]
        returns = ", ".join(f"{statistics.mean(each):.3g}" for each in late)
        print(f"  {side:14}{statistics.median(rates[side]):8,.0f} steps/s   returns {returns}")
    for (ours, peer), target in race.targets.items():
        ratio = statistics.median(a / b for a, b in zip(rates[ours], rates[peer], strict=True))
        met &= ratio >= target
        print(f"  {ours} / {peer}: {ratio:.2f}, target {target}" + " MISSED" * (ratio < target))
    sys.stdout.flush()
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("races", nargs="*", default=list(RACES), help=", ".join(RACES))
    parser.add_argument("--peers", default=sys.executable, help="the Python that has the peers")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()
    if unknown := sorted(set(arguments.races) - set(RACES)):
        parser.error(f"No race is named {unknown[0]}. The races are {', '.join(RACES)}.")
    met = []
    for name in arguments.races:
        seeds = arguments.seeds[: RACES[name].most_seeds]
        met.append(report(name, [run(RACES[name], seed, arguments.peers) for seed in seeds]))
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
