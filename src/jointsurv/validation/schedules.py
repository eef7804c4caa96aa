"""When predictions are made and judged: common landmarks, or each subject's own."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jointsurv.arrays import Floats
from jointsurv.data.cohort import Cohort
from jointsurv.data.columns import shown
from jointsurv.errors import ModelError
from jointsurv.prediction import histories, landmarks
from jointsurv.prediction.landmarks import Landmark
from jointsurv.spec import expressions
from jointsurv.spec.model import Specification

_FEW = 20  # So few times may be meant for everyone, however small the cohort.


class Schedule(NamedTuple):
    """A landmark and a sorted row of horizons for each subject, on the formulas' clock."""

    landmarks: Floats
    horizons: Floats
    keys: list[dict[str, Any]]  # What a table calls each horizon, with its landmark.


def _common(times: Any, name: str, cohort: Cohort) -> Floats:
    by_id = isinstance(times, pd.Series) and times.index.name == cohort.ids.name
    if by_id or np.size(times) >= max(len(cohort), _FEW):
        raise ModelError(
            f"{name} seems to hold a time for each subject, but each would be used for everyone. "
            'For their own, give landmark= as a Series by id or as text, such as "entry + 2", and '
            "after= as a number."
        )
    return landmarks.sorted_times(times, name)


def _own(spec: Specification, cohort: Cohort, table: Any, landmark: Any) -> Floats:
    """On the user's clock. Entry is known to the cohort, and any other column to the table."""
    if not isinstance(landmark, str):
        return landmarks.by_id(landmark, cohort.ids)
    text = landmarks.as_expression(landmark, spec.columns)
    names = [*expressions.variables(text)]
    if names == [shown(spec.outcome.entry or "entry")] or (names == ["entry"] and table is None):
        return np.asarray(expressions.evaluate(text, lambda _: cohort.entry + cohort.shift))
    if table is None:
        raise ModelError(
            f"Of the fitted data, a landmark can name only the time of entry. For '{landmark}', "
            "pass visits and subjects, or a Series by id."
        )
    return np.asarray(histories.landmarks_in(spec, table, landmark).reindex(cohort.ids), float)


def schedules(
    spec: Specification,
    cohort: Cohort,
    table: Any,
    landmark: Landmark,
    horizon: ArrayLike | None,
    after: ArrayLike | None,
) -> list[Schedule]:
    """One for each landmark. `table` is the user's table of subjects, if they passed one."""
    if (horizon is None) == (after is None):
        raise ModelError("Give either horizon=, on the model's clock, or after=, since a landmark.")
    name = "horizon" if after is None else "after"
    ends = _common(horizon if after is None else after, name, cohort)
    if after is not None and ends[0] <= 0:
        raise ModelError("after must be positive.")

    if isinstance(landmark, str | Mapping | pd.Series):
        own = landmarks.require_known(_own(spec, cohort, table, landmark), cohort.ids)
        own = own - cohort.shift
        horizons = ends + (-cohort.shift if after is None else own)[:, None]
        label = landmark if isinstance(landmark, str) else "own"
        return [Schedule(own, horizons, [{"landmark": label, name: end} for end in ends])]

    starts = _common(landmark, "landmark", cohort)
    if after is None and (ends[0] <= starts[0] or ends[-1] <= starts[-1]):
        raise ModelError(
            "Each horizon must follow a landmark, and each landmark precede a horizon. For times "
            "counted from each landmark, pass after= in place of horizon=."
        )
    found = []
    for start in starts:
        later = ends[ends > start] if after is None else start + ends
        keys = [{"landmark": start, "horizon": end} for end in later]
        horizons = np.broadcast_to(later, (len(cohort), len(later)))
        found.append(Schedule(np.full(len(cohort), start), horizons, keys))
    return found
