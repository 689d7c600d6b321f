"""bsuite's 23 experiments, and the selectors that pick ids from them.

The table is stated here because importing bsuite takes seconds. A test holds it to `bsuite.sweep`.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from berus.errors import UsageError, unknown


class Experiment(NamedTuple):
    name: str
    task: str
    """The family it is scored with: `catch` for catch, catch_noise and catch_scale."""
    episodes: int
    """Episodes that bsuite prescribes for each id."""
    categories: tuple[str, ...]
    summary: str
    setting: str | None = None
    """What makes one id harder than another; None where the ids are repeats."""
    values: tuple[float, ...] = (0,) * 20
    """The setting's value for each id."""
    quick: tuple[int, ...] = (0, 1, 2)
    """The numbers of the ids in the quick subset."""

    @property
    def ids(self) -> tuple[str, ...]:
        return tuple(f"{self.name}/{number}" for number in range(len(self.values)))

    @property
    def quick_ids(self) -> tuple[str, ...]:
        return tuple(f"{self.name}/{number}" for number in self.quick)

    def value_of(self, bsuite_id: str) -> float:
        return self.values[int(bsuite_id.partition("/")[2])]


def _with_variants(
    task: str, episodes: int, also: tuple[str, ...], summary: str, basic: tuple[str, ...] = ()
) -> Iterator[Experiment]:
    """A basic task, then the same with noisy rewards and with rescaled rewards."""
    # An id of cartpole takes up to a million steps, so `quick` has only two of each.
    plain, varied = ((0, 1), (4, 13)) if task == "cartpole" else ((0, 1, 2), (0, 9, 18))
    yield Experiment(task, task, episodes, ("basic", *basic, *also), summary, quick=plain)
    noise = f"The {task} task with Gaussian noise on every reward, from faint to overwhelming."
    scale = f"The {task} task with rewards multiplied by 0.001 to 1,000, and no retuning allowed."
    for kind, text, setting, levels in (
        ("noise", noise, "noise_scale", (0.1, 0.3, 1, 3, 10)),
        ("scale", scale, "reward_scale", (0.001, 0.03, 1, 30, 1000)),
    ):
        values = tuple(level for level in levels for _ in range(4))
        name = f"{task}_{kind}"
        yield Experiment(name, task, episodes, (kind, *also), text, setting, values, varied)


_LENGTHS = (*range(1, 11), 12, 14, 17, 20, 25, *range(30, 101, 10))
_SEA_SIZES = tuple(range(10, 51, 2))

