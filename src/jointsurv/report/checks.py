"""Figures that check a fit. Each draws a bounded number of marks, however large the cohort."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jointsurv.arrays import Floats, Ints, group_sums, quantile_groups
from jointsurv.diagnostics.residuals import variances_of_sums, weights_of
from jointsurv.errors import ModelError
from jointsurv.estimation.inference import critical_value
from jointsurv.report.canvas import GREY, cause_name, guide, headroom, labelled, part_name, text
from jointsurv.report.views import MOST_LEVELS
from jointsurv.spec.model import label

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_POINTS = 800
_GROUPS = 10


def _sample(count: int, most: int) -> Ints:
    """The same few rows each time."""
    return np.random.default_rng(0).choice(count, min(count, most), replace=False)


def _cloud(ax: Axes, x: Any, y: Any, noun: str) -> None:
    rows = _sample(len(x), _MOST_POINTS)
    name = noun.capitalize() if len(rows) == len(x) else f"{len(rows):,} of {len(x):,} {noun}"
    ax.plot(*(np.asarray(v)[rows] for v in (x, y)), ".", color="C0", alpha=0.3, ms=4, label=name)


def _group_means(table: pd.DataFrame, values: Any, group: Ints) -> Floats:
    weights = weights_of(table)[0]
    return np.bincount(group, weights * np.asarray(values)) / np.bincount(group, weights)


def _means_with_reach(
    table: pd.DataFrame, column: str, group: Ints, least: Floats | float = 0
) -> tuple[Floats, Floats]:
    """Each group's mean, and half its 95% interval. `least` bounds the variance of its sum."""
    means = _group_means(table, table[column], group)
    variances = variances_of_sums(table, table[column].to_numpy() - means[group], group)
    errors = np.sqrt(np.maximum(variances, least)) / np.bincount(group, weights_of(table)[0])
    return means, critical_value(0.95) * errors


def _grouped(ax: Axes, table: pd.DataFrame, against: pd.Series[Any]) -> tuple[Ints, Floats]:
    """Each row's group, and each group's place: levels of a factor, or else tenths."""
    if against.dtype.kind in "iuf" and against.nunique() > _GROUPS:
        group = quantile_groups(against.to_numpy(), weights_of(table)[0], _GROUPS)
        return group, _group_means(table, against, group)
    group, levels = against.factorize(sort=True)
    if levels.dtype.kind in "iuf" and len(levels) > 2:
        return group, np.asarray(levels, dtype=float)
    if len(levels) > MOST_LEVELS:
        raise ModelError(f"against has {len(levels):,} levels, and a plot shows {MOST_LEVELS}.")
    places = np.arange(len(levels), dtype=float)
    tilt: dict[str, Any] = {"rotation": 45, "ha": "right"} if len(levels) > 6 else {}
    ax.set_xticks(places, [text(label(level)) for level in levels], **tilt)
    ax.set_xlim(-0.5, len(levels) - 0.5)
    return group, places


def marker_residuals(ax: Axes, table: pd.DataFrame, clock: str) -> Axes:
    """`table` has one marker's rows."""
    ax.axhline(0, color=GREY, linewidth=0.8)
    _cloud(ax, table.time, table.pearson, "measurements")
    group, places = _grouped(ax, table, table.time)
    means, reach = _means_with_reach(table, "pearson", group)
    ax.errorbar(places, means, reach, fmt="o", color="C3", ms=4, label="Mean, with 95% interval")
    headroom(ax, 0.1)
    name = text(f"Pearson residual of {table.marker.iloc[0]}")
    return labelled(ax, clock, name, "upper left", 2)


def martingale_residuals(ax: Axes, table: pd.DataFrame, against: pd.Series[Any]) -> Axes:
    """Means by group alone, as single residuals are too skewed to read. `against` is by id."""
    if not against.index.is_unique:
        raise ModelError("against must have one value for each id.")
    against = against.replace([-np.inf, np.inf], np.nan).reindex(table.id)
    known = against.notna().to_numpy()
    if not known.any():
        raise ModelError("against has no value for any subject. Its index must hold their ids.")
    table, against = table[known], against[known]
    ax.axhline(0, color=GREY, linewidth=0.8)
    group, places = _grouped(ax, table, against)
    step = 0.012 * (np.ptp(places) or 1) * (1 + 4 / len(places))
    for k, cause in enumerate(causes := table.cause.unique()):
        own = (table.cause == cause).to_numpy()
        rows = table[own]
        # Expected events give the variance where too few events happened to show it.
        least = group_sums(group[own], weights_of(rows)[1] * rows.expected.to_numpy(), len(places))
        means, reach = _means_with_reach(rows, "residual", group[own], least)
        beside = places + step * (k - (len(causes) - 1) / 2)
        ax.errorbar(
            beside, means, reach, fmt="o", color=f"C{k}", ms=4, label=part_name(table, cause)
        )
    headroom(ax, 0.12)
    return labelled(ax, text(against.name or ""), "Mean martingale residual", "upper left", 3)


