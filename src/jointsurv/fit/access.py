"""What a fit's methods share: its estimate once that is usable, and the data to work on."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from jointsurv.data.assembly import assemble
from jointsurv.data.cohort import Cohort, require_subjects
from jointsurv.data.partitions import is_partitioned, shards_of_partitions
from jointsurv.data.shards import Shards, split
from jointsurv.data.sources import as_fitted
from jointsurv.design.unseen import unseen_causes
from jointsurv.errors import DataError, ModelError, listing
from jointsurv.estimation.estimate import Estimate
from jointsurv.estimation.inference import require_converged
from jointsurv.spec.no_event import require_events
from jointsurv.threads import using_threads

if TYPE_CHECKING:
    from jointsurv.fit import Fit


Method = TypeVar("Method", bound=Callable[..., Any])


def needs_events(method: Method) -> Method:
    """Refuse a function of a fit in plain words, if that has markers alone."""

    @wraps(method)
    def checked(fit: Fit, *arguments: Any, **named: Any) -> Any:
        require_events(fit.model, f"{method.__name__}()")
        return method(fit, *arguments, **named)

    return cast(Method, checked)


def require_count(value: Any, least: int, name: str) -> None:
    if not isinstance(value, int | np.integer) or value < least:
        raise ModelError(f"{name} must be a whole number, at least {least}, not {value!r}.")


def usable(fit: Fit, purpose: str) -> Estimate:
    require_converged(fit.estimate, purpose)
    return fit.estimate


@contextmanager
def _reading() -> Iterator[None]:
    """A fit's methods have no argument for what to drop, so no refusal may suggest one."""
    try:
        yield
    except DataError as error:
        message = re.sub(r'pass drop=("\w+")\.$', r"use fit.dropping(\1).", str(error))
        raise DataError(message) from None


def exactly_timed(fit: Fit, purpose: str) -> Estimate:
    """`usable`, for what needs the time of each subject's first event."""
    if labels := unseen_causes(fit.estimate.layout):
        raise ModelError(
            f"'{labels[0]}' is interval-censored, and {purpose} would take the time at which it "
            "was seen for the time at which it happened. event_check and martingale_residuals "
            "allow for the intervals."
        )
    return usable(fit, purpose)


def any_given(*data: Any) -> bool:
    return any(each is not None for each in data)


def cohort_of(fit: Fit, visits: Any, subjects: Any, events: Any) -> Cohort:
    """The given data with their outcomes, read as the fitted data were; or else those."""
    if not any_given(visits, subjects, events):
        if fit.cohort is None:
            raise ModelError("This fit holds no data. Pass visits and subjects.")
        return fit.cohort
    with _reading():
        sources = as_fitted(fit.model, fit.reading, events)
        cohort = assemble(fit.model, visits, subjects, fit.reading, sources)
    require_subjects(len(cohort))
    require_fitted_causes(fit, cohort)
    return cohort


def require_fitted_causes(fit: Fit, cohort: Cohort) -> None:
    if unknown := [c for c in cohort.causes if c not in fit.causes and cohort.had(c).any()]:
        raise DataError(
            f"The data have causes that the fit lacks ({listing(unknown)}). Its causes are "
            f"{listing(fit.causes)}."
        )


def any_cohort(fit: Fit, visits: Any, subjects: Any, events: Any) -> Cohort | None:
    """`cohort_of`, for what can do without."""
    return (
        cohort_of(fit, visits, subjects, events)
        if any_given(visits, subjects, events)
        else fit.cohort
    )


def shards_of(fit: Fit, visits: Any, subjects: Any, events: Any) -> Shards[Cohort]:
    if not is_partitioned(visits, subjects, events):
        return split(cohort_of(fit, visits, subjects, events))
    with _reading():
        sources = as_fitted(fit.model, fit.reading, events)
        return shards_of_partitions(fit.model, visits, subjects, fit.reading, sources)


@contextmanager
def examining(fit: Fit, visits: Any, subjects: Any, events: Any) -> Iterator[Cohort]:
    """`cohort_of`, with the fit's threads in use."""
    with using_threads(fit.threads):
        yield cohort_of(fit, visits, subjects, events)
