"""The treatments of delayed entry: which stretch of time each integral covers."""

from dataclasses import dataclass


@dataclass(frozen=True)
class EntryTreatment:
    description: str
    # Whether the numerator has survival from the origin to entry, and the denominator has too.
    survives: bool = False
    divides: bool = False
    restarts: bool = False  # Whether each subject's times are counted from their entry.

    @property
    def ignores(self) -> bool:
        """Whether time before entry counts as observed."""
        return self.survives and not self.divides


ENTRY_TREATMENTS = {
    "entrants": EntryTreatment("conditional on survival to entry", survives=True, divides=True),
    "source": EntryTreatment("at risk from entry, with no survival-to-entry denominator"),
    "ignore": EntryTreatment("as if everyone were followed from the origin", survives=True),
    "reset": EntryTreatment("each subject's clock restarts at entry", restarts=True),
}
