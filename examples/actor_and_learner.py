"""A hand-written learner and an actor, joined by an adder and a table, in the style of Acme.

python examples/actor_and_learner.py [embedded|reverb]
"""

import sys

import sonnet as snt
import tensorflow as tf

import berus
from berus import adders, agents, environments, loggers, losses, networks, replay, wrappers

DISCOUNT = 0.99


class QLearner(berus.Learner):
    def __init__(self, network, dataset):
        self._network = network
        self._batches = iter(dataset)
        self._optimizer = snt.optimizers.Adam(3e-3)

    def step(self):
        self._descend(next(self._batches).data)

    def get_variables(self, names):
        return [[variable.numpy() for variable in self._network.variables] for _ in names]

    @tf.function
    def _descend(self, batch):
        with tf.GradientTape() as tape:
            q_tm1, q_t = self._network(batch.observation), self._network(batch.next_observation)
            discount_t = DISCOUNT * batch.discount
            error = losses.q_learning(q_tm1, batch.action, batch.reward, discount_t, q_t)
            loss = tf.reduce_mean(tf.square(error))
        variables = self._network.trainable_variables
        self._optimizer.apply(tape.gradient(loss, variables), variables)


def epsilon_greedy(q, epsilon=0.05):
    batch = tf.shape(q)[:1]
    anything = tf.random.uniform(batch, maxval=q.shape[1], dtype=tf.int64)
    return tf.where(tf.random.uniform(batch) < epsilon, anything, tf.argmax(q, axis=1))


def main(backend="embedded", episodes=600):
    """Returns the mean return of the last 100 episodes."""
    tf.random.set_seed(0)
    environment = wrappers.SinglePrecisionWrapper(environments.load_bsuite("catch/0", seed=0))
    spec = berus.make_environment_spec(environment)
    network = snt.Sequential([snt.Flatten(), snt.nets.MLP([64, spec.actions.num_values])])
    networks.build(network, spec.observations)

    table = replay.Table(max_size=10_000, signature=adders.NStepTransitionAdder.signature(spec))
    with replay.make_replay(table, backend, seed=0) as tables:
        learner = QLearner(network, tables.dataset(batch_size=128))
        actors_network = networks.clone(network)
        actor = agents.FeedForwardActor(
            snt.Sequential([actors_network, epsilon_greedy]),
            adder=adders.NStepTransitionAdder(tables, n_step=1, discount=DISCOUNT),
            variable_client=agents.VariableClient(learner, {"policy": actors_network.variables}),
        )
        agent = agents.Agent(actor, learner, min_observations=100, observations_per_step=2.5)
        log = loggers.InMemoryLogger()
        berus.EnvironmentLoop(environment, agent, logger=log).run(num_episodes=episodes)
    return sum(row["episode_return"] for row in log.data[-100:]) / 100


if __name__ == "__main__":
    print(f"mean return of the last 100 episodes: {main(*sys.argv[1:]):.2f}")
