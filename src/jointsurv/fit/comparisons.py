"""Several fits, set against each other."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from numpy.typing import ArrayLike

from jointsurv.errors import ModelError, listing
from jointsurv.estimation import inference
from jointsurv.fit import Fit
from jointsurv.fit.access import usable
from jointsurv.fit.validation import checked_windows
from jointsurv.prediction.landmarks import Landmark
from jointsurv.prediction.terms import Units
from jointsurv.report import results
from jointsurv.spec.no_event import require_events
from jointsurv.validation import tables

Fits = Mapping[str, Fit] | Sequence[Fit]


def _named(fits: Fits) -> dict[str, Fit]:
    pairs = fits.items() if isinstance(fits, Mapping) else enumerate(fits)
    return {str(name): fit for name, fit in pairs}


def compare(fits: Fits) -> pd.DataFrame:
    """Log-likelihood, AIC and BIC of fits to the same data. Refuses any that cannot be compared."""
    return inference.comparison({name: fit.estimate for name, fit in _named(fits).items()})


def likelihood_ratio_test(first: Fit, second: Fit) -> inference.Test:
    """Test the smaller of two nested fits against the larger. Returns (statistic, df, p_value).

    It is conservative where the smaller sets a variance to zero.
    """
    return inference.likelihood_ratio(first.estimate, second.estimate)


def compare_accuracy(
    fits: Fits,
    visits: Any = None,
    subjects: Any = None,
    *,
    events: Any = None,
    landmark: Landmark,
    horizon: ArrayLike | None = None,
    after: ArrayLike | None = None,
    folds: int | None = None,
    seed: int | None = 0,
    level: float = 0.95,
    entry_groups: int | None = None,
) -> pd.DataFrame:
    """Each later fit's AUC and Brier score less the first fit's, on the same subjects.

    The fits may differ in anything but their causes. Arguments are those of `Fit.accuracy`, and
    with `folds`, those of `Fit.cross_validate`.

    Returns:
        A row for each later `fit`, landmark, horizon, `cause` and `measure`, with the first fit's
        score as the `reference`, this one's `value`, and their difference as the `estimate`, with
        its `std_error`, `lower`, `upper` and `p_value`. Other columns are `Fit.accuracy`'s.
    """
    named = _named(fits)
    if len(named) < 2:
        raise ModelError("A comparison of accuracy needs at least two fits.")
    for fit in named.values():
        require_events(fit.model, "compare_accuracy()")
    (_, first), *others = named.items()
    for name, fit in others:
        if set(fit.causes) != set(first.causes):
            raise ModelError(
                f"The fit '{name}' has the causes {listing(fit.causes)}, and the first has "
                f"{listing(first.causes)}."
            )
    inference.critical_value(level)
    when = (landmark, horizon, after)
    reference, *found = (
        checked_windows(fit, visits, subjects, events, when, entry_groups, folds, seed)
        for fit in named.values()
    )
    return pd.DataFrame(
        {"fit": name} | row
        for (name, fit), windows in zip(others, found, strict=True)
        for pair in zip(reference, windows, strict=True)
        for row in tables.differences(*pair, first.causes, fit.causes, level)
    )


def results_table(
    fits: Fit | Fits,
    visits: Any = None,
    subjects: Any = None,
    *,
    events: Any = None,
    per: Units = None,
    level: float = 0.95,
    digits: int = 3,
) -> pd.DataFrame:
    """A paper's table of one fit, or of several side by side, as text for `write_table`.

    Its rows are the hazard ratios, the markers' parameters, the random effects, and counts. Each
    fit has a column of estimates with intervals, and one of p-values.

    Args:
        fits: A fit, a list of fits, or a dict of them by the names that head their columns.
        visits: As for `Fit.hazard_ratios`.
        subjects: As for `Fit.hazard_ratios`.
        events: As for `Fit.hazard_ratios`.
        per: As for `Fit.hazard_ratios`. A term need be in only one of the fits.
        level: The intervals' coverage.
        digits: Significant digits.
    """
    if isinstance(fits, Fit):
        fits = {"": fits}
    elif not isinstance(fits, Mapping):
        fits = {f"Model {number}": fit for number, fit in enumerate(fits, 1)}
    if not fits:
        raise ModelError("There are no fits to tabulate.")
    joint = {name: fit for name, fit in fits.items() if fit.model.has_events}
    own_terms = {name: set(fit.hazard_ratios().term) for name, fit in joint.items()}
    anywhere = set().union(*own_terms.values())
    columns = {}
    for name, fit in fits.items():
        if name not in joint:
            columns[str(name)] = (
                usable(fit, "a table"),
                pd.DataFrame(columns=["term", "per", "per_sd"]),
            )
            continue
        units = per
        if isinstance(per, Mapping):
            units = {
                t: unit for t, unit in per.items() if t in own_terms[name] or t not in anywhere
            }
        ratios = fit.hazard_ratios(visits, subjects, events=events, per=units, level=level)
        columns[str(name)] = (usable(fit, "a table"), ratios)
    return results.side_by_side(columns, level, digits)
