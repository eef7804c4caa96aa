"""A forest plot of hazard ratios."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from jointsurv.errors import optional
from jointsurv.report.canvas import GREY, labelled, part_name, text
from jointsurv.report.results import term_labels

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Beyond this, a hazard ratio is drawn at the edge, as ticks further out would overflow.
_FARTHEST = 1e43


def height(table: pd.DataFrame) -> float:
    """In inches."""
    return float(np.clip(1.2 + 0.24 * len(table), 2.4, 60))


def forest(ax: Axes, table: pd.DataFrame, level: float) -> Axes:
    ticker = optional("matplotlib.ticker", "plots")
    row, terms = pd.Series(term_labels(table)).factorize()
    cause, causes = table.cause.factorize()
    places = row + (cause - (len(causes) - 1) / 2) * 0.6 / len(causes)
    ratios = table[["hazard_ratio", "lower", "upper"]].to_numpy().T
    ratio, lower, upper = np.clip(ratios, 1 / _FARTHEST, _FARTHEST)
    ax.axvline(1, color=GREY, linewidth=0.8)
    for k, name in enumerate(causes):
        own = cause == k
        ax.hlines(places[own], lower[own], upper[own], color=f"C{k}")
        ax.plot(
            ratio[own], places[own], "s", color=f"C{k}", markersize=4, label=part_name(table, name)
        )
    ax.set_xscale("log")
    if (span := max(upper.max(), 1) / min(lower.min(), 1)) < 2.5:
        ax.xaxis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10]))
    elif span < 1000:
        leading = (1, 1.5, 2, 3, 5, 7) if span < 12 else (1, 2, 5)
        ax.xaxis.set_major_locator(ticker.LogLocator(subs=leading))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_locator(ticker.NullLocator())
    ax.set_yticks(range(len(terms)), [text(term) for term in terms])
    ax.set_ylim(len(terms) - 0.5, -0.5)
    return labelled(ax, f"Hazard ratio, with {100 * level:g}% interval", "")
