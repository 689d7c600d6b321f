"""The look that all figures share, and how they become files."""

import io
import textwrap
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import matplotlib.style
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from berus.scorecard.groups import Group

INK, MUTED, RULE = "#1c2430", "#667085", "#e4e7ec"
_COLOURS = (
    *("#0b6bcb", "#e2620e", "#0a9470", "#b83f9e", "#c79a00"),
    *("#6d4fd0", "#c8323c", "#33a9d6", "#7a5a3a", "#7c9a1c"),
)
_DASHES = ("solid", "dashed", "dotted")
_PUBLISHED_MARKERS = {
    "random": "x",
    "ppo": "^",
    "actor_critic_rnn": "v",
    "dqn": "s",
    "boot_dqn": "D",
    "dreamer_v3": "*",
}
_SETTINGS = {
    "axes.axisbelow": True,
    "axes.edgecolor": "#b8bfca",
    "axes.grid": True,
    "axes.labelcolor": MUTED,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.titley": 1.0,
    "font.size": 9,
    "grid.color": RULE,
    "legend.frameon": False,
    "lines.linewidth": 1.6,
    "lines.markersize": 4,
    "pdf.fonttype": 42,  # Many publishers refuse the default, Type 3.
    "svg.hashsalt": "berus",  # The same results then give the same bytes.
    "text.color": INK,
    "text.parse_math": False,  # A dollar sign in an agent's name is only a dollar sign.
    "xtick.color": MUTED,
    "xtick.major.size": 0,
    "ytick.color": MUTED,
    "ytick.major.size": 0,
}
_UNDATED: dict[str, dict[str, None]] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}


def colour(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]


def dash(index: int) -> str:
    """Tells groups apart once the colours have run out."""
    return _DASHES[index // len(_COLOURS) % len(_DASHES)]


def line_style(index: int) -> dict[str, Any]:
    return {"color": colour(index), "linestyle": dash(index)}


def published_style(agent: str) -> dict[str, Any]:
    marker = _PUBLISHED_MARKERS[agent]
    return {
        "marker": marker,
        "markersize": 6 if marker == "*" else 3.8,
        "markeredgecolor": "#475467",
        "markerfacecolor": "white",
        "markeredgewidth": 0.7,
    }


def add_legend(
    figure: Figure,
    groups: Sequence[Group],
    published: Iterable[tuple[str, str]] = (),
    extras: Iterable[Artist] = (),
) -> None:
    """Puts a legend under the figure, which must then be saved with `fit`.

    `published` has each published agent's name and label.
    """
    handles = [
        *(Line2D([], [], **line_style(i), label=_wrapped(g.label)) for i, g in enumerate(groups)),
        *extras,
        *(
            Line2D([], [], linestyle="", label=_wrapped(label), **published_style(agent))
            for agent, label in published
        ),
    ]
    # Matplotlib hides labels that start with an underscore, so they are filled in afterwards.
    legend = figure.legend(
        handles, ["-"] * len(handles), loc="upper center", bbox_to_anchor=(0.5, 0), ncols=2
    )
    for text, handle in zip(legend.get_texts(), handles, strict=True):
        text.set_text(str(handle.get_label()))


def _wrapped(label: str) -> str:
    return "\n".join(textwrap.wrap(label, 30, max_lines=4, placeholder="…"))


def render(draw: Callable[[], Figure], file_format: str, *, fit: bool = True) -> bytes:
    """Draws a figure in the shared style. `fit` sizes the image to its content, at some cost."""
    with matplotlib.style.context(["default", _SETTINGS]):
        image = io.BytesIO()
        draw().savefig(
            image,
            format=file_format,
            dpi=200,
            bbox_inches="tight" if fit else None,
            metadata=_UNDATED.get(file_format),
        )
        return image.getvalue()
