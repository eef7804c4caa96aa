"""Drawing a scan's p-values."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import betaincinv

from jointsurv.arrays import Floats, Ints
from jointsurv.errors import ModelError
from jointsurv.report.canvas import GREY, band, headroom, text
from jointsurv.scans import results

if TYPE_CHECKING:
    from matplotlib.axes import Axes

WIDTH = 9.6  # Of a Manhattan plot, in inches.
_LOG_P = r"$-\log_{10}\,p$"
_SHADES = ("#27496d", "#8fb0cf")
_HIT = "#c4402f"
_CELLS = 1000  # On each axis. Of the points in one cell, one is drawn.
_MOST_NAMED = 8


def _heights(rows: pd.DataFrame) -> Floats:
    return np.asarray(-results.log_p_values(rows) / np.log(10))


def _distinct(x: Floats, y: Floats) -> Ints:
    """The points that others would not hide, so that millions draw quickly."""
    column, row = (np.round((v - v.min()) * (_CELLS / (np.ptp(v) or 1))) for v in (x, y))
    return np.flatnonzero(~pd.Index(column * (_CELLS + 1) + row).duplicated())


def _along_genome(ax: Axes, rows: pd.DataFrame) -> tuple[Floats, Ints]:
    """Each variant's place with the chromosomes end to end, and its chromosome's number there."""
    chromosomes = results.chromosomes(rows)
    codes = chromosomes.codes.astype(np.int64)
    places = rows.base_pair_location.to_numpy(float)
    firsts, lasts = pd.Series(places).groupby(codes).agg(["min", "max"]).to_numpy().T
    lengths = lasts - firsts
    gap = max(lengths.sum() / 200, 1)
    starts = np.cumsum(lengths + gap) - (lengths + gap)
    ticks: dict[float, str] = {}
    for middle, name in zip(starts + lengths / 2, chromosomes.categories, strict=True):
        if not ticks or middle - max(ticks) > 5 * gap:
            ticks[middle] = text(name)
    ax.set_xticks(list(ticks), list(ticks.values()), fontsize="small")
    ax.tick_params(axis="x", length=0)
    ax.set_xlabel("Chromosome")
    return places + (starts - firsts)[codes], codes


def _name_peaks(ax: Axes, x: Floats, y: Floats, names: pd.Index[str], span: Floats) -> None:
    """Name the highest hits, but for any whose name would cover a higher one's."""
    waiting = np.argsort(-y)
    for _ in range(_MOST_NAMED):
        if not len(waiting):
            return
        peak = waiting[0]
        where = (x[peak] - span[0]) / (np.ptp(span) or 1)
        side = "left" if where < 0.05 else "right" if where > 0.95 else "center"
        style = {"textcoords": "offset points", "ha": side, "fontsize": "x-small"}
        ax.annotate(text(names[peak]), (x[peak], y[peak]), (0, 4), **style)  # type: ignore[arg-type]
        apart = np.abs(x[waiting] - x[peak]) / (np.ptp(span) or 1)
        is_clear = (apart > 0.08) | ((apart > 0.04) & (y[waiting] < y[peak] - 0.06 * y.max()))
        waiting = waiting[is_clear]


def manhattan(ax: Axes, table: pd.DataFrame, threshold: float) -> Axes:
    if not 0 < threshold < 1:
        raise ModelError(f"threshold must be a p-value, between 0 and 1, not {threshold!r}.")
    rows = results.tested(table)
    y = _heights(rows)
    if results.has_places(rows):
        x, chromosome = _along_genome(ax, rows)
    else:
        x = 1 + np.flatnonzero(table.p_value.notna()).astype(float)
        chromosome = np.zeros(len(rows), dtype=np.int64)
        ax.set_xlabel("Candidate")
    line = -np.log10(threshold)
    is_hit = y > line
    drawn = _distinct(x, y)
    for k, colour in enumerate(_SHADES):
        some = drawn[(chromosome[drawn] % 2 == k) & ~is_hit[drawn]]
        ax.plot(x[some], y[some], ".", color=colour, markersize=3.5, rasterized=True)
    hits = drawn[is_hit[drawn]]
    ax.plot(x[hits], y[hits], ".", color=_HIT, markersize=5)
    ax.axhline(line, color=GREY, linestyle="--", linewidth=0.8)
    _name_peaks(ax, x[is_hit], y[is_hit], rows.index[is_hit], np.array([x.min(), x.max()]))
    ax.margins(x=0.01)
    ax.set(ylabel=_LOG_P, ylim=(0, max(y.max(), line)))
    headroom(ax, 0.08)
    return ax


def qq(ax: Axes, table: pd.DataFrame) -> Axes:
    observed = np.sort(_heights(results.tested(table)))[::-1]
    count = len(observed)
    expected = -np.log10((np.arange(count) + 0.5) / count)
    ranks = np.unique(np.geomspace(1, count, 200).round())
    limits = {"lower": 0.975, "upper": 0.025}
    # The k-th smallest of independent uniform p-values has a beta distribution.
    rows = {side: -np.log10(betaincinv(ranks, count + 1 - ranks, q)) for side, q in limits.items()}
    band(ax, pd.Series(expected[ranks.astype(np.int64) - 1]), pd.DataFrame(rows), GREY)
    ax.plot([0, expected[0]], [0, expected[0]], color=GREY, linewidth=0.8)
    drawn = _distinct(expected, observed)
    ax.plot(expected[drawn], observed[drawn], ".", color=_SHADES[0], markersize=4, rasterized=True)
    caption = f"$\\lambda$ = {results.inflation_factor(table):.3f}\n{count:,} tests"
    ax.text(0.04, 0.96, caption, transform=ax.transAxes, va="top")
    ax.set(xlabel=f"Expected {_LOG_P}", ylabel=f"Observed {_LOG_P}", xlim=(0, None), ylim=(0, None))
    return ax
