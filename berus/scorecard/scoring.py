"""bsuite's scores, to the definitions in its `analysis.py` files.

They equal bsuite's own when every id has finished. Where one has not, bsuite drops it or gives
NaN; here each id counts with the episodes that it ran.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from berus.scorecard.catalogue import Experiment, experiment_of

Column = NDArray[np.float64]
History = Mapping[str, Column]
"""The logged columns of one id, by name. There is a row for each logged episode."""
Histories = Mapping[str, History]
"""Histories by bsuite id."""

_T = TypeVar("_T")


class Rule(NamedTuple):
    """How a family of experiments is scored."""

    columns: tuple[str, ...]
    """The logged columns that it reads, besides `episode`."""
    regret: Callable[[History], Column]
    """The regret accumulated by each row."""
    baseline: float
    """The mean regret per episode that earns nothing."""
    score: Callable[["Rule", Histories], float]

    def mean_regret(self, history: History) -> float:
        return float(self.regret(history)[-1] / history["episode"][-1])


def score(experiment: Experiment, histories: Histories) -> float:
    """The score of an experiment, in [0, 1], from any of its ids."""
    rule = RULES[experiment.task]
    if experiment.setting not in ("noise_scale", "reward_scale"):
        return rule.score(rule, histories)
    # An agent loses up to half a standard deviation for doing well at some levels only.
    levels = [rule.score(rule, level) for level in by_setting(experiment, histories).values()]
    return (_unit(_mean(levels)) + _unit(_mean(levels) - float(np.std(levels)))) / 2


def by_setting(experiment: Experiment, by_id: Mapping[str, _T]) -> dict[float, dict[str, _T]]:
    """Splits an experiment's ids by the value of its setting, in rising order."""
    levels: dict[float, dict[str, _T]] = defaultdict(dict)
    for bsuite_id, item in by_id.items():
        levels[experiment.value_of(bsuite_id)][bsuite_id] = item
    return dict(sorted(levels.items()))


def deep_sea_solved(experiment_name: str, episode: float, total_bad_episodes: float) -> bool:
    """Whether a logged row solves a deep_sea id, after which its score cannot change."""
    if experiment_name == "deep_sea":
        return episode > 0 and total_bad_episodes / episode < 0.9
    if experiment_name == "deep_sea_stochastic":
        return episode >= 100 and total_bad_episodes / episode < 0.8
    return False


def solved_at(bsuite_id: str, history: History) -> int | None:
    """The first logged episode at which a deep_sea id is solved; None for any other id."""
    experiment = experiment_of(bsuite_id)
    if experiment.task != "deep_sea":
        return None
    rows = zip(history["episode"], history["total_bad_episodes"], strict=True)
    return next((int(row[0]) for row in rows if deep_sea_solved(experiment.name, *row)), None)


def episodes_run(history: History) -> int:
    return int(history["episode"][-1])


def is_finished(bsuite_id: str, history: History) -> bool:
    """Whether more episodes would leave the id's score as it is."""
    ran_out = episodes_run(history) >= experiment_of(bsuite_id).episodes
    return ran_out or solved_at(bsuite_id, history) is not None


def dithering_episodes(size: float) -> float:
    """A deep_sea id counts only if it is solved in fewer episodes than this."""
    return float(2**size + 100)


def _mean(values: Sequence[float]) -> float:
    return float(np.mean(values))


def _unit(value: float) -> float:
    return min(max(value, 0.0), 1.0)


def _regret_saved(rule: Rule, histories: Histories) -> float:
    return _unit(1 - _mean([rule.mean_regret(h) for h in histories.values()]) / rule.baseline)


def _share_under_baseline(rule: Rule, histories: Histories) -> float:
    return _mean([rule.mean_regret(h) < rule.baseline for h in histories.values()])


def _cartpole(rule: Rule, histories: Histories, good_return: float = 500) -> float:
    balanced = _mean([float(h["best_episode"].max()) > good_return for h in histories.values()])
    return (_regret_saved(rule, histories) + balanced) / 2


def _swingup(rule: Rule, histories: Histories) -> float:
    return _mean([_cartpole(rule, {i: h}, good_return=100) for i, h in histories.items()])


def _mnist(rule: Rule, histories: Histories) -> float:
    def final_accuracy(history: History) -> float:
        """Over the rows in the last tenth of the episodes. A wrong guess has a regret of 2."""
        episode = history["episode"]
        regret = np.diff(rule.regret(history), prepend=0) / np.diff(episode, prepend=0)
        return float(1 - regret[episode > 0.9 * episode[-1]].mean() / 2)

    accuracy = _unit(_mean([final_accuracy(h) for h in histories.values()]))
    return (_regret_saved(rule, histories) + accuracy) / 2


def _deep_sea(rule: Rule, histories: Histories) -> float:
    def beats_dithering(bsuite_id: str) -> bool:
        episode = solved_at(bsuite_id, histories[bsuite_id])
        size = experiment_of(bsuite_id).value_of(bsuite_id)
        return episode is not None and episode < dithering_episodes(size)

    return _mean([beats_dithering(bsuite_id) for bsuite_id in histories])


def _logged(column: str) -> Callable[[History], Column]:
    return lambda history: history[column]


def _short_of(best: float, column: str) -> Callable[[History], Column]:
    """The regret against an agent that adds `best` to `column` in every episode."""
    return lambda history: best * history["episode"] - history[column]


_REGRET = (("total_regret",), _logged("total_regret"))

RULES = {
    "bandit": Rule(*_REGRET, 0.5, _regret_saved),
    "cartpole": Rule(
        ("raw_return", "best_episode"), _short_of(1000, "raw_return"), 1000, _cartpole
    ),
    "cartpole_swingup": Rule(
        ("total_return", "best_episode"), _short_of(700, "total_return"), 700, _swingup
    ),
    "catch": Rule(*_REGRET, 1.6, _regret_saved),
    "deep_sea": Rule(("total_bad_episodes",), _logged("total_bad_episodes"), 1, _deep_sea),
    "discounting_chain": Rule(
        ("total_return",), _short_of(1.1, "total_return"), 0.1, _regret_saved
    ),
    # Three quarters of the mistakes that guessing makes.
    "memory": Rule(("total_perfect",), _short_of(1, "total_perfect"), 0.375, _share_under_baseline),
    "mnist": Rule(*_REGRET, 1.8, _mnist),
    "mountain_car": Rule(("raw_return",), _short_of(-100, "raw_return"), 1000, _regret_saved),
    "umbrella": Rule(*_REGRET, 0.5, _share_under_baseline),
}
"""The rule for each `Experiment.task`."""
