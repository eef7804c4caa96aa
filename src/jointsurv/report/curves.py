"""Figures over time, each drawn from a table that a fit returns."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from jointsurv.report.canvas import (
    GREY,
    band,
    cause_name,
    guide,
    headroom,
    labelled,
    part_name,
    text,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

DASHES = ("-", "--", "-.", (0, (5, 1, 1, 1, 1, 1)))


def at_risk(ax: Axes, table: pd.DataFrame, clock: str) -> Axes:
    ax.fill_between(table.time, table.at_risk, color="C0", alpha=0.16, linewidth=0)
    ax.plot(table.time, table.at_risk, color="C0", label="At risk")
    ax.plot(table.time, table.entered, color=GREY, linestyle="--", label="Entered so far")
    ax.plot(table.time, table.events, color="C3", label="Events so far")
    ax.set_ylim(bottom=0)
    headroom(ax, 0.1)
    ax.yaxis.set_major_formatter("{x:,.10g}")
    return labelled(ax, clock, "Subjects", "upper left", 3)


def risks(ax: Axes, table: pd.DataFrame, clock: str, name: str) -> Axes:
    """A curve for each cause, and a style of line for each `group`, if there are any."""
    colours = {cause: f"C{k}" for k, cause in enumerate(table.cause.unique())}
    groups = table.groupby(table.get("group", np.zeros(len(table))), sort=False)
    for place, (group, of_group) in enumerate(groups):
        dashes = DASHES[place % len(DASHES)]
        for cause, rows in of_group.groupby("cause", sort=False):
            label = part_name(table, cause, group if "group" in table else "")
            if "lower" in rows:
                band(ax, rows.time, rows, colours[cause])
            ax.plot(rows.time, rows.risk, color=colours[cause], linestyle=dashes, label=label)
    ax.set_ylim(bottom=0)
    headroom(ax, 0.15 if "group" in table else 0)
    return labelled(ax, clock, name, "upper left")


def incidence_check(ax: Axes, table: pd.DataFrame, clock: str) -> Axes:
    start = table.start.iloc[0]
    first = pd.DataFrame({"time": [start], "fitted": 0, "observed": 0, "lower": 0, "upper": 0})
    for k, (cause, later) in enumerate(table.groupby("cause", sort=False)):
        rows = pd.concat([first, later])
        band(ax, rows.time, rows, f"C{k}")
        ax.plot(rows.time, rows.observed, "o", color=f"C{k}", markersize=2.5)
        ax.plot(rows.time, rows.fitted, color=f"C{k}", label=cause_name(f"{cause}, fitted"))
    guide(ax, "Aalen-Johansen, with its band", marker="o", markersize=2.5, linestyle="")
    ax.set_ylim(bottom=0)
    return labelled(ax, clock, f"Cumulative incidence from {start:.4g}", "upper left")


def means(ax: Axes, table: pd.DataFrame, clock: str, name: str) -> Axes:
    """One marker's mean, for each `group` if there are any."""
    groups = table.groupby(table.get("group", np.zeros(len(table))), sort=False)
    for k, (group, rows) in enumerate(groups):
        band(ax, rows.time, rows, f"C{k}")
        label = text(f"Mean, {group}") if "group" in table else None
        ax.plot(rows.time, rows["mean"], color=f"C{k}", label=label)
    return labelled(ax, clock, text(f"Mean {name}"))


def transformation(ax: Axes, table: pd.DataFrame, name: str) -> Axes:
    band(ax, table.value, table, "C0")
    ax.plot(table.value, table.latent, color="C0")
    return labelled(ax, text(name), "Latent value, in standard deviations of error")


def contrast(ax: Axes, table: pd.DataFrame, clock: str, name: str) -> Axes:
    ax.axhline(0, color=GREY, linewidth=0.8)
    for k, (part, rows) in enumerate(table.groupby("part", sort=False)):
        band(ax, rows.time, rows, f"C{k}")
        ax.plot(rows.time, rows.estimate, color=f"C{k}", label=part_name(table, part))
    return labelled(ax, clock, name)


def baselines(ax: Axes, table: pd.DataFrame, clock: str, name: str) -> Axes:
    for k, ((cause, stratum), rows) in enumerate(table.groupby(["cause", "stratum"], sort=False)):
        label = part_name(table, cause, stratum)
        if "clock" in rows and rows.clock.iloc[0] == "reset":
            label += ", by the time since its clock was reset"
        band(ax, rows.time, rows, f"C{k}")
        ax.plot(rows.time, rows.hazard.mask(rows.extrapolated), color=f"C{k}", label=label)
        unseen = rows.extrapolated.rolling(3, min_periods=1, center=True).max() > 0
        ax.plot(rows.time, rows.hazard.where(unseen), color=f"C{k}", linestyle=":")
    if table.extrapolated.any():
        guide(ax, "Extrapolated", linestyle=":")
    ax.set_yscale("log")
    # A band that fans out where no one was seen must not flatten the rest.
    ax.set_ylim(
        max(table.lower.min() / 1.2, table.hazard.min() / 20),
        min(table.upper.max() * 1.2, table.hazard.max() * 20),
    )
    headroom(ax, 0.2)
    return labelled(ax, clock, name, "upper left", 2)


def trajectory(
    ax: Axes, seen: pd.DataFrame, forecast: pd.DataFrame, landmark: float, clock: str, name: str
) -> Axes:
    """One subject's measurements, and their trajectory as it is known at the landmark."""
    band(ax, forecast.time, forecast, "0.2")
    ax.plot(forecast.time, forecast["mean"], color="0.2", label="Expected value, with its band")
    for rows, face, label in (
        (seen[seen.time <= landmark], "0.2", "Measured"),
        (seen[seen.time > landmark], "white", "Measured later, not used"),
    ):
        if len(rows):
            ax.plot(rows.time, rows.value, "o", color="0.2", mfc=face, markersize=4, label=label)
    ax.axvline(landmark, ymax=0.8, color=GREY, linestyle=":", linewidth=1)
    return labelled(ax, clock, text(name))


def risks_beside(ax: Axes, table: pd.DataFrame, name: str) -> None:
    """Risks on a second scale, with one legend for both in a strip above every curve."""
    twin = ax.twinx()
    twin.spines[["top", "left"]].set_visible(False)
    risks(twin, table, "", name)
    twin.legend().remove()
    handles = ax.get_legend_handles_labels()[0] + twin.get_legend_handles_labels()[0]
    ax.legend(handles=handles, frameon=False, fontsize="small", ncols=2, loc="upper left")
    twin.set(ylim=(0, 1), yticks=np.linspace(0, 1, 6))
    twin.spines["right"].set_bounds(0, 1)
    for each in (ax, twin):
        headroom(each, 0.05 + 0.035 * len(handles))
