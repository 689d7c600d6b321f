"""Actor workers and a learner worker, joined by plain calls and a real server of each back end."""

import contextlib
import copy
import socket
import threading
from concurrent.futures import Future

import numpy as np
import pytest
import tree

import berus
from berus.agents.runtime.distributed import ActorWorker, AgentSpec, LearnerClient, LearnerWorker
from berus.agents.runtime.registry import load_definition
from berus.environments.source import EnvironmentSource
from berus.loggers import NoOpLogger
from berus.replay import Table, connect, make_replay
from berus.replay.served.client import ServedReplay
from berus.replay.served.server import TableServer

TASK = "probe:memory?delay=1"
SMALL = {"batch_size": 4, "fused_updates": 2, "min_replay_size": 10, "hidden_sizes": [8]}


def answered(value):
    future = Future()
    future.set_result(value)
    return future


class Run:
    def __init__(self, stack, backend, name, config, task, actors, envs):
        self._stack, self._backend, self._task, self._connect = stack, backend, task, None
        spec = berus.make_environment_spec(berus.environments.load(task))
        self._spec = AgentSpec(load_definition(name), spec, config, envs, actors)
        self.learner = LearnerWorker(self._spec, 0, self._start_server)

    def actor(self, seed=1, *, ask=None, send=None, rank=0):
        learner = self.learner
        client = LearnerClient(
            self._connect,
            ask or (lambda _: answered(learner.weights)),
            send or learner.apply_gradients,
        )
        actor = ActorWorker(self._spec, seed, client, refresh_steps=5, rank=rank)
        loop = berus.EnvironmentLoop(
            berus.environments.load(self._task, seed), actor, logger=NoOpLogger()
        )
        return actor, loop

    def counts(self):
        return self.replay.limiter()

    def _start_server(self, tables):
        def call(name, *arguments):
            return answered(getattr(self.replay, name)(*arguments)).result

        if self._backend == "reverb":
            pytest.importorskip("reverb")
            self.replay = self._stack.enter_context(make_replay(tables, "reverb"))
            self._connect = lambda _: connect(self.replay.server_address, timeout=120)
        else:
            self.replay = TableServer(tables)
            self._connect = lambda tables: ServedReplay(tables, call, 120)
        return self._connect


@pytest.fixture
def backend():
    return "embedded"


BOTH = pytest.mark.parametrize("backend", ["embedded", "reverb"])


@pytest.fixture
def run(backend):
    with contextlib.ExitStack() as stack:
        yield lambda name, task=TASK, actors=1, envs=1, **config: Run(
            stack, backend, name, config, task, actors, envs
        )


def values(worker):
    return np.concatenate([value.ravel() for value in worker._model.publish()])


@pytest.mark.long
@BOTH
def test_an_actor_that_outruns_the_learner_is_held_back(run):
    run = run("dqn", **SMALL, updates_per_step=0.5)
    actor, loop = run.actor()
    thread = threading.Thread(target=lambda: (loop.run(num_steps=1000), actor.flush()), daemon=True)
    thread.start()
    thread.join(2)
    assert actor.steps == run.counts().inserts == 10 + 64
    while thread.is_alive():
        run.learner.try_to_learn()
    while run.learner.try_to_learn():
        pass
    assert run.counts().inserts == 1000
    assert run.learner.metrics["updates"] == pytest.approx(0.5 * (1000 - 10 + 64), abs=2)


@BOTH
def test_an_actor_goes_on_until_its_weights_arrive(run):
    run, asked = run("dqn", **SMALL), []

    def ask(known):
        asked.append(Future() if known else answered(run.learner.weights))
        return asked[-1]

    actor, loop = run.actor(ask=ask)
    first = values(run.learner)
    loop.run(num_steps=30)
    actor.flush()
    assert run.learner.try_to_learn()
    loop.run(num_steps=10)
    assert len(asked) == 2
    np.testing.assert_array_equal(values(actor), first)
    asked[-1].set_result(run.learner.weights)
    actor.update()
    assert (values(actor) != first).any()
    np.testing.assert_array_equal(values(actor), values(run.learner))


