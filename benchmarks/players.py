"""One side of a race in speed.py. It runs in berus's environment or in the peers'.

    python benchmarks/players.py SIDE AGENT TASK SEED [CONFIG_AS_JSON]

For each number on stdin it learns until it has taken that many steps in all, and then prints the
steps of that turn, its seconds, and the returns of the episodes that ended in it.
"""

import functools
import importlib
import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any

Player = Callable[[int], tuple[int, list[float]]]
"""Takes at least that many steps. Gives the steps that it took, and the returns."""


def by_episodes(play: Callable[[], tuple[int, float]]) -> Player:
    def advance(wanted: int) -> tuple[int, list[float]]:
        steps, returns = 0, []
        while steps < wanted:
            length, total = play()
            steps += length
            returns.append(float(total))
        return steps, returns

    return advance


def in_berus(name: str, task: str, seed: int, config: Any, replay: str) -> tuple[Any, Any]:
    import berus

    environment = berus.environments.load(task, seed=seed)
    spec = berus.make_environment_spec(environment)
    return environment, berus.agents.make_agent(name, spec, config, seed=seed, replay=replay)


def from_berus(name: str, task: str, seed: int, config: Any, replay: str = "embedded") -> Player:
    environment, agent = in_berus(name, task, seed, config, replay)

    def play() -> tuple[int, float]:
        timestep, length, total = environment.reset(), 0, 0.0
        agent.observe_first(timestep)
        while not timestep.last():
            action = agent.select_action(timestep.observation)
            timestep = environment.step(action)
            agent.observe(action, timestep)
            agent.update()
            length, total = length + 1, total + timestep.reward
        return length, total

    return by_episodes(play)


def from_berus_updates(name: str, task: str, seed: int, config: Any) -> Player:
    """Its steps are updates on the same batches, and its returns are losses."""
    import berus

    environment, agent = in_berus(name, task, seed, config, "embedded")
    berus.EnvironmentLoop(environment, agent, logger=berus.loggers.NoOpLogger()).run(num_steps=500)
    leaves = agent._buffer.sample().data
    return by_episodes(lambda: (agent._buffer.fused, agent._learner.learn(leaves).metrics["loss"]))


def from_berus_dense(name: str, task: str, seed: int, config: Any) -> Player:
    from berus.replay import sparse

    sparse.LEAST_SIZE = sys.maxsize
    return from_berus(name, task, seed, config)


def from_bsuite(make_agent: Callable[..., Any], name: str, task: str, seed: int) -> Player:
    import bsuite

    environment = bsuite.load(task.removeprefix("bsuite:").partition("/")[0], {"seed": seed})
    agent = make_agent(name, environment.observation_spec(), environment.action_spec(), seed)

    def play() -> tuple[int, float]:
        timestep, length, total = environment.reset(), 0, 0.0
        while not timestep.last():
            action = agent.select_action(timestep)
            following = environment.step(action)
            agent.update(timestep, action, following)
            timestep, length, total = following, length + 1, total + following.reward
        return length, total

    return by_episodes(play)


def tensorflow_agent(name: str, observations: Any, actions: Any, seed: int) -> Any:
    import numpy as np
    import tensorflow as tf

    baseline = importlib.import_module(f"bsuite.baselines.tf.{name}")
    agent = baseline.default_agent(observations, actions)
    np.random.seed(seed)
    tf.random.set_seed(seed)  # The agent has set its own, but has not yet drawn its weights.
    return agent


