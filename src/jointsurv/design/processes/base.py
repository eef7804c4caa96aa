"""What a kind of process states."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from jointsurv.data.cohort import Cohort
from jointsurv.data.spells import Spells
from jointsurv.spec.model import Specification


@dataclass(frozen=True)
class Exposure:
    """When a process is at risk, and on what clock. Equal exposures share their time nodes."""

    noun: ClassVar[str]  # What such a process is called.
    resets: bool = False  # Whether its baseline reads the time since each spell's zero.

    @classmethod
    def of(cls, spec: Specification, label: str) -> Self | None:
        """The exposure of a model's process, if that is of this kind."""
        raise NotImplementedError

    @property
    def selects(self) -> bool:
        """Whether only those enter who have had no such event since the origin.

        If so, each subject's first spell starts at their entry.
        """
        return False

    def spells(self, cohort: Cohort) -> Spells:
        """The time at risk after entry."""
        raise NotImplementedError

    def events(self, cohort: Cohort, label: str) -> Spells:
        """The spells that end in an event of one of its processes."""
        spells = self.spells(cohort)
        place = cohort.causes.index(label) if label in cohort.causes else len(cohort.causes)
        return spells.where(np.flatnonzero(spells.ending == place))
