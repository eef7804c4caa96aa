"""Competing causes: follow-up ends at the first event of any."""

from dataclasses import dataclass
from typing import Self

from jointsurv.data.cohort import Cohort
from jointsurv.data.spells import Spells
from jointsurv.design.processes.base import Exposure
from jointsurv.spec.model import Specification


@dataclass(frozen=True)
class UntilFirstEvent(Exposure):
    noun = "cause"

    @classmethod
    def of(cls, spec: Specification, label: str) -> Self:
        return cls()

    @property
    def selects(self) -> bool:
        return True

    def spells(self, cohort: Cohort) -> Spells:
        return Spells.to_first_event(cohort)