@pytest.mark.long
@BOTH
def test_samples_for_an_update_of_its_own_count_in_the_ratio(run):
    run = run("bayesian_dqn", **SMALL, posterior_batch_size=400, posterior_period=100)
    actor, loop = run.actor()
    loop.run(num_steps=100)
    actor.flush()
    while run.learner.try_to_learn():
        pass
    assert run.counts().ratio == 4 + 400 / 100
    assert run.counts().samples > 4 * run.learner.metrics["updates"] >= 400


@pytest.mark.long
@BOTH
def test_an_actor_computes_priorities_with_the_learners_weights(run):
    sizes = {"burn_in": 0, "sequence_length": 4, "sequence_period": 4, "lstm_size": 4}
    run = run("r2d2", actors=3, **SMALL | sizes | {"min_replay_size": 4})
    actor, loop = run.actor(rank=1)
    loop.run(num_steps=40)
    actor.flush()
    info, batch = run.learner._replay.sample(8)
    batch = berus.types.MaskedStep(*batch)
    expected = run.learner.definition.objectives()[0].loss(batch, None).priorities
    np.testing.assert_allclose(info.priority, expected, rtol=1e-4)


@pytest.mark.parametrize(("rank", "place"), [(0, 0), (1, 0.5), (2, 1)])
def test_an_actors_place_follows_from_its_rank(rank, place):
    contexts = []

    class Recording(berus.agents.Random):
        def make_policy(self, context):
            contexts.append(context)
            return super().make_policy(context)

    spec = AgentSpec(
        Recording, berus.make_environment_spec(berus.environments.load(TASK)), {}, 1, 3
    )
    client = LearnerClient(None, lambda _: answered(None), None)
    ActorWorker(spec, 0, client, refresh_steps=5, rank=rank)
    assert [context.place.tolist() for context in contexts] == [[place]]


@pytest.mark.long
@BOTH
def test_a_restored_learner_publishes_its_weights_and_keeps_its_server(run):
    first, second = run("dqn", **SMALL), run("dqn", **SMALL)
    actor, loop = first.actor()
    loop.run(num_steps=30)
    actor.flush()
    assert first.learner.try_to_learn()
    server = second.replay
    second.learner.restore(first.learner.save())
    assert second.replay is server
    np.testing.assert_array_equal(values(second.actor()[0]), values(first.learner))


@pytest.mark.long
def test_a3c_workers_do_not_wait_for_each_other_and_share_the_optimiser(run):
    run = run("a3c", hidden_sizes=[8], rollout_length=2)
    learner, sent, arrived, released = run.learner, [], threading.Event(), threading.Event()

    def held_up(gradients):
        sent.append(gradients)
        arrived.set()
        released.wait(120)
        return learner.apply_gradients(gradients)

    (slow, slow_loop), (_, quick_loop) = run.actor(1, send=held_up), run.actor(2)
    first = values(learner)
    thread = threading.Thread(target=slow_loop.run_episode, daemon=True)
    thread.start()
    assert arrived.wait(120)
    quick_loop.run(num_episodes=5)
    assert learner.metrics["updates"] == 5
    np.testing.assert_array_equal(values(slow), first)

    [objective] = learner._learner.objectives
    before = [variable.numpy() for variable in objective.variables]
    squares = [variable.numpy() for variable in objective.optimizer.ms]
    assert any(square.any() for square in squares)
    released.set()
    thread.join()
    for old, square, stale, new in zip(
        before, squares, sent[0].values, objective.variables, strict=True
    ):
        step = 1e-3 * stale / np.sqrt(0.99 * square + 0.01 * stale**2 + 1e-5)
        np.testing.assert_allclose(new.numpy(), old - step, atol=1e-6)
    np.testing.assert_array_equal(values(slow), values(learner))


def test_a_replay_agent_may_act_on_a_variable_for_each_environment():
    class Biased(berus.agents.DQN):
        def expect_environments(self, count):
            self.bias = berus.networks.PerEnvironment(count)

        def exploration_rate(self, situation):
            return self.bias.value[0]

    spec = AgentSpec(Biased, berus.make_environment_spec(berus.environments.load(TASK)), {}, 1, 2)
    learner = LearnerWorker(spec, 0, lambda _: make_replay)
    client = LearnerClient(make_replay, lambda _: answered(learner.weights), None)
    actor = ActorWorker(spec, 1, client, refresh_steps=5, rank=1)
    np.testing.assert_array_equal(values(actor), values(learner))


