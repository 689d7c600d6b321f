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
from berus.agents import Generalist, GeneralistConfig, make_agent
from berus.agents.exploration import SeededNoise
from berus.agents.generalist.actions import ActionCodec, Draw
from berus.agents.generalist.actor_critic import ActorCritic, Extras
from berus.agents.generalist.optimizer import EigenAdam
from berus.agents.generalist.player import Player, Transitions
from berus.agents.generalist.q_learner import QLearner
from berus.environments.game import Game
from berus.specs import Array, BoundedArray, DiscreteArray
from berus.types import MaskedStep

SCALAR, BOX = Array((), np.float32), BoundedArray([1], np.float32, 0, 4)
SPEC = berus.specs.EnvironmentSpec(Array([1], np.float32), BOX, SCALAR, SCALAR)
NEST = {
    "aim": BoundedArray([2], np.float64, [0, -8], [4, 8]),
    "gear": BoundedArray([2], np.int8, [-1, 5], [1, 6]),
    "lamp": (BoundedArray((), bool, False, True), BoundedArray((), np.float32, 0, 10)),
}
QUICK = {"hidden_sizes": (64, 64), "policy_sizes": (64,), "batch_size": 64, "min_replay_size": 100}
NOISE = SeededNoise(tf.zeros(2, tf.int64))


@pytest.mark.parametrize(
    ("actions", "learner"),
    [
        (DiscreteArray(500), QLearner),
        (BoundedArray((), int, 1, 500), QLearner),
        (BoundedArray([5], int, 0, 1), QLearner),
        (BoundedArray([6], int, 0, 1), ActorCritic),
        ({"key": DiscreteArray(2), "force": BOX}, ActorCritic),
        (Array([3], np.float32), ActorCritic),
    ],
)
def test_the_actions_pick_the_learner(actions, learner):
    assert issubclass(Generalist.for_actions(actions), learner)


def test_it_can_be_constructed_by_hand():
    assert len(Generalist(SPEC, GeneralistConfig()).objectives()) == 2


def test_options_that_are_given_hold_in_both_learners_and_a_subclass_overrides_either():
    class Mine(Generalist):
        def objectives(self):
            return super().objectives()[:1]

    for actions, batch_size in (DiscreteArray(2), 8), (BOX, 128):
        agent = make_agent(Mine, SPEC._replace(actions=actions), {"discount": 0.5})
        config = agent.definition.config
        assert (config.discount, config.batch_size) == (0.5, batch_size)
        assert len(agent._learner.objectives) == 1
    with pytest.raises(berus.UsageError, match="min_replay_size is 500, but it must be at most"):
        make_agent("generalist", SPEC, {"replay_capacity": 100})


def test_a_nest_of_actions_becomes_one_vector_and_comes_back():
    codec = ActionCodec(NEST)
    action = {"aim": [[3.0, -2]], "gear": [[1, 5]], "lamp": ([True], [1.0])}
    action = tree.map_structure_up_to(NEST, lambda x, s: tf.constant(x, s.dtype), action, NEST)
    vector = codec.encode(action)
    assert vector.numpy()[0] == pytest.approx([0.5, -0.25, -0.8, 0, 0, 1, 1, 0, 0, 1])
    for ours, given in zip(*map(tree.flatten, (codec.decode(vector), action)), strict=True):
        np.testing.assert_allclose(ours, np.float64(given), rtol=1e-6)


def test_a_sample_is_what_replay_will_hold_and_a_fixed_entry_has_no_entropy():
    codec = ActionCodec(BoundedArray([3], np.float32, [2, 0, -np.inf], [2, np.inf, np.inf]))
    outputs, draw = NOISE.normal([50, 6]), Draw(NOISE.normal([50, 3]), None)
    vector, entropies = codec.differentiable(outputs, None, draw)
    np.testing.assert_allclose(codec.encode(codec.decode(vector)), vector, atol=1e-5)
    moved = outputs + np.float32([1, 0, 0, 1, 0, 0])
    np.testing.assert_array_equal(codec.differentiable(moved, None, draw)[1], entropies)
    assert codec.free == 2