_TABLE = (
    *_with_variants(
        "bandit",
        10_000,
        (),
        "Find the best of eleven arms with fixed payoffs: learning from reward at its simplest.",
    ),
    *_with_variants(
        "cartpole",
        1_000,
        ("generalization",),
        "Keep a pole upright on a cart for 1,000 steps, from a state that never quite repeats.",
        basic=("credit_assignment",),
    ),
    Experiment(
        name="cartpole_swingup",
        task="cartpole_swingup",
        episodes=1_000,
        categories=("exploration", "generalization"),
        summary="Swing a hanging pole up, when moving has a cost and only a raised pole pays.",
        setting="height_threshold",
        values=tuple(number / 20 for number in range(20)),
        quick=(5, 14),
    ),
    *_with_variants(
        "catch",
        10_000,
        ("credit_assignment",),
        "Move a paddle under a falling ball; the reward comes only when the ball lands.",
    ),
    Experiment(
        name="deep_sea",
        task="deep_sea",
        episodes=10_000,
        categories=("exploration",),
        summary="Find the one rewarding path down an N by N grid, which takes random "
        "exploration about 2^N episodes.",
        setting="size",
        values=_SEA_SIZES,
        quick=(0, 3, 6),
    ),
    Experiment(
        name="deep_sea_stochastic",
        task="deep_sea",
        episodes=10_000,
        categories=("exploration", "noise"),
        summary="The deep_sea task where moves sometimes fail and the final rewards are noisy.",
        setting="size",
        values=_SEA_SIZES,
        quick=(0, 3, 6),
    ),
    Experiment(
        name="discounting_chain",
        task="discounting_chain",
        episodes=1_000,
        categories=("credit_assignment",),
        summary="Choose among five rewards that come after 1 to 100 steps; one is a tenth "
        "larger, and worth the wait.",
        setting="optimal_horizon",
        values=(1, 3, 10, 30, 100) * 4,
        quick=(0, 2, 4),
    ),
    Experiment(
        name="memory_len",
        task="memory",
        episodes=10_000,
        categories=("memory",),
        summary="See one bit at the start of an episode and repeat it up to 100 steps later.",
        setting="memory_length",
        values=_LENGTHS,
        quick=(3, 11, 19),
    ),
    Experiment(
        name="memory_size",
        task="memory",
        episodes=10_000,
        categories=("memory",),
        summary="See up to 40 bits at once, then repeat whichever one is asked for.",
        setting="num_bits",
        values=_LENGTHS[:17],
        quick=(2, 8, 14),
    ),
    *_with_variants(
        "mnist",
        10_000,
        ("generalization",),
        "Name a handwritten digit, told only whether the guess was right.",
    ),
    *_with_variants(
        "mountain_car",
        1_000,
        ("generalization",),
        "Rock a weak car back and forth until it climbs out of a valley, paying for each step.",
    ),
    Experiment(
        name="umbrella_distract",
        task="umbrella",
        episodes=10_000,
        categories=("credit_assignment", "noise"),
        summary="Only the first of 20 actions matters, and its cue hides among up to 100 "
        "random features.",
        setting="n_distractor",
        values=_LENGTHS,
        quick=(3, 11, 19),
    ),
    Experiment(
        name="umbrella_length",
        task="umbrella",
        episodes=10_000,
        categories=("credit_assignment", "noise"),
        summary="Only the first action matters, and up to 100 steps of random rewards pass "
        "before it pays.",
        setting="chain_length",
        values=_LENGTHS,
        quick=(3, 11, 19),
    ),
)

EXPERIMENTS = {experiment.name: experiment for experiment in _TABLE}
CATEGORIES = {
    category: tuple(e.name for e in _TABLE if category in e.categories)
    for category in sorted({category for e in _TABLE for category in e.categories})
}
"""The names of the experiments in each category."""
ALL_IDS = tuple(bsuite_id for e in _TABLE for bsuite_id in e.ids)
QUICK_IDS = tuple(bsuite_id for e in _TABLE for bsuite_id in e.quick_ids)

_SELECTORS = {
    "all": ALL_IDS,
    "quick": QUICK_IDS,
    **{
        category: tuple(bsuite_id for name in names for bsuite_id in EXPERIMENTS[name].ids)
        for category, names in CATEGORIES.items()
    },
    **{e.name: e.ids for e in _TABLE},
    **{bsuite_id: (bsuite_id,) for bsuite_id in ALL_IDS},
}


def experiment_of(bsuite_id: str) -> Experiment:
    return EXPERIMENTS[bsuite_id.partition("/")[0]]


def select(selectors: Iterable[str]) -> list[str]:
    """The ids that the selectors name, each once, in the order given."""
    ids: list[str] = []
    for selector in [selectors] if isinstance(selectors, str) else selectors:
        if selector not in _SELECTORS:
            raise _unknown_selector(selector)
        ids += _SELECTORS[selector]
    if not ids:
        raise UsageError("Name at least one id, experiment or category, or 'quick' or 'all'.")
    return list(dict.fromkeys(ids))


def _unknown_selector(selector: str) -> UsageError:
    name, _, number = selector.partition("/")
    if name in EXPERIMENTS and number.isdecimal():
        first, *_, last = EXPERIMENTS[name].ids
        return UsageError(
            f"Unknown bsuite id {selector!r}. Did you mean {last!r}? "
            f"The ids of {name} run from {first} to {last}."
        )
    return unknown("bsuite id, experiment or category", selector, _SELECTORS)
