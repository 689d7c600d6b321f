"""Draws studies on `suite:control` beside the published scores, and against CPU time.

    python benchmarks/control_plot.py docs/control.svg runs/generalist runs/sac

Each folder holds one agent's runs, which were evaluated at the same steps and give its curve. Time
is that of training, with compiling and without evaluations. It is CPU time if each worker had its
own core. The bars are from the runs that come with berus, so use ship.py first.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import berus
from berus import suites
from berus.scorecard import style


def curve(run: Path) -> pd.DataFrame:
    """One run's minutes of training and return at each evaluation."""
    speed = pd.read_csv(run / "logs/learner/logs.csv")
    seconds = np.cumsum(np.diff(speed["steps"], prepend=0) / speed["steps_per_second"])
    table = pd.read_csv(run / "logs/evaluation/logs.csv")[["steps", "mean_return"]]
    return table.assign(minutes=np.interp(table["steps"], speed["steps"], seconds) / 60)


def draw_means(axes: Axes, agents: list[str]) -> None:
    tasks = suites.load("control").tasks
    published = pd.DataFrame(vars(entry) for task in tasks for entry in task.published)
    means = published.groupby("agent")["mean_return"].mean()
    bars = [(mean, agent, style.FADED) for agent, mean in means.items()]
    for index, agent in enumerate(agents):
        frame = berus.report(f"berus:{agent}/control", kind="training").to_frame()
        bars.append((frame["mean_return"].mean(), f"berus {agent}", style.colour(index)))
    values, labels, colours = zip(*sorted(bars), strict=True)
    axes.bar_label(axes.barh(labels, values, color=colours), fmt="%.0f", padding=3)
    axes.set(title="After 100,000 steps (grey: published, on GPUs)", xlim=(0, 1000))
    axes.set_xlabel("mean return on six DeepMind Control tasks")
    axes.grid(False, axis="y")


def draw(folders: list[Path]) -> Figure:
    figure = Figure(figsize=(9, 3), layout="constrained")
    left, right = figure.subplots(1, 2)
    agents = [berus.report(folder).to_frame()["agent"].iloc[0] for folder in folders]
    draw_means(left, agents)
    for index, (folder, agent) in enumerate(zip(folders, agents, strict=True)):
        runs = pd.concat(curve(record.parent) for record in folder.rglob("run.json"))
        mean = runs.groupby("steps").mean()
        right.plot(
            mean["minutes"], mean["mean_return"], "o-", color=style.colour(index), label=agent
        )
        print(f"{agent}: the longest run took {runs['minutes'].max():.1f} minutes\n{mean.round(2)}")
    right.set(title="Against CPU time (a dot for each 10,000 steps)", xlim=0, ylim=(0, 1000))
    right.set(xlabel="minutes on one core", ylabel="mean return")
    right.legend(loc="upper left")
    return figure


if __name__ == "__main__":
    target, *studies = map(Path, sys.argv[1:])
    target.write_bytes(style.render(lambda: draw(studies), target.suffix[1:]))
