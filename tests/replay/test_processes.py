"""What shows only in a process of its own: imports, logs, signals, a dead server and the exit."""

import os
import signal
import textwrap
import time

import pytest

PRELUDE = """
    import sys, threading, time
    import dm_env
    from berus import adders, replay
    from berus.replay import Table

    def adder_for(client):
        adder = adders.NStepTransitionAdder(client, 1, 1.0)
        adder.add_first(dm_env.restart(0.0))
        return adder

    step = dm_env.transition(0.0, 0.0)
"""
TIMEOUT = 60
"""Far more than any of these needs, and far less than the timeouts that must not be waited for."""


def finish(process):
    # communicate() would skip the lines that an earlier readline() left in its buffer.
    assert process.wait(TIMEOUT) == 0
    assert process.stderr.read() == ""
    return process.stdout.read().splitlines()


def test_a_lone_thread_is_told_at_once_and_needs_no_tensorflow(python, tmp_path):
    script = """
    queue = replay.make_replay(Table.queue(max_size=2), timeout=1000)
    adder = adder_for(queue)
    for call in lambda: queue.sample(1), lambda: [adder.add(0, step) for _ in range(3)]:
        try:
            call()
        except TimeoutError as error:
            print(error)
    queue.save(sys.argv[1])
    replay.make_replay(Table.queue(max_size=2), restore=sys.argv[1]).sample(2)
    print([name for name in ("tensorflow", "reverb") if name in sys.modules])
    """
    assert finish(python(PRELUDE + script, tmp_path / "replay")) == [
        "Table 'priority_table' cannot give a batch of 1: min_size is 1. It holds 0 items, after "
        "0 inserts and 0 samples. Add more first, or check can_sample().",
        "Table 'priority_table' cannot take another item until 1 more have been sampled. It holds "
        "2 items, after 2 inserts and 0 samples. Sample first, or check can_insert().",
        "[]",
    ]


@pytest.mark.long
@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
def test_ctrl_c_interrupts_a_blocked_sample_and_a_blocked_add(python, backend):
    script = """
    import signal
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=time.sleep, args=[1000], daemon=True).start()
    queue = replay.make_replay(Table.queue(max_size=1), sys.argv[1], timeout=1000)
    adder = adder_for(queue)
    adder.add(1, step)
    for call in lambda: queue.sample(2), lambda: adder.add(2, step):
        try:
            print("calling", flush=True)
            call()
        except KeyboardInterrupt:
            print("interrupted", flush=True)
    print(queue.sample(1).data.action)
    adder.add(3, step)
    print(queue.sample(1).data.action)
    """
    process = python(PRELUDE + script, backend)
    for _ in range(2):
        assert process.stdout.readline() == "calling\n"
        time.sleep(0.3)
        process.send_signal(signal.SIGINT)
        assert process.stdout.readline() == "interrupted\n"
    assert finish(process) == ["[1]", "[3]"]


@pytest.mark.long
def test_reverb_prints_nothing_and_leaves_nothing(python, needs_reverb, tmp_path):
    script = """
    with replay.make_replay(Table(), "reverb") as first:
        adder = adder_for(first)
        for _ in range(70):
            adder.add(1, step)
            first.update_priorities(first.sample(2).info.key, [1, 2])
        first.save(sys.argv[1])
    never_closed = replay.make_replay(Table(), "reverb", restore=sys.argv[1])
    print(len(next(iter(never_closed.dataset(3))).data.action), never_closed.size())
    adder = adder_for(never_closed)
    adder.add(1, step)
    adder.add(1, step)
    """
    (temporary := tmp_path / "tmp").mkdir()
    environment = {k: v for k, v in os.environ.items() if not k.startswith("TF_")}
    environment["TMPDIR"] = str(temporary)
    assert finish(python(PRELUDE + script, tmp_path / "replay", env=environment)) == ["3 70"]
    assert list(temporary.iterdir()) == []


