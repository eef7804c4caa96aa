"""Refusing visit covariates that are really functions of time, with the term to write.

The hazard holds a visit covariate flat from one visit to the next. That is right for a dose or a
diagnosis, and wrong for a precomputed `year * trt`, hinge, age or spline basis.
"""

from collections.abc import Iterable, Mapping

from jointsurv.data.cohort import Cohort
from jointsurv.data.moving import patterns
from jointsurv.data.moving.paths import FEWEST, Paths, sample_paths
from jointsurv.data.moving.terms import exact_term
from jointsurv.data.shards import Shards
from jointsurv.errors import DataError

# A pattern may not show in fewer intervals between visits than these, in all or for each subject.
_FEW_INTERVALS = 300
_FEW_EACH = 3


def _likely_term(paths: Paths, time: str) -> str | None:
    """A term of the kind whose pattern the paths show, if they show any."""
    if patterns.counts_visits(paths):
        return None
    clock = patterns.common_curve(paths, time)
    if paths.is_factor:
        return clock and f"terms such as I({clock} > 2)"
    if patterns.has_one_slope(paths):
        return f"a term such as I({clock or f'age_at_origin + {time}'})"
    if clock or patterns.is_smooth(paths):
        inner = clock or f"age_at_origin + {time}"
        return f"the function that it was computed by, such as ns({inner}, df=3)"
    if patterns.is_straight(paths):
        return f"a term such as I(maximum({time} - start, 0)), with start in the subjects table"
    return None


def _term(paths: Paths, time: str) -> str | None:
    """What to write in the column's place, or None if it truly moves in steps."""
    changing = paths.changing
    likely = _likely_term(changing, time)
    is_sparse = len(changing.steps) < max(_FEW_INTERVALS, _FEW_EACH * changing.count)
    if paths.is_factor or not (likely or (is_sparse and changing.n_levels >= FEWEST)):
        return likely
    exact = exact_term(paths, time)
    return str(exact) if exact and (likely or exact.is_complete) else likely


def functions_of_time(
    shards: Shards[Cohort], names: Iterable[str], time: str, n_subjects: int
) -> dict[str, str]:
    """Those of the covariates that move between the visits that give them, with their terms."""
    sampled = {name: sample_paths(shards, name, n_subjects) for name in names}
    return {name: term for name, paths in sampled.items() if paths and (term := _term(paths, time))}


def refuse_held_flat(moving: Mapping[str, str], needed: Iterable[str], time: str) -> None:
    """Refuse any of those functions of time that is needed between visits."""
    for name in needed:
        if name in moving:
            raise DataError(
                f"'{name}' is a function of '{time}', but would be held flat from one visit to the "
                f"next. In its place, write {moving[name]}. If it really moves in steps, give it "
                "in (start, stop] rows of the subjects table."
            )
