import random

import numpy as np
import pytest
import tree

import berus
from berus import adders, testing
from berus.loggers import NoOpLogger
from berus.loops import Team


def run(loop, environment, actors, **options):
    return loop(environment, actors, logger=NoOpLogger(), **options).run_episode()


@pytest.mark.parametrize("truncated", [False, True])
def test_each_agent_has_an_episode_from_joining_to_leaving(shifts, diaries, truncated):
    environment = shifts(truncated=truncated)
    actors, end = diaries(environment), float(truncated)
    result = run(berus.ParallelLoop, environment, actors)
    assert [actors[agent].starts for agent in "abc"] == [[10], [20], [31]]
    assert actors["b"].steps == [(2, 1.2, 1, 21, False), (2, 2.2, end, 22, True)]
    assert actors["c"].steps == [
        (2, 2.2, 1, 32, False),
        (1, 3.1, 1, 33, False),
        (2, 4.2, end, 34, True),
    ]
    assert actors["b"].latest.observation.terminal == (not truncated)
    assert actors["b"].latest.observation.legal_actions.tolist() == [True, True, False]
    assert result["episode_return"] == pytest.approx({"a": 10.7, "b": 3.4, "c": 9.5})


def test_timesteps_fit_the_specs(shifts, script, diaries):
    for environment in shifts(), script("abcab", c=2):
        team = Team(berus.make_multi_agent_spec(environment), diaries(environment))
        spec, timestep = berus.make_environment_spec(environment), environment.reset()
        team.observe_first(timestep)
        while not timestep.last():
            action = team.select_action(timestep.observation)
            team.observe(action, timestep := environment.step(action))
            values = timestep.observation, action, timestep.reward, timestep.discount
            tree.map_structure(lambda s, x: s.validate(x), tuple(spec), values)
        assert environment.step({}).first()


@pytest.mark.parametrize("following", [False, True])
def test_the_global_state_reaches_the_adder(shifts, diaries, backend, following):
    environment, kind = shifts(), adders.ParallelNStepTransitionAdder
    signature = kind.item_spec(berus.make_multi_agent_spec(environment), use_next_extras=following)
    with berus.replay.make_replay(berus.replay.Table.queue(signature=signature), backend) as table:
        adder = kind(table, 1, 1.0, use_next_extras=following)
        run(berus.ParallelLoop, environment, diaries(environment), adder=adder)
        items = testing.drain(table)
    assert [item.extras["state"][0] for item in items] == [0, 1, 2, 3]
    assert [item.next_extras and item.next_extras["state"][0] for item in items] == (
        [1, 2, 3, 4] if following else [()] * 4
    )
    assert [item.mask["b"] for item in items] == [True, True, False, False]


def test_a_missing_or_unknown_agent_is_named(shifts, diaries):
    environment = shifts()
    environment.reset()
    with pytest.raises(ValueError, match="action has no entry for 'b'"):
        environment.step({"a": 1})
    with pytest.raises(ValueError, match="entry for 'dave', but the agents are 'a', 'b', 'c'"):
        environment.step({"a": 1, "b": 1, "dave": 1})
    assert environment.step({"b": 1, "a": 2}).reward == {"a": 1.2, "b": 1.1, "c": 0}
    actors = diaries(environment)
    with pytest.raises(berus.UsageError, match="no entry for 'c'"):
        berus.ParallelLoop(environment, {"a": actors["a"], "b": actors["b"]})
    with pytest.raises(berus.UsageError, match="of 'a' follows one episode at a time"):
        berus.ParallelLoop(environment, actors | {"b": actors["a"]})