@pytest.mark.long
def test_a_process_exits_while_a_dataset_waits_to_prefetch(python, backend):
    script = """
    queue = replay.make_replay(Table.queue(), sys.argv[1], timeout=1000)
    adder_for(queue).add(1, step)
    batches = iter(queue.dataset(1).prefetch(1))
    print(next(batches).data.action.numpy())
    time.sleep(0.2)
    """
    assert finish(python(PRELUDE + script, backend)) == ["[1]"]


@pytest.mark.long
def test_an_iterator_can_be_dropped_while_it_waits_to_prefetch(python, backend):
    script = """
    queue = replay.make_replay(Table.queue(), sys.argv[1], timeout=1000)
    adder = adder_for(queue)
    adder.add(1, step)
    batches = iter(queue.dataset(1).prefetch(1))
    next(batches)
    time.sleep(0.2)
    del batches
    adder.add(2, step)
    print(queue.sample(1).data.action)
    """
    assert finish(python(PRELUDE + script, backend)) == ["[2]"]


@pytest.mark.long
def test_a_process_exits_while_a_dataset_is_prefetching(python, backend):
    script = """
    import atexit

    @atexit.register  # Before berus registers its own, so this runs after it.
    def ask_for_one_more():
        try:
            next(plain)
        except Exception as error:
            print("The process is exiting." in str(error))

    table = replay.make_replay(Table(), sys.argv[1])
    adder_for(table).add(1, step)
    plain, busy = iter(table.dataset(1)), iter(table.dataset(1).prefetch(10**6))
    print(next(busy).data.action.numpy())
    """
    assert finish(python(PRELUDE + script, backend)) == ["[1]", "True"]


@pytest.mark.long
def test_a_dataset_made_in_a_tf_function_does_not_log_the_environment(python, tmp_path):
    script = """
    import tensorflow as tf
    table = replay.make_replay(Table())
    adder_for(table).add(1, step)
    print(tf.function(lambda: next(iter(table.dataset(2))).data.action)().numpy())
    """
    # AutoGraph follows only the code that it can read from a file.
    (file := tmp_path / "learner.py").write_text(textwrap.dedent(PRELUDE + script))
    run_file = "import runpy, sys; runpy.run_path(sys.argv[1])"
    process = python(run_file, file, env={**os.environ, "API_TOKEN": "for nobody to see"})
    printed, logged = process.communicate(timeout=TIMEOUT)
    assert printed == "[1 1]\n"
    assert "for nobody to see" not in logged


@pytest.mark.long
def test_a_dead_server_gives_errors_and_lets_the_process_exit(python, needs_reverb, tmp_path):
    serve = """
    from berus import specs
    spec = specs.EnvironmentSpec(*[specs.Array((), float)] * 4)
    table = Table(signature=adders.NStepTransitionAdder.item_spec(spec))
    served = replay.make_replay(table, "reverb")
    print(served.server_address, flush=True)
    sys.stdin.read()
    """
    use = """
    replay.check_backend("reverb")
    address = input()
    writing, reading, mutating = (replay.connect(address, timeout=1) for _ in range(3))
    adder = adder_for(writing)
    adder.add(1, step)
    key = reading.sample(1).info.key[0]
    print("ready", flush=True)
    input()
    for call in (
        lambda: [adder.add(1, step) for _ in range(34)],
        lambda: reading.sample(1),
        lambda: mutating.mutate_priorities(updates={key: 2}),
        lambda: reading.mutate_priorities(updates={key: 2}),
    ):
        try:
            call()
        except ConnectionError as error:
            print(error)
    """
    server = python(PRELUDE + serve, env={**os.environ, "TMPDIR": str(tmp_path)})
    client = python(PRELUDE + use)
    address = server.stdout.readline().strip()
    print(address, file=client.stdin, flush=True)
    assert client.stdout.readline() == "ready\n"
    server.kill()
    server.wait()
    print(file=client.stdin, flush=True)
    message = f"The Reverb server at {address} has not answered for 1 s. Is it running?"
    assert finish(client) == [message] * 4
