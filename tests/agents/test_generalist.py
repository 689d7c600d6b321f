from types import SimpleNamespace

import dm_env
import numpy as np
import pytest
import sonnet as snt
import tensorflow as tf
import tree

import berus
from berus import wrappers
from berus.adders import RowKind
from berus.agents import GeneralistConfig, make_agent
from berus.agents.generalist.inputs import InputReader
from berus.agents.generalist.layers import GatedLinear
from berus.agents.generalist.memory import Reservoir
from berus.agents.generalist.novelty import EpisodicNovelty
from berus.agents.generalist.policy import ExplorationSchedule
from berus.agents.generalist.q_learner import Extras, QLearner
from berus.specs import Array
from berus.types import MaskedStep

SCALAR = Array((), np.float32)
SPEC = berus.specs.EnvironmentSpec(
    Array([1], np.float32), berus.specs.DiscreteArray(2), SCALAR, SCALAR
)


def two_episodes(agent, last_discount):
    """Two steps, their final observation, and a step of the next episode, as one sequence."""
    step, final = int(RowKind.TRANSITION), int(RowKind.FINAL)
    memory = np.float32([1, 2, 0, 4, 5])[:, None] * np.ones(agent.reservoir.size, np.float32)
    rows = MaskedStep(
        observation=np.float32([[1], [2], [3], [1], [2]]),
        action=np.int32([0, 1, 0, 1, 0]),
        reward=np.float32([1, 2, 0, 100, 7]),
        discount=np.float32([1, last_discount, 0, 1, 1]),
        start_of_episode=np.array([True, False, False, True, False]),
        extras=Extras(memory, np.ones(5, "f"), np.zeros([5, 1], bool), np.zeros(5, "f")),
        mask=np.int8([step, step, final, step, step]),
    )
    return tree.map_structure(lambda x: tf.constant(x[None]), rows)


def predicting(value, reward=4.0, **config):
    """An agent whose heads predict these, and the list that gets the targets of its values."""
    agent, targets = QLearner(SPEC, GeneralistConfig(explorer_share=0, **config)), []
    for head, prediction in (agent.network.values, value), (agent.network.rewards, reward):
        head.adapt(tf.constant([prediction]), tf.constant([True]))
    agent.network.values.adapt = lambda returns, mask: targets.append(returns[mask]) or returns
    return agent, targets


@pytest.mark.parametrize(
    ("value", "last_discount", "reward_model", "expected"),
    [
        (10.0, 0, False, [1 + 0.5 * (5 + 0.5 * 2), 2, 105]),
        (10.0, 1, False, [1 + 0.5 * (5 + 0.5 * 7), 7, 105]),
        # The model predicts 4. It stands in for every reward but a terminal one.
        (10.0, 0, True, [4 + 0.5 * (5 + 0.5 * 2), 2, 4 + 5]),
        # With rewards of at most 100, no value can be above 200.
        (1e6, 0, False, [1 + 0.5 * (100 + 0.5 * 2), 2, 200]),
    ],
)
def test_returns_at_an_episodes_end(value, last_discount, reward_model, expected):
    agent, targets = predicting(value, discount=0.5, trace_decay=0.5, reward_model=reward_model)
    agent.loss(two_episodes(agent, last_discount), None)
    assert targets[0].numpy() == pytest.approx(expected)


@pytest.mark.parametrize(("gap", "penalty"), [(0.25, 0.2), (3.0, 0.4)])
def test_a_worse_action_loses_a_share_of_its_gap_up_to_a_limit(gap, penalty):
    agent, _ = predicting(10.0, reward_model=False)
    agent.network.values.biases.assign([[0, gap / 2, 0]])  # Advantages have a gain of 2.
    agent.network.values.adapt = lambda returns, _: tf.constant([[0.5], [-0.5], [0], [-0.5]]) * gap
    # Those targets are the outputs, so only the penalties of action 1's two steps are left.
    loss = agent.loss(two_episodes(agent, 0), None).value
    assert loss.numpy() == pytest.approx([0.5 * 2 * penalty**2 / 4], rel=1e-4)


@pytest.mark.parametrize(("sign", "explained", "pull"), [(1, 1, 1), (0, 0, 0.1), (-1, -1, 0.1)])
def test_the_reward_model_shapes_the_torso_as_far_as_its_forecasts_came_true(sign, explained, pull):
    agent = QLearner(SPEC, GeneralistConfig(hidden_sizes=(1,)))
    rewards, features = tf.constant([[-1.0], [1.0]]), tf.zeros([3, 1, 1])
    ones, actions = tf.ones([2, 1]), tf.zeros([2, 1], tf.int32)
    steps = SimpleNamespace(reward=rewards, discount=ones, mask=ones > 0, action=actions)
    agent.model_rewards(features, steps, sign * rewards)
    assert agent.explained.mean.numpy() == pytest.approx(explained)
    agent.network.rewards.weights.assign([[1.0, 0, 0]])
    with tf.GradientTape() as tape:
        tape.watch(features)
        _, error = agent.model_rewards(features, steps, sign * rewards)
    assert tape.gradient(error, features).numpy().ravel() == pytest.approx([-pull, -pull, 0])


