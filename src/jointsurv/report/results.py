"""A paper's table of estimates, for one fit or several side by side."""

from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from jointsurv.errors import ModelError
from jointsurv.estimation.estimate import Estimate
from jointsurv.estimation.inference import information_criteria, wald_table
from jointsurv.io.writers import number, p_value
from jointsurv.spec.latent import MEMBERSHIP

# A rank that orders the sections, the section, the term, its estimate and its p-value.
Row = tuple[int, str, str, str, str]


def _with_interval(value: float, lower: float, upper: float, digits: int) -> str:
    return f"{number(value, digits)} ({number(lower, digits)} to {number(upper, digits)})"


def term_labels(ratios: pd.DataFrame) -> list[str]:
    """With their units. A standard deviation's size is left out, as it differs between fits."""
    return [
        f"{term}, per SD" if per_sd else term if per == 1 else f"{term}, per {per:g}"
        for term, per, per_sd in zip(ratios.term, ratios.per, ratios.per_sd, strict=True)
    ]


def _titles(estimate: Estimate) -> dict[str, str]:
    return {p.label: f"{p.exposure.noun} {p.label}" for p in estimate.layout.processes}


def _ratio_rows(estimate: Estimate, ratios: pd.DataFrame, digits: int) -> Iterator[Row]:
    titles = _titles(estimate)
    for term, row in zip(term_labels(ratios), ratios.to_dict("records"), strict=True):
        text = _with_interval(row["hazard_ratio"], row["lower"], row["upper"], digits)
        yield 0, f"Hazard ratios, {titles[row['cause']]}", term, text, p_value(row["p_value"])
        if row["per_sd"]:
            yield 3, "Standard deviations", row["term"], number(row["per"], digits), ""


def _parameter_rows(estimate: Estimate, level: float, digits: int) -> Iterator[Row]:
    """All but the hazards' own."""
    layout = estimate.layout
    hazards = [process.label for process in layout.processes]
    titles = {marker.name: f"Marker {marker.name}" for marker in layout.markers}
    titles |= {scale.name: f"Log error sd of {name}" for name, scale in layout.scales.items()}
    titles["random"] = "Random effects"
    titles.setdefault(MEMBERSHIP, "Log odds of a class against class 0")
    rows = wald_table(estimate, level).to_dict("records")
    for place, ((part, term), row) in enumerate(zip(layout.parameters.names, rows, strict=True)):
        if part in hazards:
            continue
        text = _with_interval(row["estimate"], row["lower"], row["upper"], digits)
        if place in estimate.held:
            text = f"{number(row['estimate'], digits)} (fixed)"
        yield 1 + (part == "random"), titles.get(part, part), term, text, p_value(row["p_value"])


def _count_rows(estimate: Estimate) -> Iterator[Row]:
    census = estimate.census
    counts = {"Subjects": census.subjects}
    titles = _titles(estimate)
    counts |= {f"Events, {titles[name]}": count for name, count in census.events.items() if count}
    counts |= {f"Values of {marker}": count for marker, count in census.values.items()}
    for name, count in counts.items():
        yield 4, "Data", name, f"{count:,}", ""
    if estimate.classes:
        for g, share in enumerate(estimate.classes.source):
            yield 5, "Fit", f"Share of class {g}", f"{share:.1%}", ""
        yield 5, "Fit", "Relative entropy", f"{estimate.classes.entropy:.2f}", ""
    if estimate.estimator == "guarded":
        yield 5, "Fit", "Estimator", "guarded", ""
    if not np.isnan(estimate.loglik):
        yield 5, "Fit", "Maximum log-likelihood", f"{estimate.loglik:.1f}", ""
        yield 5, "Fit", "AIC", f"{information_criteria(estimate)[0]:.1f}", ""


def side_by_side(
    fits: Mapping[str, tuple[Estimate, pd.DataFrame]], level: float, digits: int
) -> pd.DataFrame:
    """Of each fit's estimate and hazard ratios. A cell is empty where a fit lacks the term."""
    if digits not in range(1, 16):
        raise ModelError(f"digits must be a whole number from 1 to 15, not {digits!r}.")
    cells: dict[tuple[int, str], dict[str, dict[str, str]]] = {}
    headings = []
    for name, (estimate, ratios) in fits.items():
        heading = f"{name or 'Estimate'} ({100 * level:g}% CI)"
        headings += [heading, f"{name} p".lstrip()]
        rows = [
            *_ratio_rows(estimate, ratios, digits),
            *_parameter_rows(estimate, level, digits),
            *_count_rows(estimate),
        ]
        for rank, section, term, *texts in rows:
            row = cells.setdefault((rank, section), {}).setdefault(term, {})
            row.update(zip(headings[-2:], texts, strict=True))
    if max(Counter(headings).values()) > 1:
        raise ModelError("The fits need distinct names.")
    ordered = {
        (section, term): row
        for rank, section in sorted(cells, key=lambda key: key[0])
        for term, row in cells[rank, section].items()
    }
    index = pd.MultiIndex.from_tuples(ordered, names=["Part", "Term"])
    return pd.DataFrame(list(ordered.values()), index, headings).fillna("")
