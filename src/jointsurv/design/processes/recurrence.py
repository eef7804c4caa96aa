"""Recurrent events: at risk from entry to the end of follow-up, whatever has happened."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from jointsurv.arrays import owners
from jointsurv.data.cohort import CENSORED, Cohort
from jointsurv.data.history import Times
from jointsurv.data.spells import Spells
from jointsurv.design.processes.base import Exposure
from jointsurv.spec.model import Specification


@dataclass(frozen=True)
class WhileFollowed(Exposure):
    """A clock that resets starts at entry, since earlier events are unknown."""

    noun = "recurrent event"
    label: str = ""  # Whose events reset the clock. Processes on the common one share their nodes.

    @classmethod
    def of(cls, spec: Specification, label: str) -> Self | None:
        if label not in spec.histories.recurrent:
            return None
        return cls(True, label) if spec.histories.resets(label) else cls()

    def _gaps(self, cohort: Cohort, times: Times) -> Spells:
        """From entry to each event in turn, which is the ending 0, and from the last to the end."""
        offsets = times.offsets + np.arange(len(cohort) + 1)
        start = np.insert(times.time, times.offsets[:-1], cohort.entry)
        stop = np.insert(times.time, times.offsets[1:], cohort.end)
        ending = np.insert(np.zeros(len(times.time), dtype=np.int64), times.offsets[1:], CENSORED)
        return Spells(owners(offsets), start, stop, ending, start if self.resets else None)

    def spells(self, cohort: Cohort) -> Spells:
        if cohort.history is None:
            return Spells.event_free(cohort.entry, cohort.entry).where(np.arange(0))
        if self.resets:
            return self._gaps(cohort, cohort.history.recurrences[self.label])
        return Spells.event_free(cohort.entry, cohort.end)

    def events(self, cohort: Cohort, label: str) -> Spells:
        if cohort.history is None:
            return self.spells(cohort)
        gaps = self._gaps(cohort, cohort.history.recurrences[label])
        return gaps.where(gaps.ending != CENSORED)
