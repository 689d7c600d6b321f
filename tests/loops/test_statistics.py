"""The episode tracker and the observers."""

import dm_env
import numpy as np

from berus import loops, specs


def test_the_tracker_keeps_environments_and_episodes_apart():
    tracker = loops.EpisodeTracker(count=2, window=2)
    tracker.step(1)
    tracker.step(10, index=1)
    tracker.add_shaped_reward(0.5)
    tracker.add_penalty(2)
    tracker.add_loss(4)
    first = tracker.finish()
    tracker.add_loss(np.float32(2))
    tracker.add_loss(7, "critic_loss")
    tracker.step(20, index=1)
    other, second = tracker.finish(1), tracker.finish()
    for result in first, other, second:
        del result["episode_duration"], result["steps_per_second"]
    assert first == {
        "episode_length": 1,
        "episode_return": 1,
        "episode_shaped_reward": 0.5,
        "episode_penalty": 2,
        "episode_shaped_return": -0.5,
        "loss": 4,
    }
    assert other == {"episode_length": 2, "episode_return": 30, "loss": 3, "critic_loss": 7}
    assert second == {"episode_length": 0, "episode_return": 0, "loss": 2, "critic_loss": 7}
    summary = tracker.summary()
    assert (summary["episode_return"], summary["loss"]) == (15, 2.5)


def test_the_summary_of_nested_rewards_is_flat():
    tracker = loops.EpisodeTracker({"goals": specs.Array((2,), int)})
    assert tracker.summary() == {}
    for goals in [1, 2], [3, 6]:
        tracker.step({"goals": np.array(goals)})
        tracker.finish()
    assert tracker.summary()["episode_return/goals"] == [2, 4]


def watch(observer, values):
    """The metrics of a second episode, whose actions and observations are `values`."""
    for episode in values[:1], values:
        observer.observe_first(None, dm_env.restart(None))
        assert observer.get_metrics() == {}
        for value in episode:
            observer.observe(None, dm_env.transition(0, value), value)
    return observer.get_metrics()


def test_action_norms_span_all_fields():
    metrics = watch(loops.ActionNormObserver(), [(np.int8(30), np.array([40])), (0, np.zeros(1))])
    assert metrics == {"action_norm_avg": 25, "action_norm_min": 0, "action_norm_max": 50}


def test_statistics_are_named_by_field_and_element():
    metrics = watch(loops.ContinuousActionObserver(), list(np.array([[1], [2], [6]])))
    expected = {"min": 1, "max": 6, "mean": 3, "p50": 2}
    assert metrics == {f"action[0]_{name}": value for name, value in expected.items()}
    metrics = watch(loops.MeasurementObserver(), [{"x": np.array([0, x])} for x in range(5)])
    assert (len(metrics), metrics["measurement['x'][1]_p75"]) == (12, 3)


def test_a_list_is_one_array_unless_its_entries_differ_in_shape():
    def maxima(observation):
        metrics = watch(loops.MeasurementObserver(), [observation])
        return {name[11:-4]: value for name, value in metrics.items() if name.endswith("_max")}

    assert maxima([1.0, -2]) == {"[0]": 1, "[1]": -2}
    assert maxima({"x": [[1], np.array([2])]}) == {"['x'][0, 0]": 1, "['x'][1, 0]": 2}
    assert maxima([1, [2], {"x": 3}]) == {"[0][]": 1, "[1][0]": 2, "[2]['x'][]": 3}
    assert maxima([1, np.array([2])]) == {"[0][]": 1, "[1][0]": 2}
