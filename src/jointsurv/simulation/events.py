"""What happens to entrants, and how much of it a study sees."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from jointsurv.arrays import Floats, Ints, Mask
from jointsurv.data import _marshal
from jointsurv.data.cohort import Cohort, Rows
from jointsurv.errors import ModelError
from jointsurv.simulation.hazards import Hazards
from jointsurv.spec import limits
from jointsurv.spec.histories import Histories


@dataclass(frozen=True)
class Events:
    """Each has a subject, a time, and its process's place among the layout's."""

    subject: Ints = field(default_factory=lambda: np.empty(0, dtype=np.int64))
    time: Floats = field(default_factory=lambda: np.empty(0))
    process: Ints = field(default_factory=lambda: np.empty(0, dtype=np.int64))

    @classmethod
    def joined(cls, parts: Sequence["Events"]) -> "Events":
        """Sorted by subject and then by time."""
        parts = [cls(), *parts]
        every = cls(
            *map(np.concatenate, zip(*(vars(each).values() for each in parts), strict=True))
        )
        return every.where(np.lexsort((every.time, every.subject)))

    def where(self, rows: Ints | Mask) -> "Events":
        return Events(self.subject[rows], self.time[rows], self.process[rows])


class Course:
    """Draws the events of some of a cohort's subjects, from entry up to their planned exits."""

    def __init__(
        self,
        histories: Histories,
        labels: Sequence[str],
        hazards: Sequence[Hazards],
        cohort: Cohort,
        rng: np.random.Generator,
    ) -> None:
        self._histories = histories
        self._labels = labels
        self._cohort = cohort
        self._rng = rng
        self._recurrent = [each for each in hazards if each.labels[0] in histories.recurrent]
        self._moving = [each for each in hazards if each not in self._recurrent]
        # By process: the states that it leaves and enters. A recurrence has none.
        self.sources, self.targets = np.transpose(
            [
                (-1, -1) if label in histories.recurrent else histories.ends(label)
                for label in labels
            ]
        )

    def _next(
        self, hazards: Hazards, subject: Ints, start: Floats, stop: Floats, zero: Floats
    ) -> Events:
        spells = hazards.spells(subject, start[subject], stop[subject], zero[subject])
        ended = hazards.first_events(spells.where(spells.stop > spells.start), self._rng)
        places = np.array([self._labels.index(label) for label in hazards.labels])
        return Events(ended.subject, ended.stop, places[ended.ending])

    def entrants(self) -> Ints:
        """Those who last from the origin to their entry."""
        cohort = self._cohort
        everyone, origins = np.arange(len(cohort)), np.full(len(cohort), cohort.origin)
        cumulative = sum(
            hazards.cumulative(hazards.spells(everyone, origins, cohort.entry, origins))
            for hazards in self._moving
            if hazards.exposure.selects
        )
        return np.flatnonzero(cumulative < self._rng.exponential(size=len(cohort)))

    def moves(self, subject: Ints) -> Events:
        """Causes or transitions. Those on different clocks race, and the first to come counts."""
        cohort, found = self._cohort, list[Events]()
        now, zero = cohort.entry.copy(), np.full(len(cohort), cohort.origin)
        state = np.zeros(len(cohort), dtype=np.int64)
        while len(subject):
            limits.require(len(found), limits.SIMULATED_EVENTS, "transitions for one subject")
            rivals = []
            for hazards in self._moving:
                at_risk = state[subject] == self.sources[self._labels.index(hazards.labels[0])]
                rivals.append(self._next(hazards, subject[at_risk], now, cohort.exit, zero))
            events = Events.joined(rivals)
            found.append(events := events.where(np.diff(events.subject, prepend=-1) > 0))
            now[events.subject] = zero[events.subject] = events.time
            state[events.subject] = self.targets[events.process]
            subject = events.subject[np.isin(state[events.subject], self.sources)]
        return Events.joined(found)

    def recurrences(self, subjects: Ints, until: Floats) -> Events:
        found = []
        for hazards in self._recurrent:
            now, subject, count = self._cohort.entry.copy(), subjects, 0
            while len(subject):
                limits.require(count := count + 1, limits.SIMULATED_EVENTS, "recurrences a subject")
                found.append(events := self._next(hazards, subject, now, until, now))
                subject = events.subject
                now[subject] = events.time
        return Events.joined(found)

    def is_final(self, moves: Events) -> Mask:
        return ~np.isin(self.targets[moves.process], self.sources)

    def needs_visit(self, moves: Events) -> Mask:
        """The moves that only a visit can reveal."""
        return np.asarray(np.isin(self._labels, list(self._histories.last_seen))[moves.process])

    def as_seen(self, moves: Events, visits: Rows) -> Events:
        """Each interval-censored move at the next visit, unless a later move hides it."""
        subject, needs_visit = moves.subject, self.needs_visit(moves)
        if not needs_visit.any():
            return moves
        row = _marshal.locate(visits.offsets, visits.time, subject, moves.time) + 1
        has_visit = row < visits.offsets[subject + 1]
        visit = np.where(has_visit, np.append(visits.time, 0)[row], np.inf)
        time = np.where(needs_visit, visit, moves.time)
        following = np.where(np.diff(subject, append=-1) == 0, np.roll(time, -1), np.inf)
        seen = Events(subject, time, moves.process).where(time < following)
        is_first = np.diff(seen.subject, prepend=-1) > 0
        targets = self.targets[seen.process]
        known = set(zip(self.sources, self.targets, strict=True))
        if not known >= set(zip(np.where(is_first, 0, np.roll(targets, 1)), targets, strict=True)):
            raise ModelError(
                "Some pass through a state between two visits, and so seem to make a transition "
                "that the model lacks. Add it, or simulate without interval_censored=."
            )
        return seen
