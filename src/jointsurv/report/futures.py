"""Figures of event histories, each drawn from a table that a fit returns."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jointsurv.errors import optional
from jointsurv.report.canvas import GREY, band, headroom, labelled, part_name, text
from jointsurv.report.curves import DASHES

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def curves(ax: Axes, table: pd.DataFrame, clock: str, name: str) -> Axes:
    """A curve for each state or recurrent process, and a style of line for any `group`."""
    of_states = "state" in table
    part, value = ("state", "probability") if of_states else ("process", "expected")
    noun = "State" if of_states else "Recurrent"
    colours = {label: f"C{k}" for k, label in enumerate(table[part].unique())}
    groups = table.groupby(table.get("group", np.zeros(len(table))), sort=False)
    for place, (group, of_group) in enumerate(groups):
        for label, rows in of_group.groupby(part, sort=False):
            title = f"{noun} {label}, {group}" if "group" in table else f"{noun} {label}"
            style: dict[str, Any] = {
                "color": colours[label],
                "linestyle": DASHES[place % len(DASHES)],
            }
            if "lower" in rows:
                band(ax, rows.time, rows, colours[label])
            ax.plot(rows.time, rows[value], label=text(title), **style)
    ax.set_ylim(0, 1 if of_states else None)
    if of_states:
        ax.set_yticks(np.linspace(0, 1, 6))
        ax.spines["left"].set_bounds(0, 1)
    count = len(colours) * len(groups)
    columns = len(groups) if len(groups) > 1 else min(count, 3)
    headroom(ax, 0.04 + 0.07 * -(-count // columns))
    return labelled(ax, clock, name, "upper left", columns)


def past(ax: Axes, events: pd.DataFrame, entry: float, landmark: float) -> None:
    """A subject's `time` and `label` of each event so far, from entry to the landmark."""
    along = ax.get_xaxis_transform()
    if entry < landmark:
        ax.axvspan(entry, landmark, ymax=0.8, color=GREY, alpha=0.07, linewidth=0)
        place: dict[str, Any] = {"transform": along, "ha": "center", "va": "top"}
        ax.text((entry + landmark) / 2, 0.78, "So far", color=GREY, fontsize="small", **place)
    for k, (label, rows) in enumerate(events.groupby("label", sort=False)):
        height = 0.04 + 0.09 * k
        ax.plot(rows.time, np.full(len(rows), height), "|", color="0.2", ms=9, transform=along)
        first = (rows.time.iloc[0], height)
        style: dict[str, Any] = {"textcoords": "offset points", "fontsize": "small", "ha": "center"}
        ax.annotate(text(label), first, (0, 7), xycoords=along, **style)


def event_check(ax: Axes, table: pd.DataFrame, clock: str) -> Axes:
    """Each interval's ratio at its middle. The table's processes share a kind of clock."""
    ticker = optional("matplotlib.ticker", "plots")
    ax.axhline(1, color=GREY, linewidth=0.8)
    for k, (process, rows) in enumerate(table.groupby("process", sort=False)):
        middles = (rows.start + rows.stop) / 2
        ax.hlines(rows.ratio, rows.start, rows.stop, color=f"C{k}", alpha=0.35, linewidth=1)
        ax.vlines(middles, rows.lower, rows.upper, color=f"C{k}")
        ax.plot(middles, rows.ratio, "o", color=f"C{k}", ms=4, label=part_name(table, process))
    ax.yaxis.set_major_locator(ticker.MaxNLocator(steps=[1, 2, 5, 10]))
    headroom(ax, 0.2)
    is_reset = table.clock.iloc[0] == "reset"
    x = "Time since the clock was reset" if is_reset else clock
    return labelled(ax, x, "Observed over expected events", "upper left", 2)
