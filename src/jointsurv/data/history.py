"""What happened to subjects beyond a first event: their stays in states, and their recurrences."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from jointsurv.arrays import Floats, Ints, Mask, offsets_of, owners
from jointsurv.data import _marshal

CENSORED = -1


@dataclass(frozen=True)
class Times:
    """Events, sorted by subject and then by time."""

    offsets: Ints
    time: Floats

    @property
    def subject(self) -> Ints:
        return owners(self.offsets)

    def of(self, subjects: Ints) -> "Times":
        offsets, rows = _marshal.take_groups(self.offsets, subjects)
        return Times(offsets, self.time[rows])

    def where(self, keep: Mask) -> "Times":
        return Times(offsets_of(self.subject[keep], len(self.offsets) - 1), self.time[keep])


@dataclass(frozen=True)
class Stays:
    """Each subject's stays in states, end to end from their entry.

    The last is always censored, so one that begins as follow-up ends has no length.
    """

    offsets: Ints
    start: Floats
    stop: Floats
    state: Ints  # A place among the model's states. After a plain cause it is 1.
    ending: Ints  # A place in the cohort's `causes`, or CENSORED.
    # By interval-censored transition: when it was last known not to have happened in each stay.
    last_seen: Mapping[str, Floats]

    @property
    def subject(self) -> Ints:
        return owners(self.offsets)

    def rows(self, offsets: Ints, rows: Ints | Mask) -> "Stays":
        """A copy of some rows, which the offsets then share among subjects."""
        last_seen = {label: times[rows] for label, times in self.last_seen.items()}
        start, stop = self.start[rows], self.stop[rows]
        return Stays(offsets, start, stop, self.state[rows], self.ending[rows], last_seen)

    def of(self, subjects: Ints) -> "Stays":
        return self.rows(*_marshal.take_groups(self.offsets, subjects))

    @classmethod
    def event_free(cls, entry: Floats, until: Floats) -> "Stays":
        count = len(entry)
        states, endings = np.zeros(count, dtype=np.int64), np.full(count, CENSORED)
        return cls(np.arange(count + 1), entry, until, states, endings, {})


@dataclass(frozen=True)
class History:
    stays: Stays
    recurrences: Mapping[str, Times]  # Each is at risk from entry to the end.

    @property
    def end(self) -> Floats:
        return self.stays.stop[self.stays.offsets[1:] - 1]

    @property
    def first_stays(self) -> tuple[Floats, Ints]:
        """Their stops and endings."""
        first = self.stays.offsets[:-1]
        return self.stays.stop[first], self.stays.ending[first]

    def of(self, subjects: Ints) -> "History":
        recurrences = {name: times.of(subjects) for name, times in self.recurrences.items()}
        return History(self.stays.of(subjects), recurrences)

    def until(self, entry: Floats, landmark: Floats) -> "History":
        """The recurrences up to each landmark, supposing no other event by then."""
        recurrences = {
            name: times.where(times.time <= landmark[times.subject])
            for name, times in self.recurrences.items()
        }
        return History(Stays.event_free(entry, landmark), recurrences)

    def shifted(self, shift: Floats) -> "History":
        """With each subject's times earlier by their shift."""
        stays, by_stay = self.stays, shift[self.stays.subject]
        last_seen = {label: times - by_stay for label, times in stays.last_seen.items()}
        return History(
            replace(
                stays, start=stays.start - by_stay, stop=stays.stop - by_stay, last_seen=last_seen
            ),
            {n: Times(t.offsets, t.time - shift[t.subject]) for n, t in self.recurrences.items()},
        )

    def checksum(self, weights: Floats) -> float:
        """A sum that tells these histories from others with the same first events."""
        stays = self.stays
        by_stay = stays.start + sum(map(np.nan_to_num, stays.last_seen.values()))
        recurrences = sum(weights[t.subject] @ t.time for t in self.recurrences.values())
        return float(weights[stays.subject] @ by_stay + recurrences)
