"""Latent classes as tables and figures."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from jointsurv.arrays import Floats
from jointsurv.estimation.estimate import Classes, Estimate
from jointsurv.prediction import curves
from jointsurv.report.canvas import band, cause_name, guide, headroom, labelled, text
from jointsurv.report.curves import DASHES
from jointsurv.spec.latent import LATENT

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def shares_table(classes: Classes) -> pd.DataFrame:
    table = pd.DataFrame(asdict(classes)).drop(columns="entropy").rename_axis("class")
    return table.assign(certainty=table.certainty.where(table.assigned > 0))


def fact(estimate: Estimate, classes: Classes) -> str:
    """For the summary."""
    found = f"{len(classes.source)}, with a relative entropy of {classes.entropy:.2f}"
    if search := estimate.search:
        found += f"; {search.reached} of {search.starts} starts reached the best maximum"
    return found


def followed_times(estimate: Estimate) -> Floats:
    """From the first entry to the last exit."""
    encoding = estimate.layout.encoding
    elapsed = np.linspace(encoding.first_entry, encoding.last_exit, 41)
    return np.asarray(estimate.layout.spec.clock_origin + elapsed)


def by_class(found: curves.Curves, level: float) -> pd.DataFrame:
    """Markers' means or incidence, with everyone put in each `class` in turn."""
    assert found.estimate.classes is not None
    table_at = curves.trajectories if found.kind.of_markers else curves.incidence
    tables = [
        table_at(found, {LATENT: g}, level).assign(**{"class": f"Class {g} ({share:.0%})"})
        for g, share in enumerate(found.estimate.classes.source)
    ]
    return pd.concat(tables, ignore_index=True)


def trajectories(ax: Axes, table: pd.DataFrame, clock: str, name: str) -> Axes:
    for g, (label, rows) in enumerate(table.groupby("class", sort=False)):
        band(ax, rows.time, rows, f"C{g}")
        ax.plot(rows.time, rows["mean"], color=f"C{g}", label=label)
    return labelled(ax, clock, text(f"Mean {name}"))


def incidence(ax: Axes, table: pd.DataFrame, clock: str) -> Axes:
    """A colour for each class, and a style of line for each cause."""
    dashes = {cause: DASHES[k % len(DASHES)] for k, cause in enumerate(table.cause.unique())}
    for g, (label, of_class) in enumerate(table.groupby("class", sort=False)):
        ax.plot([], [], color=f"C{g}", label=label)
        for cause, rows in of_class.groupby("cause", sort=False):
            band(ax, rows.time, rows, f"C{g}")
            ax.plot(rows.time, rows.risk, color=f"C{g}", linestyle=dashes[cause])
    for cause in dashes if len(dashes) > 1 else ():
        guide(ax, cause_name(cause), linestyle=dashes[cause])
    ax.set_ylim(bottom=0)
    headroom(ax, 0.1)
    return labelled(ax, clock, "Cumulative incidence", "upper left")
