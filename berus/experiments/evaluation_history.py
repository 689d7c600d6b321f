"""The latest evaluation of a training run, and its best policy.

Two scores are compared only if they were measured under the same conditions. When those change, as
when a run resumes with other evaluation environments, the best policy is scored again.
"""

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
from berus.experiments.runner import Runner, ShouldStop

Conditions = dict[str, Any]
"""What a set's score was measured under: the set's "identity", and the episodes' "limit"."""


class EvaluationHistory:
    """Has the runner evaluate, logs the scores, and keeps the file of the best policy.

    Attributes:
        period: The steps between evaluations, or 0 for none.
        best: The "set", "steps" and "mean_return" of the best policy, if there is one.
    """

    def __init__(
        self,
        folder: Path,
        plan: EvaluationPlan,
        load_actor: Callable[[Mapping[str, Any], int], contextlib.AbstractContextManager[Actor]],
        say: Callable[[str], None],
    ) -> None:
        """`load_actor` makes an actor from a saved policy and a seed.

        If `plan` has no sets, nothing is evaluated and the stored scores stay.
        """
        self._file, self._plan = folder / BEST_POLICY, plan
        self._load_actor, self._say = load_actor, say
        self._identities = plan.identities()
        self._first_set = next(iter(plan.sets), "")
        self.period = plan.period if plan.sets else 0
        self.best: dict[str, Any] | None = None
        self._best_conditions: Conditions | None = None
        self._latest: Scores = {}
        self._latest_conditions: dict[str, Conditions] = {}
        self._latest_steps = 0
        self._evaluation_steps = 0.0

    def latest(self, steps: int) -> Scores:
        """The score on each set, if the weights of that step were evaluated."""
        return self._latest if steps == self._latest_steps else {}

    def save(self, steps: int) -> dict[str, Any]:
        return {"evaluation": self.latest(steps), "conditions": self._latest_conditions}

    def restore(self, state: Mapping[str, Any], steps: int) -> None:
        self._latest = {name: self._plan.marked(x) for name, x in state["evaluation"].items()}
        self._latest_steps = steps
        self._latest_conditions = state.get("conditions", {})
        try:
            saved = read_policy(self._file)
            self.best = self._plan.marked(saved["score"])
            self._best_conditions = saved.get("conditions")
        except FileNotFoundError:
            pass
        except UsageError as error:
            warnings.warn(f"{error}. The next evaluation replaces it.", stacklevel=2)

    def can_afford(self, trained: int) -> bool:
        """Whether another evaluation is within the budget, after `trained` steps of training."""
        return self._plan.can_afford(self._evaluation_steps, trained)

    def is_current(self, steps: int, logs: TrainingLogs) -> bool:
        """Whether an evaluation now would change nothing."""
        plan, latest = self._current_plan(logs), self.latest(steps)
        if list(latest) != list(plan.sets):
            return False
        if self.best is None and not math.isnan(latest[self._first_set]["mean_return"]):
            return False
        return self._is_best_valid(plan) and all(
            self._is_valid(name, result, self._latest_conditions.get(name), plan)
            for name, result in latest.items()
        )

    def evaluate(
        self,
        runner: Runner,
        steps: int,
        policy: Callable[[], dict[str, Any]],
        logs: TrainingLogs,
        stop: ShouldStop,
    ) -> None:
        """Scores the policy of this step. The first set decides whether it is the new best."""
        plan = self._current_plan(logs)

        def record(scores: Scores) -> None:
            self._count_steps(scores)
            for name, result in scores.items():
                before = self.latest(steps).get(name, {})
                if not before or any(result.get(key) != before[key] for key in before):
                    logs.write_evaluation(steps, name, result)
            self._latest, self._latest_steps = scores, steps
            self._latest_conditions = {name: self._conditions(name, plan) for name in scores}
            means = (f"{name} {r['mean_return']:.4g}{notes_on(r)}" for name, r in scores.items())
            self._say(f"step {steps:,}: mean return {', '.join(means)}")
            if not self._is_best_valid(plan) and not self._score_best_again(plan, runner, stop):
                return
            mean = scores[self._first_set]["mean_return"]
            to_beat = math.nan if self.best is None else self.best["mean_return"]
            if mean >= to_beat or (math.isnan(to_beat) and not math.isnan(mean)):
                self._save_best(policy(), scores, plan)

        runner.evaluate(plan, policy, record, stop)

    def drop_stale(self, runner: Runner, logs: TrainingLogs, stop: ShouldStop) -> None:
        """With evaluations off, drops scores whose conditions changed and rescores the best."""
        if not self._plan.sets:
            return
        plan, conditions = self._current_plan(logs), self._latest_conditions
        self._latest = {
            name: result
            for name, result in self._latest.items()
            if name in plan.sets and self._is_valid(name, result, conditions.get(name), plan)
        }
        if not self._is_best_valid(plan):
            self._score_best_again(plan, runner, stop)

    def _score_best_again(self, plan: EvaluationPlan, runner: Runner, stop: ShouldStop) -> bool:
        """Returns False if it was interrupted."""
        saved = read_policy(self._file)
        first = dataclasses.replace(plan, sets={self._first_set: plan.sets[self._first_set]})
        make_actor = functools.partial(self._load_actor, saved)
        if scores := first.play(make_actor, saved["wrappers"], stop, runner.scored):
            self._count_steps(scores)
            self._save_best(saved, scores, plan)
        return scores is not None

    def _save_best(self, policy: Mapping[str, Any], scores: Scores, plan: EvaluationPlan) -> None:
        result, conditions = scores[self._first_set], self._conditions(self._first_set, plan)
        best = plan.marked(
            {"set": self._first_set, "steps": policy["steps"], "mean_return": result["mean_return"]}
        )
        if result["cut_episodes"]:
            best |= {key: result[key] for key in ("episodes", "cut_episodes", "episode_limit")}
        write_policy(self._file, {**policy, "score": best, "conditions": conditions})
        self.best, self._best_conditions = best, conditions

    def _count_steps(self, scores: Scores) -> None:
        self._evaluation_steps += sum(
            result["mean_length"] * result["episodes"] for result in scores.values()
        )

    def _current_plan(self, logs: TrainingLogs) -> EvaluationPlan:
        return dataclasses.replace(self._plan, longest_episode=logs.longest_episode)

    def _conditions(self, name: str, plan: EvaluationPlan) -> Conditions:
        return {"identity": self._identities[name], "limit": plan.limit}

    def _is_best_valid(self, plan: EvaluationPlan) -> bool:
        return self.best is None or self._is_valid(
            self._first_set, self.best, self._best_conditions, plan
        )

    def _is_valid(
        self, name: str, result: Mapping[str, Any], then: Conditions | None, plan: EvaluationPlan
    ) -> bool:
        """Whether a score from the conditions `then` would come out the same under `plan`.

        A higher limit changes nothing if no episode was cut.
        """
        if then is None or then["identity"] != self._identities[name]:
            return False
        was_cut = result.get("cut_episodes")
        return bool(plan.limit == then["limit"] if was_cut else plan.limit >= then["limit"])


def notes_on(result: Mapping[str, Any]) -> str:
    """What to say after a score of an exploring policy, or with episodes that did not end."""
    notes = ["exploring policy"] if result.get("exploring") else []
    if result.get("cut_episodes"):
        cuts = "{cut_episodes} of {episodes} episodes cut at {episode_limit:,} steps"
        notes.append(cuts.format(**result))
    return f" ({'; '.join(notes)})" if notes else ""
