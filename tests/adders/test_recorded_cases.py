"""The items that Acme's adders wrote for 48 random inputs."""

import json
from pathlib import Path

import dm_env
import numpy as np
import pytest
import tree

from berus import adders, testing

CASES = json.loads((Path(__file__).parents[1] / "data" / "adder-cases.json").read_text())


def floats(value):
    if isinstance(value, dict):
        return {key: floats(part) for key, part in value.items()}
    return np.asarray(value, np.float32)[()]


def episodes_of(case):
    episodes = []
    for episode in case["episodes"]:
        steps = []
        for step in episode["steps"]:
            kind = dm_env.StepType.LAST if step is episode["steps"][-1] else dm_env.StepType.MID
            outcome = [floats(step[name]) for name in ("reward", "discount", "observation")]
            extras = floats(step["extras"]) if "extras" in step else ()
            steps.append((np.int32(step["action"]), dm_env.TimeStep(kind, *outcome), extras))
        episodes.append(adders.Episode(dm_env.restart(floats(episode["first_observation"])), steps))
    return episodes


def specs_of(case):
    return testing.get_specs(episodes_of(case)[0].steps[0])


def make_adder(case, client):
    arguments = dict(case["arguments"])
    if "end_of_episode_behavior" in arguments:
        behavior = adders.EndBehavior[arguments["end_of_episode_behavior"]]
        arguments["end_of_episode_behavior"] = behavior
    if "padding_fn" in arguments:
        arguments["padding_fn"] = np.zeros
    return getattr(adders, case["adder"])(client, **arguments)


def assert_recorded(case, items):
    specs = tree.flatten(getattr(adders, case["adder"]).item_spec(*specs_of(case)))
    expected = [
        [np.asarray(leaf, spec.dtype) for leaf, spec in zip(item, specs, strict=True)]
        for item in case["items"]
    ]
    testing.assert_items_equal([tree.flatten(item) for item in items], expected, tolerance=1e-5)


def test_all_cases_are_here():
    assert len(CASES) == 48


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("case", CASES, ids=range(len(CASES)))
def test_embedded(case, signed):
    signature = getattr(adders, case["adder"]).item_spec(*specs_of(case)) if signed else None
    items = testing.collect_items(
        lambda client: make_adder(case, client), episodes_of(case), signature=signature
    )
    assert_recorded(case, items)


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("case", CASES, ids=range(len(CASES)))
def test_plain_reverb_client_and_the_users_own_table(own_reverb, case, signed):
    name, kind = adders.DEFAULT_PRIORITY_TABLE, getattr(adders, case["adder"])
    signature = kind.signature(*specs_of(case)) if signed else None
    client = own_reverb(lambda reverb: reverb.Table.queue(name, 1000, signature=signature))
    adder = make_adder(case, client)
    for episode in episodes_of(case):
        episode.feed(adder)
    size = client.server_info()[name].current_size
    samples = client.sample(name, size, emit_timesteps=False) if size else []
    assert_recorded(case, [sample.data for sample in samples])