def test_a_pooled_encoder_gives_the_same_for_a_pattern_anywhere_in_a_small_image():
    images = np.zeros([3, 10, 10, 2], bool)
    images[0, 2, 2:4], images[1, 6, 5:7], images[2, 5:7, 6] = True, True, True
    encoder = berus.networks.ObservationEncoder(Array([10, 10, 2], bool), pooled=True)
    here, there, turned = encoder(images).numpy()
    assert here.shape == (64,)
    assert here == pytest.approx(there)
    assert here != pytest.approx(turned)


def test_the_units_of_an_image_of_signed_floats_do_not_matter():
    image, spec = np.random.default_rng(0).normal(size=[1, 8, 8, 3]), Array([8, 8, 3], np.float32)
    for unit in 1e-3, 1e3:
        encoder = berus.networks.ObservationEncoder(spec, scale_free=True)
        [scaled] = encoder.scaled(np.float32(unit * image))
        assert scaled.numpy() == pytest.approx(image / abs(image).max((1, 2)), abs=1e-6)


def test_what_it_cannot_take_is_refused_by_name():
    with pytest.raises(berus.UsageError, match="hidden_sizes is empty"):
        make_agent("generalist", SPEC, {"hidden_sizes": []})
    with pytest.raises(berus.UsageError, match="empty nest"):
        make_agent("generalist", SPEC._replace(observations={}))


def test_the_memory_takes_actions_of_any_integer_dtype():
    choice = Reservoir(1, 3, 8).choice(tf.zeros([1, 1]), 1.0, tf.constant([2], tf.uint8))
    assert choice.numpy().tolist() == [[0, 0, 0, 1]]


def test_a_final_observation_remembers_the_last_step_but_is_no_later():
    agent, _ = predicting(0.0, memory_size=8)  # Two steps of four numbers, and then the sums.
    memory = agent.read(two_episodes(agent, 1))[1].numpy()
    deviations = 0.2 / np.std([1, 2, 3, 1, 2])
    assert memory[2, :4] == pytest.approx([np.tanh(0.3 * deviations), 0, 1, np.tanh(0.02)])
    assert set(memory[2, 4:]) == {2}
    assert memory[[0, 1, 3, 4], 0].tolist() == [1, 2, 4, 5]


def test_the_reservoir_keeps_the_latest_steps_in_order_and_sums_them_all():
    reservoir = Reservoir(inputs=1, num_actions=1, window=6)
    reservoir.update(tf.constant([-50.0, 10]))
    memory = tf.zeros([1, reservoir.size])
    for seen, reward in (0.1, 0.0), (0.2, 0.0), (0.3, 25.0):
        memory = reservoir(memory, tf.constant([[seen, 1]]), tf.constant([reward]))
    latest, quick, slow = np.split(memory[0], [6, 6 + 27])
    assert latest == pytest.approx([0.3, 1, np.tanh(0.5), 0.2, 1, 0])
    assert quick[:2] == pytest.approx([0.3 + 0.16 + 0.064, 2.44])
    assert slow[1] == pytest.approx(1 + 0.995 + 0.995**2)


@pytest.mark.parametrize("size", [3, 100, 2_000])
def test_inputs_do_not_depend_on_their_units(size):
    rng = np.random.default_rng(0)
    x = rng.integers(4, size=(256, size)).astype(np.float32)

    def read(values):
        reader = InputReader(Array([size], np.float32), decorrelate=True, detail=True)
        reader(tf.constant(values), learn=True)
        reader.refresh()
        return reader(tf.constant(values))

    scales = np.float32(2.0 ** rng.integers(-20, 20, size))
    plain, changed = read(x), read((x + 64) * scales)
    assert plain.detail.shape[1] == {3: 9, 100: 100, 2_000: 0}[size]
    assert np.var(plain.vector) == pytest.approx(1, abs=0.05)
    for ours, theirs in zip(tree.flatten(plain), tree.flatten(changed), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-3)


def test_images_are_kept_for_the_convolutions_and_summarised_by_thumbnails():
    spec = {"camera": Array([3, 48, 36], np.uint8), "speed": Array([2], np.float32)}
    reader = InputReader(spec, decorrelate=True, detail=True)
    camera = np.zeros([2, 3, 48, 36], np.uint8)
    camera[0, 1, :4, 3:6] = 255
    inputs = reader({"camera": tf.constant(camera), "speed": tf.zeros([2, 2])}, learn=True)
    assert (inputs.vector.shape[1], inputs.summary.shape[1]) == (2, 2 + 12 * 12 * 3)
    assert np.flatnonzero(inputs.summary[0]).tolist() == [2 + 3 + 1]
    np.testing.assert_array_equal(*inputs.images, camera)