def cox_snell(ax: Axes, table: pd.DataFrame) -> Axes:
    """The band is where the estimate lies, pointwise, if the residuals are unit exponential."""
    rows = table.iloc[np.argsort(table.residual.to_numpy())]
    residual = rows.residual.to_numpy()
    remaining, squares = (np.cumsum(v[::-1])[::-1] for v in weights_of(rows))
    reach = critical_value(0.95) * np.sqrt(
        np.cumsum(np.diff(residual, prepend=0) * squares / remaining**2)
    )
    # The last few residuals make steps that are all noise.
    end = residual[-1 - min(10, len(rows) // 10)]
    shown = np.unique(np.searchsorted(residual, np.linspace(0, end, 400), side="right") - 1)
    shown = shown[shown >= 0]
    x, reach = residual[shown], reach[shown]
    ax.fill_between(x, np.maximum(x - reach, 0), x + reach, color=GREY, alpha=0.16, linewidth=0)
    ax.plot([0, end], [0, end], color=GREY, linewidth=1, label="Unit exponential, with 95% band")
    ax.step(x, rows.cumulative_hazard.iloc[shown], where="post", color="C0", label="Nelson-Aalen")
    return labelled(ax, "Cox-Snell residual", "Cumulative hazard of the residuals", "upper left")


def entry_survival(ax: Axes, table: pd.DataFrame) -> Axes:
    _cloud(ax, table.entry, table.survival, "subjects")
    ax.set_ylim(0, 1.02)
    return labelled(ax, "Time of entry", "Fitted survival to entry", "lower left")


def selection(ax: Axes, table: pd.DataFrame) -> Axes:
    ax.axhline(0, color=GREY, linewidth=0.8)
    for k, (effect, rows) in enumerate(table.groupby("effect", sort=False)):
        entrants, seen = (rows[rows.distribution == kind] for kind in ("entrants", "posterior"))
        name = text(f"Entrants' {effect}")
        ax.plot(entrants.entry, entrants["shift"], ".-", ms=2, color=f"C{k}", label=name)
        reach = critical_value(0.95) * seen.shift_error
        beside = 0.008 * k * np.ptp(seen.entry)
        ax.errorbar(seen.entry + beside, seen["shift"], reach, fmt="o", color=f"C{k}", ms=4, lw=0.8)
    headroom(ax, 0.2)
    guide(ax, "Given their data", marker="o", markersize=4, linestyle="")
    return labelled(ax, "Time of entry", "Mean random effect, in source SDs", "upper left", 2)


def calibration(ax: Axes, table: pd.DataFrame) -> Axes:
    ax.axline((0, 0), slope=1, color=GREY, linewidth=0.8)
    for k, (cause, rows) in enumerate(table.groupby("cause", sort=False)):
        ax.vlines(rows.predicted, rows.lower, rows.upper, color=f"C{k}", linewidth=1)
        name = cause_name(str(cause))
        ax.plot(rows.predicted, rows.observed, "o", color=f"C{k}", markersize=4, label=name)
    end = 1.04 * np.nanmax(table[["predicted", "observed", "upper"]].to_numpy())
    ax.set(xlim=(0, end), ylim=(0, end))
    return labelled(ax, "Predicted risk", "Observed risk", "upper left")


def roc(ax: Axes, curve: pd.DataFrame, marked: pd.DataFrame | None) -> Axes:
    """Each cause's curve, and any cut-offs that are marked on it."""
    ax.plot([0, 1], [0, 1], color=GREY, linewidth=0.8)
    for k, (cause, rows) in enumerate(curve.groupby("cause", sort=False)):
        x = 1 - rows.specificity.to_numpy()[::-1]
        y = rows.sensitivity.to_numpy()[::-1]
        if np.isnan(area := np.trapezoid(y, x)):
            ax.plot([], [], color=f"C{k}", label=cause_name(f"{cause}: no cases, or no controls"))
            continue
        shown = np.unique(np.linspace(0, len(x) - 1, _MOST_POINTS).round().astype(int))
        ax.plot(x[shown], y[shown], color=f"C{k}", label=cause_name(f"{cause}, AUC {area:.2f}"))
        for row in [] if marked is None else marked[marked.cause == cause].to_dict("records"):
            place = (1 - row["specificity"], row["sensitivity"])
            ax.plot(*place, "o", color=f"C{k}", markersize=5)
            name = f"{100 * row['cutoff']:g}%"
            ax.annotate(
                name, place, (4, -11), textcoords="offset points", color=f"C{k}", size="small"
            )
    ax.set(xlim=(-0.01, 1.01), ylim=(-0.01, 1.01))
    return labelled(ax, "1 - specificity", "Sensitivity", "lower right")