def test_choices_follow_their_logits_and_the_mask():
    codec, rows = ActionCodec(BoundedArray([2], int, 0, [2, 1])), 4_000
    logits = tf.tile(tf.math.log([[1.0, 100, 3, 1, 4]]), [rows, 1])
    legal = tf.tile([[True, False, True, False, False]], [rows, 1])  # The second has none, so all.
    shares = np.mean(codec.sample(logits, legal, Draw(None, NOISE.uniform([rows, 5]))), axis=0)
    assert shares == pytest.approx([0.25, 0, 0.75, 0.2, 0.8], abs=0.03)
    assert shares[1] == 0
    assert codec.sample(logits, legal, None)[0].numpy().tolist() == [0, 0, 1, 0, 1]
    assert codec.most_entropy(legal[:1]).numpy() == pytest.approx([np.log(4)])


def test_the_gradient_of_a_choice_is_that_of_its_expected_value(gradients):
    codec, logits = ActionCodec({"key": DiscreteArray(2)}), tf.Variable(tf.math.log([[1.0, 3]]))
    draw = Draw(None, tf.constant([[0.9, 0.1]]))
    vector, entropies = codec.differentiable(logits, None, draw)
    assert vector.numpy().tolist() == [[1, 0]]
    assert entropies.numpy()[0] == pytest.approx([0, np.log(4) - 0.75 * np.log(3)])
    [slope] = gradients(
        lambda: codec.differentiable(logits, None, draw)[0] @ [[0.0], [8]], [logits]
    )
    assert slope[0] == pytest.approx([-1.5, 1.5])


def test_transitions_end_with_the_episode_and_bootstrap_only_after_a_time_limit():
    agent = ActorCritic(SPEC, GeneralistConfig(discount=0.5, n_step=3, decorrelate=False))
    step, final = int(RowKind.TRANSITION), int(RowKind.FINAL)
    rows = np.tile(np.float32([1, 2, 3, 4]), [4, 1])
    discount = np.float32([[1, 1, 1, 1], [1, 1, 0, 1], [1, 0, 0, 1], [0, 1, 1, 1]])
    cut = [step, step, final, step]
    batch = MaskedStep(
        observation=(rows + np.float32([[-2], [0], [-2], [0]]))[
            ..., None
        ],  # The first are -1 or 1.
        action=np.full([4, 4, 1], 3, np.float32),
        reward=8 * rows,
        discount=discount,
        start_of_episode=None,
        extras=Extras(
            rows[..., None] * np.ones(agent.reservoir.size, "f"), rows[..., None], rows, rows
        ),
        mask=np.int8([[step] * 4, cut, cut, [final, step, step, step]]),
    )
    batch = tree.map_structure(tf.constant, batch._replace(start_of_episode=()))
    agent.features = lambda network, inputs, memory, change: (inputs.vector, memory, change)
    steps = agent.transitions(batch, learn=True)[0]
    assert steps.mask.numpy().tolist() == [True, True, True, False]
    assert steps.reward.numpy()[:3].tolist() == [8 + 8 + 6, 8 + 8, 8 + 8]
    assert steps.discount.numpy()[:3].tolist() == [0.125, 0.25, 0]
    observation, memory, change = (x.numpy() for x in steps.next_features)
    assert observation[:3, 0] == pytest.approx([2, 3, 1])
    assert (set(memory[0]), change[0]) == ({4}, 4)
    # At a final observation: the last observation, action and reward, and then what was stored.
    assert memory[1, :4] == pytest.approx([np.tanh(0.6), 0.5, np.tanh(16 / 32), 2])
    assert change[1] == pytest.approx(np.tanh(0.9) - np.tanh(0.6))


