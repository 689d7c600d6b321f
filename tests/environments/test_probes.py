import collections

import numpy as np
import pytest

from berus import environments
from berus.environments.probe import PROBES


def returns(environment, policy, episodes=400):
    """`policy` is given the episode's observations so far."""
    totals = []
    for _ in range(episodes):
        timestep, total = environment.reset(), 0.0
        seen = [timestep.observation]
        while not timestep.last():
            timestep = environment.step(policy(seen))
            seen.append(timestep.observation)
            total += timestep.reward
        totals.append(total)
    return np.array(totals)


def quarter(seen):
    rows, columns = np.nonzero(seen[-1][..., 0] == 255)
    half = len(seen[-1]) // 2
    return 2 * (rows[0] >= half) + (columns[0] >= half)


def towards_the_goal(seen):
    """Breadth-first search on what the observation shows."""
    planes, moves = seen[-1], [(-1, 0), (0, 1), (1, 0), (0, -1)]
    start = tuple(np.argwhere(planes[..., 2])[0])
    queue, visited = collections.deque([(start, None)]), {start}
    while True:
        (row, column), first = queue.popleft()
        if planes[row, column, 1]:
            return first
        for action, (down, right) in enumerate(moves):
            cell = row + down, column + right
            if not planes[cell][0] and cell not in visited:
                visited.add(cell)
                queue.append((cell, action if first is None else first))


@pytest.mark.parametrize(
    ("name", "optimal", "naive", "naive_return"),
    [
        ("value?states=4", lambda seen: seen[-1].argmax(), lambda seen: 0, 0.25),
        ("discounting", lambda seen: int(len(seen) == 1), lambda seen: 0, 0.5),
        ("memory", lambda seen: seen[0][:2].argmax(), lambda seen: seen[-1][:2].argmax(), 0),
        ("exploration?length=4", lambda seen: [0, 1, 1, 0][len(seen) - 1], lambda seen: 0, 0.01),
        ("continuous?dimensions=2", lambda seen: seen[-1], lambda seen: np.zeros(2), 0),
        ("navigation?size=2,walls=0,slack=1", towards_the_goal, lambda seen: 0, 1 / 6),
        ("pixels", quarter, lambda seen: 3, 0.25),
        ("pixels?size=5", quarter, lambda seen: 0, 0.25),
    ],
)
def test_optimal_and_naive_returns(name, optimal, naive, naive_return):
    environment = environments.load(f"probe:{name}")
    assert set(returns(environment, optimal)) == {environment.optimal_return} == {1.0}
    assert returns(environment, naive, 2000).mean() == pytest.approx(naive_return, abs=0.08)


def test_each_dials_cue_stands_for_a_position_of_its_own():
    dials = environments.load("probe:dials?dials=2,positions=3")
    meanings = np.array([[2, 1, 0], [2, 0, 1]])
    assert set(returns(dials, lambda seen: meanings[seen[-1].reshape(2, 3) > 0])) == {1}
    assert returns(dials, lambda seen: np.zeros(2, int)).mean() == pytest.approx(1 / 3, abs=0.05)


def test_a_mixed_action_needs_the_right_tool_and_that_tools_aim():
    def policy(turns, other=0):
        def act(seen):
            tool, (x, y) = seen[-1][:4].argmax(), seen[-1][4:]
            aim = [(x, y), (y, -x), (-x, -y), (-y, x)][tool * turns]
            return {"aim": np.float32(aim), "tool": (tool + other) % 4}

        return act

    mixed = environments.load("probe:mixed?tools=4")
    assert returns(mixed, policy(1)) == pytest.approx(np.ones(400))
    assert set(returns(mixed, policy(1, other=1))) == {0}
    assert returns(mixed, policy(0)).mean() < 0.55


@pytest.mark.parametrize("rooms", [2, 3, 6])
@pytest.mark.parametrize("layout", range(4))
def test_the_shortest_way_through_a_maze_earns_its_optimal_return(rooms, layout):
    maze = environments.load(f"probe:maze?rooms={rooms},layout={layout}")
    assert returns(maze, towards_the_goal, 1) == pytest.approx([maze.optimal_return])
    assert returns(maze, lambda seen: 0, 1) == pytest.approx([-1])


def test_every_navigation_episode_is_new_and_can_be_solved_by_the_shortest_way():
    probe = environments.load("probe:navigation?slack=1")
    assert set(returns(probe, towards_the_goal, 100)) == {1}
    assert len({probe.reset().observation.tobytes() for _ in range(50)}) == 50


def test_a_maze_truncates_and_draws_itself():
    maze = environments.load("probe:maze")
    maze.reset()
    *_, last = (maze.step(0) for _ in range(90))
    assert (last.last(), last.discount) == (True, 1)
    assert maze.render().shape == (112, 112, 3)


def test_the_layout_picks_the_task_and_the_seed_does_not():
    first, reseeded, other = (
        environments.load(f"probe:maze?rooms=5,layout={layout}", seed).reset().observation
        for layout, seed in [(0, 0), (0, 1), (1, 0)]
    )
    assert (first == reseeded).all()
    assert (first != other).any()
    for seed in range(3):
        lock = environments.load("probe:exploration?length=4", seed)
        assert returns(lock, lambda seen: [0, 1, 1, 0][len(seen) - 1], 1) == [1]


@pytest.mark.parametrize("name", ["discounting", "memory"])
def test_the_reward_comes_after_the_delay(name):
    probe = environments.load(f"probe:{name}?delay=7")
    probe.reset()
    assert [abs(probe.step(1).reward) for _ in range(8)] == [0] * 7 + [1]


@pytest.mark.parametrize("name", PROBES)
def test_probes_keep_the_rules(name):
    result = environments.check(f"probe:{name}", steps=300)
    assert result.faults == result.warnings == []


def test_an_action_outside_the_spec_is_refused():
    probe = environments.load("probe:maze")
    probe.reset()
    with pytest.raises(ValueError, match="action is -1; expected a whole number from 0 to 3"):
        probe.step(-1)
