"""Stretches of subjects' time."""

from dataclasses import dataclass, replace

import numpy as np

from jointsurv.arrays import Floats, Ints, Mask
from jointsurv.data.cohort import CENSORED, Cohort


@dataclass(frozen=True)
class Spells:
    """Intervals (start, stop] on the formulas' clock, sorted by subject and then by time."""

    subject: Ints
    start: Floats
    stop: Floats
    ending: Ints  # The event at its stop: a place in the cohort's `causes`, or CENSORED.
    zero: Floats | None = None  # Where baselines' clocks start, if not at the origin.

    @classmethod
    def event_free(cls, start: Floats, stop: Floats) -> "Spells":
        """One for each subject."""
        return cls(np.arange(len(start)), start, stop, np.full(len(start), CENSORED))

    @classmethod
    def to_first_event(cls, cohort: Cohort) -> "Spells":
        return cls(np.arange(len(cohort)), cohort.entry, cohort.exit, cohort.cause)

    def where(self, rows: Ints | Mask) -> "Spells":
        zero = None if self.zero is None else self.zero[rows]
        return Spells(
            self.subject[rows], self.start[rows], self.stop[rows], self.ending[rows], zero
        )

    def from_origin(self, origin: float) -> "Spells":
        """With each subject's first spell taken back to the origin."""
        is_first = np.diff(self.subject, prepend=-1) > 0
        return replace(self, start=np.where(is_first, origin, self.start))
