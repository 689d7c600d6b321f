"""The adders that the docs show, taken from their pages, feed an agent as they are written."""

import re
from pathlib import Path

import numpy as np
import pytest
import sonnet as snt
import tensorflow as tf

import berus
from berus import agents
from berus.specs import Array

DOCS = Path(__file__).parents[2] / "docs"


def adder_from(page, name):
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    [code] = [block for block in blocks if f"class {name}(" in block]
    names = {"berus": berus, "adders": berus.adders}
    exec(code, names)
    return names[name]


class Counter(berus.testing.FakeEnvironment):
    """Observations are doubles that count the steps, which an agent stores as float32."""

    def __init__(self):
        spec = berus.specs.EnvironmentSpec(
            Array((), np.float64),
            berus.specs.DiscreteArray(2),
            Array((), np.float64),
            berus.specs.BoundedArray((), np.float64, 0, 1),
        )
        super().__init__(spec, episode_length=6)


def definition(experience, field):
    """Logs how much the stacked observations of its items rise from the first to the last."""

    class Rise(agents.AgentDefinition):
        Config = agents.ReplayConfig

        def __init__(self, spec, config):
            super().__init__(spec, config)
            self.estimate = tf.Variable(0.0)

        def act(self, observation, situation):
            return agents.Decision(tf.zeros_like(observation, tf.int32))

        def experience(self):
            return experience(self.spec, self.config)

        def objectives(self):
            return [agents.Objective("loss", self.loss, [self.estimate], snt.optimizers.SGD(0.5))]

        def loss(self, batch, seed):
            stack = field(batch)
            error = stack[:, -1] - stack[:, 0] - self.estimate
            return agents.Loss(tf.square(error), priorities=tf.fill(error.shape, 7.0))

    return Rise


def frames(spec):
    stack = Array((4,), spec.observations.dtype)
    return {"frames": stack, "action": spec.actions, "won": Array((), bool)}


def triples(spec):
    return {"observations": Array((3,), spec.observations.dtype), "action": spec.actions}


CASES = {
    "FramesAdder": ("adders.md", frames, "frames", 3),
    "Triples": ("porting.md", triples, "observations", 2),
}
SMALL = {"batch_size": 2, "min_replay_size": 2, "fused_updates": 1}


def learned_rise(kind, play, config, **options):
    spec = berus.make_environment_spec(Counter())
    with agents.make_agent(kind, spec, config, **options) as agent:
        play(agent, Counter(), 3)
        return agent.definition.estimate.numpy(), agent._buffer


@pytest.mark.parametrize("priority_exponent", [0, 1])
@pytest.mark.parametrize("name", CASES)
def test_in_replayed(name, priority_exponent, backend, play):
    page, signature, field, rise = CASES[name]
    adder = adder_from(page, name)
    kind = definition(
        lambda spec, config: agents.Replayed(adder, signature(spec), config), lambda x: x[field]
    )
    config = {**SMALL, "priority_exponent": priority_exponent}
    learned, buffer = learned_rise(kind, play, config, replay=backend)
    assert learned == rise
    if backend == "embedded":
        # The adder knows nothing of priorities, yet its later items get the highest so far.
        priorities = set(buffer.replay.sample(200).info.priority)
        assert priorities - {1} == ({7} if priority_exponent else set())


def test_a_new_item_gets_the_agents_priority(play):
    page, signature, field, _ = CASES["FramesAdder"]
    adder = adder_from(page, "FramesAdder")
    kind = definition(
        lambda spec, config: agents.Replayed(
            adder, signature(spec), config, priorities=lambda batch: 10 + batch[field][:, 0]
        ),
        lambda x: x[field],
    )
    config = {**SMALL, "priority_exponent": 1, "min_replay_size": 9, "updates_per_step": 1e-6}
    info, items = learned_rise(kind, play, config)[1].replay.sample(20)
    assert info.priority.tolist() == (10 + items[field][:, 0]).tolist()


def test_in_queued(play):
    adder = adder_from("porting.md", "Triples")
    kind = definition(
        lambda spec, _: agents.Queued(adder, triples(spec), batch_size=2, capacity=4),
        lambda x: x["observations"],
    )
    assert learned_rise(kind, play, SMALL)[0] == 2


def test_in_a_side_table(play):
    adder = adder_from("adders.md", "FramesAdder")

    def rollouts(spec, _):
        table = agents.SideTable(adder, frames(spec), batch_size=2, capacity=4)
        return agents.Rollouts(spec, agents.RolloutConfig(rollout_length=6), tables={"own": table})

    kind = definition(rollouts, lambda rollout: rollout.replayed["own"]["frames"])
    assert learned_rise(kind, play, SMALL)[0] == 3
