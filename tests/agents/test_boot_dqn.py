import numpy as np
import pytest
import tensorflow as tf

import berus
from berus.agents import make_agent
from berus.types import Transition

SMALL = {"heads": 10, "hidden_sizes": [24], "batch_size": 32, "min_replay_size": 32}


@pytest.mark.long
def test_it_solves_deep_sea_and_dqn_does_not(trained):
    def late_finds(name, config):
        return np.mean(
            np.array(trained(name, "bsuite:deep_sea/0", 8_000, config).returns[-200:]) > 0.5
        )

    assert late_finds("boot_dqn", SMALL) > 0.3
    assert late_finds("dqn", {}) < 0.1


def test_priors_never_change_and_an_episode_keeps_its_head(play, corridor):
    environment = corridor()
    agent = make_agent("boot_dqn", berus.make_environment_spec(environment), SMALL)
    before, heads = agent.definition.get_weights(), []
    observe = agent.observe

    def watched(action, timestep):
        heads.append(agent._policy._state[0].item())
        observe(action, timestep)

    agent.observe = watched
    play(agent, environment, 30)
    after = agent.definition.get_weights()
    np.testing.assert_equal(after["prior"], before["prior"])
    assert (after["network"][0] != before["network"][0]).any()
    assert heads[0::3] == heads[1::3] == heads[2::3]
    assert len(set(heads)) > 5


def test_a_masked_head_gets_no_gradient(corridor, gradients):
    spec = berus.make_environment_spec(corridor())
    boot = make_agent("boot_dqn", spec, {"heads": 3}).definition
    zeros, one = tf.zeros([1, 3]), tf.ones(1)
    extras = {"mask": tf.constant([[True, False, True]]), "noise": zeros, "prior": zeros}
    batch = Transition(tf.ones([1, 5]), tf.constant([0]), one, one, tf.ones([1, 5]), extras)
    found = gradients(lambda: boot.loss(batch, None).value, boot.network.trainable_variables)
    assert [[gradient[head].any() for head in range(3)] for gradient in found] == 6 * [
        [True, False, True]
    ]