def jax_agent(name: str, observations: Any, actions: Any, seed: int) -> Any:
    """bsuite's JAX agents have wider networks by default. These have those of its TF agents."""
    import haiku as hk
    import jax
    import numpy as np
    import optax

    np.random.seed(seed)
    module = importlib.import_module(f"bsuite.baselines.jax.{name}.agent")
    common = {"obs_spec": observations, "action_spec": actions, "discount": 0.99}

    def values(inputs: Any) -> Any:
        return hk.nets.MLP([50, 50, actions.num_values])(hk.Flatten()(inputs))

    def recurrent(inputs: Any, state: Any) -> Any:
        embedding = hk.nets.MLP([64, 64], activate_final=True)(hk.Flatten()(inputs))
        memory, state = hk.LSTM(64)(embedding, state)
        features = jax.numpy.concatenate([embedding, memory], -1)
        return (hk.Linear(actions.num_values)(features), hk.Linear(1)(features)[..., 0]), state

    if name == "actor_critic_rnn":
        zeros = jax.numpy.zeros((1, 64))
        return module.ActorCriticRNN(
            **common,
            network=recurrent,
            initial_rnn_state=hk.LSTMState(zeros, zeros),
            optimizer=optax.adam(3e-3),
            rng=hk.PRNGSequence(seed),
            sequence_length=32,
            td_lambda=0.9,
        )
    common |= {"replay_capacity": 10_000, "sgd_period": 1, "target_update_period": 4}
    common |= {"optimizer": optax.adam(1e-3)}
    if name == "dqn":
        own = {"batch_size": 32, "min_replay_size": 100, "epsilon": 0.05}
        return module.DQN(**common, **own, network=values, rng=hk.PRNGSequence(seed))
    return module.BootstrappedDqn(
        **common,
        network=lambda inputs: values(inputs) + 3 * jax.lax.stop_gradient(values(inputs)),
        num_ensemble=20,
        batch_size=128,
        min_replay_size=128,
        mask_prob=0.5,
        noise_scale=0.0,
        seed=seed,
    )


def from_stable_baselines(package: str, name: str, task: str, seed: int, config: Any) -> Player:
    algorithm = getattr(importlib.import_module(package), name.upper())
    model = algorithm("MlpPolicy", task.removeprefix("gym:"), device="cpu", seed=seed, **config)
    returns = model.get_env().envs[0].get_episode_rewards()

    def advance(wanted: int) -> tuple[int, list[float]]:
        steps, episodes = model.num_timesteps, len(returns)
        model.learn(wanted, reset_num_timesteps=False)
        return model.num_timesteps - steps, returns[episodes:]

    return advance


def from_rltools(name: str, task: str, seed: int, config: Any) -> Player:
    """It compiles itself for each config, and takes actions from -1 to 1."""
    import gymnasium
    import rltools

    made = []

    def environment() -> Any:
        rescaled = gymnasium.wrappers.RescaleAction(
            gymnasium.make(task.removeprefix("gym:")), -1, 1
        )
        made.append(gymnasium.wrappers.RecordEpisodeStatistics(rescaled, buffer_length=10**6))
        made[-1].reset(seed=seed)
        return made[-1]

    module = getattr(rltools, name.upper())(environment, enable_evaluation=False, **config)
    state, stride = module.State(seed), config.get("ON_POLICY_RUNNER_STEPS_PER_ENV", 1)

    def advance(wanted: int) -> tuple[int, list[float]]:
        calls = -(-wanted // stride)
        for _ in range(calls):
            state.step()
        queues = [own.return_queue for own in made]
        return calls * stride, [
            float(queue.popleft()) for queue in queues for _ in range(len(queue))
        ]

    return advance


SIDES: dict[str, Callable[..., Player]] = {
    "berus": from_berus,
    "berus-2-cores": from_berus,
    "newest": from_berus,
    "berus-updates": from_berus_updates,
    "newest-updates": from_berus_updates,
    "berus-reverb": lambda *arguments: from_berus(*arguments, replay="reverb"),
    "berus-dense": from_berus_dense,
    "tf": lambda name, task, seed, _: from_bsuite(tensorflow_agent, name, task, seed),
    "jax": lambda name, task, seed, _: from_bsuite(jax_agent, name, task, seed),
    "sb3": functools.partial(from_stable_baselines, "stable_baselines3"),
    "sbx": functools.partial(from_stable_baselines, "sbx"),
    "rltools": from_rltools,
}


def main(side: str, name: str, task: str, seed: str, config: str = "{}") -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # RLtools prints from C++.
    advance, taken = SIDES[side](name, task, int(seed), json.loads(config)), 0
    for line in sys.stdin:
        start = time.perf_counter()
        steps, returns = advance(max(int(line) - taken, 1))
        taken += steps
        print(json.dumps([steps, time.perf_counter() - start, returns]), file=answers, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
