"""Fits that run away because the origin lies long before anyone is observed.

Carried back to such an origin, random slopes spread the hazard over many orders of magnitude. Much
of the source population then dies at once, entrants come from its far tail, and the likelihood
creeps along a ridge on ever larger grids.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from jointsurv.arrays import Floats
from jointsurv.data.cohort import Cohort
from jointsurv.data.shards import Shards
from jointsurv.design.layout import Layout
from jointsurv.design.points import Points
from jointsurv.design.process import Process

# Standard deviations of the log hazard after an origin that is far, and after one that is not.
_SPREAD_IF_FAR = 5.5
_SPREAD_IF_NEAR = 12
# A wide spread is harmless if the hazard there is so low that it removes less than this share.
_REMOVED = 0.02
_SUBJECTS = 64
_SHARES = (0.05, 0.25, 0.5)  # Of the time before entry: where the spread is taken.


def is_far(layout: Layout) -> bool:
    """Whether the time before the earliest entry is long beside the time that is observed."""
    encoding = layout.encoding
    return 3 * encoding.first_entry > encoding.last_exit - encoding.first_entry


def advice(layout: Layout) -> str:
    """What to do about the origin."""
    origin = layout.spec.clock_origin
    first_entry = layout.encoding.first_entry + origin
    other_scale = "count time from entry, with the age at entry as a covariate"
    if not is_far(layout):
        return f'Take a later origin, with drop="entry_before_origin", or {other_scale}.'
    return (
        f"No one is observed between the origin, {origin:g}, and the earliest entry, "
        f"{first_entry:.6g}. Pass origin={np.floor(first_entry):g} or later, or {other_scale}."
    )


@dataclass(frozen=True)
class EarlySpread:
    """A limit on how much a cause's hazard varies between subjects, long before entry."""

    layout: Layout
    cause: Process
    columns: Floats  # Subjects by the cause's terms.
    lengths: Floats  # Of the stretches that they stand for.

    @property
    def message(self) -> str:
        return (
            f"The origin is the cause: carried back to it, the hazard of '{self.cause.label}' "
            "varies between subjects past any plausible size, so the data cannot say what "
            f"population the entrants came from. {advice(self.layout)}"
        )

    def is_passed(self, parameters: Floats, effects: Floats) -> bool:
        terms = self.cause.predictor
        multipliers = np.append(parameters, 1)[[term.multiplier for term in terms]]
        log_hazards = (self.columns * multipliers) @ effects[[term.effect for term in terms]]
        spread = float(np.sqrt(np.mean(np.sum(log_hazards[:, 1:] ** 2, axis=1))))
        if spread <= (_SPREAD_IF_FAR if is_far(self.layout) else _SPREAD_IF_NEAR):
            return False
        return bool(ndtr((log_hazards[:, 0] + np.log(self.lengths)) / spread).mean() > _REMOVED)


def _early_columns(cohort: Cohort, cause: Process, share: float) -> tuple[Floats, Floats]:
    """At a share of some subjects' time before entry, with a tenth of that time."""
    delayed = np.flatnonzero(cohort.entry > cohort.origin)
    chosen = delayed[:: len(delayed) // _SUBJECTS + 1].copy()
    waits = cohort.entry[chosen] - cohort.origin
    points = Points(cohort, chosen, share * waits)
    return points.matrix([term.pieces for term in cause.predictor]).T, waits / 10


def limits(layout: Layout, shards: Shards[Cohort], cause: Process) -> list[EarlySpread]:
    """None unless the likelihood holds the cause's hazard before entry."""
    if not (layout.spec.entry.divides and cause.exposure.selects and layout.n_factors):
        return []
    found = (shards.first(_early_columns, cause, share) for share in _SHARES)
    return [EarlySpread(layout, cause, *early) for early in found if len(early[0])]