def test_an_agent_gets_all_the_reward_between_its_turns(script, diaries):
    environment = script("abab")
    actors, items = diaries(environment, echo=True), adders.ItemList()
    run(berus.TurnBasedLoop, environment, actors, adder=adders.ParallelEpisodeAdder(items, 9))
    assert actors["a"].steps == [(0, 1 + 2, 1, 2, False), (2, 4 + 8, 0, 4, True)]
    assert actors["b"].steps == [(1, 2 + 4, 1, 3, False), (3, 8, 0, 4, True)]
    [item] = items
    assert tree.map_structure(np.ndarray.tolist, (item.reward, item.mask, item.extras)) == (
        {"a": [3, 12, 0], "b": [6, 8, 0]},
        {"a": [1, 1, 2], "b": [1, 1, 2]},
        {"state": [[0], [2], [0]]},
    )
    with pytest.raises(berus.UsageError, match="Use a TurnBasedLoop"):
        berus.ParallelLoop(environment, actors, adder=adders.ParallelEpisodeAdder(items, 9))


@pytest.mark.parametrize("seed", range(40))
def test_joint_steps_hold_exactly_each_agents_own_turns(script, diaries, seed):
    rng = random.Random(seed)
    order = rng.choices("abc", k=rng.randint(1, 12))
    last_move = {agent: time for time, agent in enumerate(order)}
    leaves = {a: rng.randint(t, len(order) - 1) for a, t in last_move.items() if rng.random() < 0.5}
    environment = script(order, **leaves)
    actors, items = diaries(environment, echo=True), adders.ItemList()
    adder = adders.ParallelNStepTransitionAdder(items, 1, 1.0)
    loop = berus.TurnBasedLoop(environment, actors, logger=NoOpLogger(), adder=adder)
    loop.run(num_episodes=2)
    assert all(any(item.mask.values()) for item in items)
    for agent, actor in actors.items():
        moves = [time for time, mover in enumerate(order) if mover == agent]
        stops = [*moves[1:], leaves.get(agent, len(order) - 1) + 1]
        expected = [
            (t, 2**stop - 2**t, t != moves[-1], stop, t == moves[-1])
            for t, stop in zip(moves, stops, strict=True)
        ]
        assert actor.steps == expected * 2
        stored = [
            (i.action[agent], i.reward[agent], i.discount[agent], *i.next_observation[agent][::2])
            for i in items
            if i.mask[agent]
        ]
        assert stored == expected * 2


def test_the_loser_learns_of_the_loss_on_the_winners_last_move(diaries):
    pytest.importorskip("pettingzoo")
    environment = berus.environments.load("pettingzoo:classic/tictactoe_v3")
    actors = diaries(environment)  # They take 8, 7, 6, ... and the first wins with 6, 4, 2.
    result = run(berus.TurnBasedLoop, environment, actors)
    assert actors["player_1"].steps[-1] == (2, 1, 0, 7, True)
    assert actors["player_2"].steps == [
        (7, 0, 1, 3, False),
        (5, 0, 1, 5, False),
        (3, -1, 0, 7, True),
    ]
    assert result["episode_return"] == {"player_1": 1, "player_2": -1}


def test_a_step_limit_gives_waiting_agents_their_final_observation(script, diaries):
    environment = berus.wrappers.StepLimitWrapper(script("ababab"), 3)
    actors = diaries(environment, echo=True)
    run(berus.TurnBasedLoop, environment, actors)
    assert actors["a"].steps[-1] == (2, 4, 1, 3, True)
    assert actors["b"].steps == [(1, 6, 1, 3, True)]


def test_names_pick_the_parallel_form_and_take_options():
    pytest.importorskip("mpe2")
    name, load = "pettingzoo:mpe/simple_spread?N=2,global_state=true", berus.environments.load
    environment, again, other = load(name, 1), load(name, 1), load(name, 2)
    spec = berus.make_multi_agent_spec(environment)
    assert list(spec.agents) == ["agent_0", "agent_1"]
    starts = [
        e.reset().observation["agent_0"].observation.tolist() for e in (environment, again, other)
    ]
    assert starts[0] == starts[1] != starts[2]
    spec.extras["state"].validate(environment.extras()["state"])
    assert not environment.turn_based
    assert load(f"{name},turn_based=true").turn_based
    with pytest.raises(berus.UsageError, match="Did you mean 'classic/tictactoe-v3'"):
        load("pettingzoo:classic/tictactoo")
    with pytest.raises(berus.UsageError, match="colour"):
        load("pettingzoo:classic/tictactoe?colour=red")