def test_past_rewards_and_sums_are_read_only_after_enough_episodes():
    agent = ActorCritic(SPEC, GeneralistConfig(memory_size=6, long_memory_episodes=10))
    network = SimpleNamespace(encoder=lambda inputs, memory, change: memory.numpy()[0])
    agent.memory_scale, ones = tf.identity, tf.ones([1, agent.reservoir.size])
    agent.episodes.assign(9)
    assert np.flatnonzero(agent.features(network, None, ones, ones[:, :1])).tolist() == [0, 1, 3, 4]
    agent.episodes.assign(10)
    assert agent.features(network, None, ones, ones[:, :1]).all()


def test_a_players_losses(gradients):
    player = Player(ActionCodec(BOX), 1, [4], [4], entropies=(-0.5, 0.2))
    head, targets = player.critic.head, []
    head.adapt(tf.constant([8.0, 12.0]), tf.constant([True, True]))  # It now predicts 10.
    head.adapt = lambda returns, mask: targets.append(returns) or head.normalize(returns)
    x, mask = tf.ones([3, 1]), tf.constant([True, True, False])
    steps = Transitions(x, None, x, tf.ones(3), tf.constant([0.5, 0, 1]), x, None, mask)
    assert player.td_error(steps, 100.0, NOISE).numpy() == pytest.approx([-2, -4.5, 0], rel=0.01)
    player.td_error(steps, 4.0, NOISE)
    assert np.array(targets).tolist() == [[6, 1, 11], [3, 1, 5]]

    def loss():
        return player.policy_loss(steps, SeededNoise(tf.ones(2, tf.int64)))

    [slopes] = gradients(lambda: loss()[0], [player.log_temperatures])
    assert slopes == pytest.approx([np.mean(loss()[1][:, 0]) + 0.5, 0])


def test_the_noise_is_standard_normal_and_correlated_unless_that_is_off():
    for pink, correlation in (True, (0.7 + 0.95) / 3), (False, 0):
        agent, rows = ActorCritic(SPEC, GeneralistConfig(pink_noise=pink)), 20_000
        state = {"normal": NOISE.normal([rows, 3, 1]), "uniform": tf.zeros([rows, 1])}
        state |= {"stickiness": 0.0, "explores": True, "size": 0.0}
        first, second = (agent.next_draw(state, NOISE).normal.numpy() for _ in range(2))
        assert (second.var(), np.mean(first * second)) == pytest.approx((1, correlation), abs=0.04)
        assert (agent.next_draw(state | {"stickiness": 1.0}, NOISE).normal.numpy() == second).all()


def test_an_endless_episode_gets_new_sizes_of_noise():
    policy, step = make_agent("generalist", SPEC)._policy, dm_env.transition(0.0, np.float32([0]))
    policy.reset(0)
    sizes = set()
    for _ in range(4_000):
        policy.observe(0, None, step)
        sizes.add(policy.get_state(0)["size"].item())
    assert len(sizes) == 3
    assert policy.get_state(0)["episodes"] == 2


class Nested(Game):
    """It has an image and a mask, and refuses an action that breaks the spec or the mask."""

    _step_limit = 5

    def observation_spec(self):
        return {"camera": Array([8, 8, 3], np.uint8), "legal_actions": Array([7], bool)}

    def action_spec(self):
        return NEST

    def _start(self):
        self._gear = 0

    def _act(self, action):
        tree.map_structure(lambda spec, x: spec.validate(np.array(x, spec.dtype)), NEST, action)
        assert action["gear"][0] != self._gear
        self._gear = action["gear"][0]
        return action["aim"][0], False

    def _observe(self):
        camera = np.full([8, 8, 3], 100 + 50 * int(self._gear), np.uint8)
        return {"camera": camera, "legal_actions": np.arange(7) != self._gear + 1}


