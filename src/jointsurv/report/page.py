"""A fit as one HTML page, with no script and no reference to anything outside it."""

from __future__ import annotations

import base64
import io
import warnings
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, field
from importlib.metadata import version
from importlib.resources import files
from typing import TYPE_CHECKING, Any

import numpy as np

from jointsurv.data.cohort import Cohort
from jointsurv.errors import counted, optional
from jointsurv.estimation.estimate import Estimate, Flag
from jointsurv.report import canvas, summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class Figure:
    title: str
    caption: str
    draw: Callable[[Axes], Any]
    height: float = canvas.SIZE[1]


@dataclass(frozen=True)
class Chapter:
    title: str
    figures: list[Figure] = field(default_factory=list)
    tables: list[summary.Section] = field(default_factory=list)


def require_libraries() -> None:
    """Fail for want of the extra before any long work."""
    for module in ("jinja2", "matplotlib"):
        optional(module, "plots")


def _image(figure: Figure) -> str:
    """SVG as a data URI. Its text stays text, so the browser's fonts show every alphabet."""
    settings = {"svg.fonttype": "none", "svg.hashsalt": "jointsurv"}
    written = io.BytesIO()
    style = optional("matplotlib.style", "plots")
    with style.context(["default", settings]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        sheet = optional("matplotlib.figure", "plots").Figure(
            (canvas.SIZE[0], figure.height), layout="constrained"
        )
        figure.draw(canvas.axes(sheet.add_subplot()))
        sheet.savefig(written, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(written.getvalue()).decode()


def _formulas(estimate: Estimate) -> list[tuple[str, str]]:
    found = []
    spec = estimate.layout.spec
    for kind, given in (("Marker", spec.markers), ("Event", spec.event)):
        if isinstance(given, dict):
            found += [(f"{kind} {name}", formula) for name, formula in given.items()]
        else:
            found += [(kind, text) for text in ([given] if isinstance(given, str) else given or [])]
    found += [(f"Recurrent {name}", text) for name, text in spec.histories.recurrent.items()]
    return found + [("Membership", text) for text in [spec.membership] if text]


def _other_data(estimate: Estimate, cohort: Cohort) -> dict[str, str]:
    """A note, if the checks are not of the data that the other facts describe."""
    exits = np.sum(cohort.case_weights * cohort.exit)
    if len(cohort) == estimate.census.subjects and np.isclose(
        exits, estimate.census.checksums["exit"], rtol=1e-9
    ):
        return {}
    return {"Checked on": f"{counted(len(cohort), 'subject')}, who are not the fitted cohort"}


def page(
    estimate: Estimate,
    cohort: Cohort,
    flags: Sequence[Flag],
    chapters: Sequence[Chapter],
    level: float,
) -> str:
    """A fit that did not converge shows why, and none of its parameters."""
    jinja2 = optional("jinja2", "plots")
    template = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    ).from_string(files("jointsurv.report").joinpath("page.html").read_text(encoding="utf-8"))
    return str(
        template.render(
            failure=estimate.failure,
            formulas=_formulas(estimate),
            facts=summary.facts(estimate) | _other_data(estimate, cohort),
            flags=[astuple(flag) for flag in flags if flag.name != "not converged"],
            guarded=estimate.estimator == "guarded",
            estimates=[] if estimate.failure else summary.sections(estimate, level),
            chapters=chapters,
            image=_image,
            version=version("jointsurv"),
        )
    )