def test_a_gate_opens_only_for_an_input_that_helps():
    tf.random.set_seed(0)
    layer, optimizer = GatedLinear(2, 1, gain=0.04, penalty=2.0), snt.optimizers.Adam(0.01)

    @tf.function
    def train():
        for _ in tf.range(1_000):
            x, noise = tf.random.normal([64, 2]), tf.random.normal([64, 1])
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.square(layer(x) - 0.3 * x[:, :1] - noise))
            variables = layer.trainable_variables
            optimizer.apply(tape.gradient(loss, variables), variables)
            layer.decay(0.01)

    train()
    useful, useless = layer(tf.eye(2)).numpy().ravel()
    # The decay keeps it below 0.3. With its first gain, it could not get above 0.04 / 2.
    assert 0.15 < useful < 0.3
    assert abs(useless) < 0.01


def test_what_was_seen_in_the_last_64_steps_is_not_new():
    tf.random.set_seed(0)
    novelty, rows = EpisodicNovelty(70), tf.eye(70)
    recent, found = novelty.initial_state(), []
    for index in [*range(65), 1, 0]:
        new, recent = novelty(rows[index : index + 1], recent)
        found.append(float(new[0]))
    assert min(found[:65]) > 0.9
    assert found[65:] == pytest.approx([0, 1], abs=0.1)


@pytest.mark.parametrize(
    ("exploiter", "explorer", "expected"),
    [
        ([(-200, 1)], [(-200, 1)], 0.6),  # Exploring costs nothing.
        ([(0, 0)], [(-0.01, 0.7)], 0.6),  # Costs have taught the exploiter to do nothing.
        ([(-100, 1)], [(-200, 1)] * 5, 0.6 / 16),
        ([(1e-6, 0.1)], [(0, 0.1)] * 5, 0.6 / 16),
        # The explorer's mean is 0 and its variance 4, so a lead of 1 proves little.
        ([(1, 1)], [(-4, 1), (1, 1)], 0.6 / (1 + 6 / 5)),
    ],
)
def test_the_explorers_share(exploiter, explorer, expected):
    schedule = ExplorationSchedule(0.6)
    for explored, episodes in enumerate([exploiter, explorer]):
        for total, rewarded in episodes:
            schedule.record(explored, total, rewarded)
    assert schedule.share() == pytest.approx(expected)


def test_an_endless_episode_changes_players_and_a_held_action_must_be_legal():
    observations = {"legal_actions": Array([3], bool), "x": Array([1], np.float32)}
    spec = SPEC._replace(observations=observations, actions=berus.specs.DiscreteArray(3))
    agent = make_agent("generalist", spec, {"explorer_share": 1, "longest_hold": 10**6})
    assert agent._policy.on_numpy
    observation = {"legal_actions": np.ones(3, bool), "x": np.float32([0])}
    agent.observe_first(dm_env.restart(observation))
    agent._policy.set_state(0, "stickiness", 1)
    for _ in range(2_000):
        action = agent.select_action(observation)
        assert observation["legal_actions"][action]
        observation = {**observation, "legal_actions": np.arange(3) != action}
        agent.observe(action, dm_env.transition(np.float32(0), observation))
    assert agent._policy.save()["counts"].tolist() == [0, 1]
    assert agent._policy.get_state(0)["stickiness"] < 1


@pytest.mark.long
def test_the_size_of_rewards_changes_no_action(play):
    def rewards(scale):
        environment = wrappers.RewardScale(berus.environments.load("bsuite:bandit/0", 0), scale)
        agent = make_agent("generalist", berus.make_environment_spec(environment), {"n_step": 4})
        return np.divide(play(agent, environment, 1_000), scale).tolist()

    small = rewards(2.0**-10)  # Powers of two round alike.
    assert small == rewards(2.0**10)
    assert np.mean(small[-200:]) > 0.8


@pytest.mark.long
def test_it_needs_its_memory_to_name_the_symbol_of_six_steps_ago(final_return):
    assert final_return("generalist", "shifted:lag", 12_000) > 0.9
    assert final_return("generalist", "shifted:lag", 12_000, {"memory_size": 0}) < 0.45


@pytest.mark.long
def test_it_needs_its_explorer_to_open_a_noisy_rotated_lock(final_return):
    assert final_return("generalist", "shifted:rotated_lock", 25_000) > 0.9
    assert final_return("generalist", "shifted:rotated_lock", 25_000, {"explorer_share": 0}) < 0.1