@pytest.mark.long
def test_on_a_nest_it_keeps_to_the_mask_resumes_exactly_and_saves_its_policy(play, tmp_path):
    spec, config = berus.make_environment_spec(Nested()), QUICK | {"batch_size": 8}
    agent = make_agent("generalist", spec, config)
    assert agent._policy.on_numpy
    play(agent, Nested(), 200)
    agent.save_checkpoint(tmp_path / "checkpoint")
    agent.save_policy(tmp_path / "policy.npz")
    [evaluated] = play(agent.evaluation_actor(), Nested(), 1)
    assert evaluated > 17.5
    assert play(berus.agents.load_policy(tmp_path / "policy.npz"), Nested(), 1) == [evaluated]
    restored = make_agent("generalist", spec, config, seed=1, restore=tmp_path / "checkpoint")
    assert play(restored, Nested(), 10) == play(agent, Nested(), 10)


@pytest.mark.long
def test_units_change_no_action(play):
    class Rescaled(wrappers.EnvironmentWrapper):
        def __init__(self, unit):
            super().__init__(berus.environments.load("probe:continuous", 0))
            self.unit = np.float32(unit)

        def observation_spec(self):
            return Array([1], np.float32)

        def action_spec(self):
            return BoundedArray([1], np.float32, -self.unit, self.unit)

        def reset(self):
            return dm_env.restart(self._environment.reset().observation * self.unit)

        def step(self, action):
            end = self._environment.step(action / self.unit)
            return dm_env.termination(end.reward / self.unit, end.observation * self.unit)

    def rewards(unit):
        agent = make_agent("generalist", berus.make_environment_spec(Rescaled(unit)), QUICK)
        training = np.multiply(play(agent, Rescaled(unit), 1_000), unit).tolist()
        return training, unit * np.mean(play(agent.evaluation_actor(), Rescaled(unit), 100))

    small = rewards(2.0**-10)  # Powers of two round alike.
    assert small == rewards(2.0**10)
    assert small[1] > 0.8


@pytest.mark.long
@pytest.mark.parametrize("task", ["mixed", "dials?dials=3,positions=5"])
def test_it_learns_mixed_and_many_discrete_actions(final_return, task):
    assert final_return("generalist", f"probe:{task}", 4_000, QUICK) > 0.9


class Recall(Game):
    """A number is shown, and then hidden for two steps. The last action should be that number."""

    def __init__(self, seed):
        self._random = np.random.default_rng(seed)

    def observation_spec(self):
        return Array([2], np.float32)

    def action_spec(self):
        return BoundedArray((), np.float32, -1, 1)

    def _start(self):
        self._cue = self._random.uniform(-0.8, 0.8)

    def _act(self, action):
        return (1 - abs(action - self._cue) / 0.4) * (self._steps == 2), self._steps == 2

    def _observe(self):
        return np.float32([self._cue * (self._steps == 0), self._steps])


@pytest.mark.long
def test_it_needs_its_memory_to_repeat_a_number(final_return):
    assert final_return("generalist", Recall, 6_000, QUICK) > 0.7
    assert final_return("generalist", Recall, 6_000, QUICK | {"memory_size": 0}) < 0.2


def test_eigen_adam_is_adam_until_it_rotates_and_then_fits_correlated_inputs():
    rng = np.random.default_rng(0)
    x = tf.constant(rng.normal(size=(64, 8)) * 0.03 + rng.normal(size=(64, 1)), tf.float32)
    y = x @ rng.normal(size=(8, 1)).astype(np.float32)

    def fit(make, rotates_at=None):
        weights = tf.Variable(tf.zeros([8, 1]))
        optimizer = make(weights)
        for step in range(150):
            if step == rotates_at:
                optimizer.observe([(weights, x)])
                optimizer.rotate()
            errors = x @ weights - y
            optimizer.apply([tf.transpose(x) @ errors], [weights])
        return float(tf.reduce_mean(errors**2))

    adam = fit(lambda _: snt.optimizers.Adam(0.05))
    assert fit(lambda w: EigenAdam(0.05, [w], [w])) == pytest.approx(adam, rel=1e-2)
    assert fit(lambda w: EigenAdam(0.05, [w], [w]), rotates_at=0) < adam / 100