def test_an_agent_without_a_learner_is_refused_with_the_way_out(run):
    with pytest.raises(berus.UsageError, match=r"no learner.*--envs"):
        run("ucb")


class Recorded:
    """Passes an actor's calls on, and notes them under the index that a single agent would have."""

    def __init__(self, actor, first_index, calls):
        self._actor, self._first, self._calls = actor, first_index, calls

    def observe_first_in(self, index, *rest):
        self._calls.append(("observe_first", self._first + index, *rest))
        self._actor.observe_first_in(index, *rest)

    def observe_in(self, index, *rest):
        self._actor.observe_in(index, *rest)
        extras = self._actor._policy.extras(index)
        self._calls.append(("observe", self._first + index, *rest, copy.deepcopy(extras)))

    def __getattr__(self, name):
        return getattr(self._actor, name)


@pytest.mark.parametrize(
    "name",
    ["ppo", *(pytest.param(x, marks=pytest.mark.long) for x in ("unreal", "rnd", "nstep_q"))],
)
def test_rollouts_from_actors_teach_what_their_steps_would_in_one_process(run, name):
    task = "gym:CartPole-v1?max_episode_steps=5"
    run = run(name, task, actors=3, envs=2, rollout_length=8)
    spec, config = run._spec.environment_spec, run._spec.config
    single, calls = berus.agents.make_agent(name, spec, config, num_environments=6), []
    actors = [run.actor(seed, rank=seed)[0] for seed in range(3)]
    loops = [
        berus.loops.VectorLoop(
            berus.environments.VectorEnvironment(EnvironmentSource.of(task), 2, seed=rank),
            Recorded(actor, 2 * rank, calls),
            logger=NoOpLogger(),
        )
        for rank, actor in enumerate(actors)
    ]
    first = values(run.learner)
    for ranks in (0, 1, 2), (0, 2), (0, 1, 2):
        for rank in ranks:
            actors[rank].take_weights(run.learner.weights)
            while not actors[rank].has_rollout():
                loops[rank].run(num_steps=1)
        run.learner.learn_from_rollouts({rank: actors[rank].take_rollout() for rank in ranks})
        while calls:
            method, *arguments = calls.pop(0)
            getattr(single._buffer, method)(*arguments)
        single.update()
    assert (values(run.learner) != first).any()
    expected = tree.flatten(single.definition.get_weights())
    for got, wanted in zip(tree.flatten(run.learner.save()["networks"]), expected, strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-6)
    assert ("replay" in run.learner.save()) == (name == "unreal")


def test_sequences_travel_compressed():
    pytest.importorskip("reverb")
    frame, sent = np.tile(np.arange(84, dtype=np.uint8), (84, 1)), []
    table = Table(max_size=100, samples_per_insert=1, error_buffer=100)

    def forward(source, target, log):
        with contextlib.suppress(OSError):
            while data := source.recv(2**16):
                log.append(len(data))
                target.sendall(data)

    def relay(listener, port):
        near, far = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
        threading.Thread(target=forward, args=(far, near, []), daemon=True).start()
        forward(near, far, sent)

    with make_replay(table, "reverb") as server, socket.create_server(("127.0.0.1", 0)) as listener:
        port = int(server.server_address.rpartition(":")[2])
        threading.Thread(target=relay, args=(listener, port), daemon=True).start()
        with connect(f"127.0.0.1:{listener.getsockname()[1]}") as client:
            adder = berus.adders.SequenceAdder(client, 20, 10)
            first, steps = berus.testing.make_trajectory([frame + n for n in range(100)])
            adder.add_first(first)
            for action, timestep in steps:
                adder.add(action, timestep)
        assert server.size() == 9
    assert 0 < sum(sent) < 0.2 * 100 * frame.nbytes


def test_the_learner_gets_the_scale_that_only_gradient_senders_have_seen(run):
    started = run("a3c", "probe:pixels?size=8", hidden_sizes=[8])
    started.actor()[1].run(num_episodes=2)
    [largest] = filter(berus.networks.SeenScale.owns, started.learner.definition.network.variables)
    assert largest.numpy()[0].tolist() == [255] * 3
