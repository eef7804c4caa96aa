"""Transitions of a multistate model: at risk while in the state that they leave."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from jointsurv.data.cohort import CENSORED, Cohort
from jointsurv.data.spells import Spells
from jointsurv.design.processes.base import Exposure
from jointsurv.spec.model import Specification


@dataclass(frozen=True)
class InState(Exposure):
    noun = "transition"
    state: int = 0

    @classmethod
    def of(cls, spec: Specification, label: str) -> Self | None:
        histories = spec.histories
        if label not in histories.transitions:
            return None
        return cls(histories.resets(label), histories.ends(label)[0])

    @property
    def selects(self) -> bool:
        return self.state == 0

    def spells(self, cohort: Cohort) -> Spells:
        if cohort.history is None:
            return Spells.to_first_event(cohort).where(np.full(len(cohort), self.selects))
        stays = cohort.history.stays
        is_first = np.diff(stays.subject, prepend=-1) > 0
        zero = np.where(is_first, cohort.origin, stays.start) if self.resets else None
        spells = Spells(stays.subject, stays.start, stays.stop, stays.ending, zero)
        counts = is_first | (stays.stop > stays.start) | (stays.ending != CENSORED)
        return spells.where((stays.state == self.state) & counts)
