"""What every figure shares. matplotlib is imported only when something is drawn."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, cast

import pandas as pd

from jointsurv.errors import optional
from jointsurv.estimation.estimate import Estimate
from jointsurv.io.writers import printable
from jointsurv.spec.model import Specification

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SIZE = (6.4, 4.0)  # In inches.
GREY = "0.45"
_NOUNS = "nouns"  # Among a table's attrs.


def axes(ax: Axes | None, height: float = SIZE[1]) -> Axes:
    """The given axes, or those of a new pyplot figure."""
    if ax is None:
        pyplot = optional("matplotlib.pyplot", "plots")
        ax = cast("Axes", pyplot.subplots(figsize=(SIZE[0], height), layout="constrained")[1])
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def axes_for(estimate: Estimate, ax: Axes | None, height: float = SIZE[1]) -> Axes:
    """`axes`, which say so if the estimates are guarded."""
    ax = axes(ax, height)
    if estimate.estimator == "guarded":
        ax.set_title("Guarded estimates", loc="right", color=GREY, fontsize="small")
    return ax


def text(label: Any) -> str:
    """A label that matplotlib shows as it is written, and not as mathematics."""
    return printable(label).replace("$", r"\$")


def cause_title(label: str) -> str:
    return f"{'Transition' if '->' in label else 'Cause'} {label}"


def cause_name(label: str) -> str:
    """No legend label starts with the user's text, as an underscore there would hide it."""
    return text(cause_title(label))


def with_nouns(table: pd.DataFrame, nouns: Mapping[str, str]) -> pd.DataFrame:
    """The table, marked with what a legend calls its labels."""
    table.attrs[_NOUNS] = dict(nouns)
    return table


def of_processes(table: pd.DataFrame, spec: Specification) -> pd.DataFrame:
    """`with_nouns`, for a table of every hazard."""
    return with_nouns(table, dict.fromkeys(spec.histories.recurrent, "Recurrent"))


def part_name(table: pd.DataFrame, label: Any, detail: Any = "") -> str:
    """`cause_name`, unless the table has another noun for the label."""
    whole = f"{label}, {detail}" if detail else str(label)
    noun = table.attrs.get(_NOUNS, {}).get(label)
    return text(f"{noun} {whole}") if noun else cause_name(whole)


def clock_name(spec: Specification, of_visits: bool = False) -> str:
    """The label of a time axis. Visits keep their own times where clocks are reset."""
    name = spec.time
    if spec.entry.restarts and not of_visits:
        name = "Time since entry"
    elif isinstance(spec.origin, str):
        name = f"Time since {spec.origin}"
    return text(f"{name} ({spec.time_unit})" if spec.time_unit else name)


def band(ax: Axes, x: pd.Series[float], rows: pd.DataFrame, colour: str, **style: Any) -> None:
    """Shade from the rows' `lower` to their `upper`."""
    ax.fill_between(x, rows.lower, rows.upper, color=colour, alpha=0.16, linewidth=0, **style)


def guide(ax: Axes, label: str, **style: Any) -> None:
    """A legend entry that explains a style of line."""
    ax.plot([], [], color=GREY, label=label, **style)


def headroom(ax: Axes, share: float) -> None:
    """Leave a share of the present height free above it, for a legend."""
    bottom, top = ax.get_ylim()
    logarithmic = ax.get_yscale() == "log"
    ax.set_ylim(top=top * (top / bottom) ** share if logarithmic else top + share * (top - bottom))


def labelled(ax: Axes, x: str, y: str, place: Any = "best", columns: int = 1) -> Axes:
    """Name the axes, and add a legend if anything has a label."""
    ax.set(xlabel=x, ylabel=y)
    if count := len(ax.get_legend_handles_labels()[0]):
        ax.legend(frameon=False, fontsize="small", loc=place, ncols=max(columns, 1 + count // 9))
    return ax
