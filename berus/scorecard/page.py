"""The report as one HTML page that needs no other file, no script and no network."""

import base64
import functools
from collections.abc import Callable, Sequence

import jinja2
from matplotlib.figure import Figure

from berus.scorecard import coverage, style
from berus.scorecard.catalogue import CATEGORIES, EXPERIMENTS
from berus.scorecard.experiment_plots import learning, scaling
from berus.scorecard.groups import Group, printable, settings, shown_path
from berus.scorecard.overview_plots import bars, radar
from berus.scorecard.published import SOURCE, published_beside, published_cell
from berus.scorecard.tables import caveats, sections


def to_html(groups: Sequence[Group]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("berus.scorecard", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        printable=printable,
        settings=settings,
        shown_path=shown_path,
        headline=coverage.headline,
        gaps=coverage.gaps,
        colour=style.colour,
        dash=style.dash,
    )
    rows = sections(groups)
    return environment.get_template("report.html").render(
        groups=groups,
        sections=rows,
        caveats=caveats(groups),
        published=published_beside(groups),
        published_cell=published_cell,
        source=SOURCE,
        experiments=EXPERIMENTS,
        categories=CATEGORIES,
        radar=_image(lambda: radar(groups)),
        bars=_image(lambda: bars(groups)),
        plots={
            name: [
                _image(functools.partial(draw, EXPERIMENTS[name], groups), fit=False)
                for draw in (learning, scaling)
            ]
            for name in rows.get("experiment", [])
        },
    )


def _image(draw: Callable[[], Figure], *, fit: bool = True) -> str:
    svg = style.render(draw, "svg", fit=fit)
    return f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"
