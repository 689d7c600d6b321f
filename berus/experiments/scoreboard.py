"""The evaluations of a training run, and its best policy. Only like is compared with like."""

import contextlib
import dataclasses
import functools
import math
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from berus.agents.runtime.saved_policy import BEST_POLICY, read_policy, write_policy
from berus.core import Actor
from berus.errors import UsageError
from berus.experiments.evaluation import EvaluationPlan, Scores
from berus.experiments.logs import TrainingLogs
from berus.experiments.runner import Crew, Stop

Conditions = dict[str, Any]
"""What a set's score was measured under: the set's "identity", and the episodes' "limit"."""


class Scoreboard:
    def __init__(
        self,
        folder: Path,
        plan: EvaluationPlan,
        revive: Callable[[Mapping[str, Any], int], contextlib.AbstractContextManager[Actor]],
        say: Callable[[str], None],
    ) -> None:
        """`revive` makes an actor from a saved policy and a seed. With no sets, scores stay."""
        self._file, self._plan, self._revive, self._say = folder / BEST_POLICY, plan, revive, say
        self._identities = plan.identities()
        self._first = next(iter(plan.sets), "")
        self.period = plan.period if plan.sets else 0
        self.best: dict[str, Any] | None = None
        self._best_conditions: Conditions | None = None
        self._latest: Scores = {}
        self._latest_conditions: dict[str, Conditions] = {}
        self._latest_steps = 0
        self._spent = 0.0

    def latest(self, steps: int) -> Scores:
        """The score on each set, if the weights of that step were evaluated."""
        return self._latest if steps == self._latest_steps else {}

    def save(self, steps: int) -> dict[str, Any]:
        return {"evaluation": self.latest(steps), "conditions": self._latest_conditions}

    def restore(self, state: Mapping[str, Any], steps: int) -> None:
        self._latest, self._latest_steps = state["evaluation"], steps
        self._latest_conditions = state.get("conditions", {})
        try:
            saved = read_policy(self._file)
            self.best, self._best_conditions = saved["score"], saved.get("conditions")
        except FileNotFoundError:
            pass
        except UsageError as error:
            warnings.warn(f"{error}. The next evaluation replaces it.", stacklevel=2)

    def can_afford(self, trained: int) -> bool:
        return self._plan.can_afford(self._spent, trained)

    def is_current(self, steps: int, logs: TrainingLogs) -> bool:
        """Whether an evaluation now would change nothing."""
        plan, latest = self._fitted(logs), self.latest(steps)
        if list(latest) != list(plan.sets):
            return False
        if self.best is None and not math.isnan(latest[self._first]["mean_return"]):
            return False
        return self._best_holds(plan) and all(
            self._holds(name, result, self._latest_conditions.get(name), plan)
            for name, result in latest.items()
        )

    def evaluate(
        self,
        crew: Crew,
        steps: int,
        policy: Callable[[], dict[str, Any]],
        logs: TrainingLogs,
        stop: Stop,
    ) -> None:
        plan = self._fitted(logs)

        def record(scores: Scores) -> None:
            self._spend(scores)
            for name, result in scores.items():
                before = self.latest(steps).get(name, {})
                if not before or any(result.get(key) != before[key] for key in before):
                    logs.write_evaluation(steps, name, result)
            self._latest, self._latest_steps = scores, steps
            self._latest_conditions = {name: self._conditions(name, plan) for name in scores}
            means = (f"{name} {r['mean_return']:.4g}{cuts(r)}" for name, r in scores.items())
            self._say(f"step {steps:,}: mean return {', '.join(means)}")
            if not self._best_holds(plan) and not self._score_best_again(plan, crew, stop):
                return
            mean = scores[self._first]["mean_return"]
            to_beat = math.nan if self.best is None else self.best["mean_return"]
            if mean >= to_beat or (math.isnan(to_beat) and not math.isnan(mean)):
                self._keep(policy(), scores, plan)

        crew.evaluate(plan, policy, record, stop)

    def drop_stale(self, crew: Crew, logs: TrainingLogs, stop: Stop) -> None:
        """For when evaluations are off, and what they would be played on has changed."""
        if not self._plan.sets:
            return
        plan, conditions = self._fitted(logs), self._latest_conditions
        self._latest = {
            name: result
            for name, result in self._latest.items()
            if name in plan.sets and self._holds(name, result, conditions.get(name), plan)
        }
        if not self._best_holds(plan):
            self._score_best_again(plan, crew, stop)

    def _score_best_again(self, plan: EvaluationPlan, crew: Crew, stop: Stop) -> bool:
        """False if it was stopped."""
        saved = read_policy(self._file)
        first = dataclasses.replace(plan, sets={self._first: plan.sets[self._first]})
        make_actor = functools.partial(self._revive, saved)
        if scores := first.play(make_actor, saved["wrappers"], stop, crew.learning.scored):
            self._spend(scores)
            self._keep(saved, scores, plan)
        return scores is not None

    def _keep(self, policy: Mapping[str, Any], scores: Scores, plan: EvaluationPlan) -> None:
        result, conditions = scores[self._first], self._conditions(self._first, plan)
        best = {"set": self._first, "steps": policy["steps"], "mean_return": result["mean_return"]}
        if result["cut_episodes"]:
            best |= {key: result[key] for key in ("episodes", "cut_episodes", "episode_limit")}
        write_policy(self._file, {**policy, "score": best, "conditions": conditions})
        self.best, self._best_conditions = best, conditions

    def _spend(self, scores: Scores) -> None:
        self._spent += sum(result["mean_length"] * result["episodes"] for result in scores.values())

    def _fitted(self, logs: TrainingLogs) -> EvaluationPlan:
        return dataclasses.replace(self._plan, longest_episode=logs.longest_episode)

    def _conditions(self, name: str, plan: EvaluationPlan) -> Conditions:
        return {"identity": self._identities[name], "limit": plan.limit}

    def _best_holds(self, plan: EvaluationPlan) -> bool:
        return self.best is None or self._holds(self._first, self.best, self._best_conditions, plan)

    def _holds(
        self, name: str, result: Mapping[str, Any], then: Conditions | None, plan: EvaluationPlan
    ) -> bool:
        """A higher limit changes nothing where no episode was cut."""
        if then is None or then["identity"] != self._identities[name]:
            return False
        was_cut = result.get("cut_episodes")
        return bool(plan.limit == then["limit"] if was_cut else plan.limit >= then["limit"])


def cuts(result: Mapping[str, Any]) -> str:
    """What to say after a score that counts episodes which did not end."""
    if not result.get("cut_episodes"):
        return ""
    return " ({cut_episodes} of {episodes} episodes cut at {episode_limit:,} steps)".format(
        **result
    )
