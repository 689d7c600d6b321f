"""Passes a rollout from an actor's buffer to the learner's, which has all actors' environments."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import dm_env

from berus.agents.experience import RolloutConfig, Rollouts
from berus.agents.runtime.buffers import Buffer
from berus.layout import unpacker

_MID, _LAST = dm_env.StepType.MID, dm_env.StepType.LAST


def for_an_actor(plan: Rollouts, num_actors: int) -> Rollouts:
    """Side tables are the learner's, and one actor's episode must not end the rollout of all."""
    config = RolloutConfig(
        rollout_length=plan.config.rollout_length,
        learn_at_episode_end=plan.config.learn_at_episode_end and num_actors == 1,
    )
    return dataclasses.replace(plan, config=config, tables={})


def observe_rollout(buffer: Buffer, first_index: int, leaves: Sequence[Any]) -> None:
    """Has `buffer` observe the steps in `leaves`, [T, N, ...], as N of its environments."""
    unpack = unpacker(buffer.signature._replace(replayed=()))
    for rows in zip(*leaves, strict=True):
        for index, row in enumerate(zip(*rows, strict=True), first_index):
            step = unpack(row)
            if not step.mask:
                continue
            if step.first:
                buffer.observe_first(index, dm_env.restart(step.observation))
            kind = _LAST if step.last else _MID
            timestep = dm_env.TimeStep(kind, step.reward, step.discount, step.next_observation)
            buffer.observe(index, step.action, timestep, step.extras)
