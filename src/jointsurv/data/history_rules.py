"""Subjects' events into a checked History."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jointsurv.arrays import Floats, Ints, Mask, offsets_of
from jointsurv.data import _marshal
from jointsurv.data.cohort import Rows
from jointsurv.data.events import EventReader
from jointsurv.data.history import CENSORED, History, Stays, Times
from jointsurv.data.periods import Periods
from jointsurv.data.sources import Sources
from jointsurv.data.subjects import Subjects
from jointsurv.spec import limits
from jointsurv.spec.histories import VISITS


class HistoryReader:
    """Times are on the user's clock. `status` is each row's place among the labels, or CENSORED."""

    def __init__(
        self,
        subjects: Subjects,
        periods: Periods,
        status: Ints,
        labels: Sequence[str],
        events: Sources,
    ) -> None:
        self._subjects = subjects
        self._periods = periods
        self._histories = histories = subjects.spec.histories
        plain = [name for name in labels if name not in histories.recorded]
        self.causes = tuple(histories.transitions or dict.fromkeys([*plain, *histories.last_seen]))
        # What a stay can end in: a state, or a plain cause.
        self._targets = histories.states or self.causes
        self._events = EventReader(subjects, periods)
        self._events.add_given(events)
        for name, text in histories.row_events(subjects.spec.outcome).items():
            self._events.add_marked_rows(name, text)
        status = status[periods.rows]
        for code, name in enumerate(labels):
            subject = periods.subject[status == code]
            if name not in (*self._targets, *histories.recorded):
                self._refuse_status(name, subject)
            self._events.add(name, subject, periods.stop[status == code])

    def _refuse_status(self, name: str, subject: Ints) -> None:
        censored = self._subjects.spec.censored_label
        self._subjects.refuse(
            subject,
            f"The status is '{name}', which is neither a state nor the censoring label "
            f"'{censored}',",
            f"The states are {', '.join(self._targets)}. Name the label with censored=.",
        )

    def _sorted(self, subject: Ints, time: Floats) -> tuple[Ints, Mask]:
        """The order of some events, and which of them are at the time of the one before."""
        order = _marshal.group_rows(subject, time, len(self._subjects))[1]
        subject = subject[order]
        time = time[order]
        close = self._subjects.coincide(subject, time, np.roll(time, 1))
        return order, close & (np.diff(subject, prepend=-1) == 0)

    def _recurrences(self, name: str) -> Times:
        subject, time = self._events.gathered(name)
        order, repeated = self._sorted(subject, time)
        remedy = "Remove the repeat, or move it if it is another event."
        self._subjects.refuse(
            subject[order][repeated], f"'{name}' happens twice at one time", remedy
        )
        return Times(offsets_of(subject, len(self._subjects)), time[order])

    def _visits(self, visits: Rows) -> Times:
        """The distinct times after entry at which any marker was measured."""
        subject = visits.subject
        seen = np.any([~np.isnan(y) for y in visits.measured.values()], axis=0)
        times = Times(visits.offsets, visits.time).where(
            seen & (visits.time > self._periods.entry[subject])
        )
        return times.where(~self._sorted(times.subject, times.time)[1])

    def _moves(self) -> tuple[Ints, Floats, Ints]:
        """Subjects, times and targets, in order. At one time, a state with no way out is last."""
        sources = {source for source, _ in self._histories.transitions.values()}
        codes = sorted(range(len(self._targets)), key=lambda k: self._targets[k] not in sources)
        found = [(np.empty(0, dtype=np.int64), np.empty(0))]
        found += [self._events.gathered(self._targets[code]) for code in codes]
        subject, time = (np.concatenate(part) for part in zip(*found, strict=True))
        target = np.repeat([0, *codes], [len(part[0]) for part in found])
        order = self._sorted(subject, time)[0]
        at_once = np.diff(time[order], prepend=-np.inf) <= self._subjects.slack[subject[order]]
        at_once &= np.diff(subject[order], prepend=-1) == 0
        # A status and a table may both give the last event.
        order = order[~(at_once & (np.diff(target[order], prepend=-1) == 0))]
        return subject[order], time[order], target[order]

    def _stays(self) -> Stays:
        subject, time, target = self._moves()
        count = len(self._subjects)
        offsets = offsets_of(subject, count) + np.arange(count + 1)
        ended = np.arange(len(subject)) + subject
        start, stop = np.empty((2, offsets[-1]))
        start[offsets[:-1]] = self._periods.entry
        stop[offsets[1:] - 1] = self._periods.end
        stop[ended] = start[ended + 1] = time
        state = np.zeros(len(start), dtype=np.int64)
        ending = np.full(len(start), CENSORED)
        if self._histories.transitions:
            state[ended + 1] = target
            ending[ended] = self._transitions(subject, state[ended], target)
        else:
            state[ended + 1] = 1
            ending[ended] = target
        return Stays(offsets, start, stop, state, ending, {})

    def _transitions(self, subject: Ints, source: Ints, target: Ints) -> Ints:
        states = self._targets
        table = np.full((len(states), len(states)), CENSORED)
        for place, label in enumerate(self.causes):
            table[self._histories.ends(label)] = place
        found = table[source, target]
        for row in np.flatnonzero((found == CENSORED) & self._subjects.keep[subject])[:1]:
            same = (source == source[row]) & (target == target[row])
            move = f"'{states[source[row]]} -> {states[target[row]]}'"
            remedy = "Add it to the model, or correct the history."
            if source[row] == target[row]:
                remedy = (
                    "A status is the state entered as its row stops. A row that stops with no "
                    f"change of state takes '{self._subjects.spec.censored_label}'."
                )
            problem = f"The model lacks the transition {move}, which happens"
            self._subjects.refuse(subject[same], problem, remedy)
        return found

    def _last_seen(self, stays: Stays, label: str, column: str) -> Floats:
        """From the row in which each stay stops. A time before the stay says no more than it."""
        subjects = self._subjects
        subject = stays.subject
        by_row = subjects.times(subjects.columns, column, subjects.row_subject)
        times = self._periods.values(column, by_row)[self._periods.holding(subject, stays.stop)]
        is_late = (times > stays.stop) & (times <= stays.stop + subjects.slack[subject])
        times = np.where(is_late | subjects.coincide(subject, times, stays.stop), stays.stop, times)
        is_empty = (stays.stop == stays.start) & (stays.ending == CENSORED)
        needed = (stays.state == self._histories.ends(label)[0]) & ~is_empty
        subjects.exclude(
            subject[needed & np.isnan(times)], f"'{column}' is missing", "missing_times"
        )
        self._subjects.refuse(
            subject[needed & (times > stays.stop)],
            f"The interval for '{label}' ends before it starts, at '{column}',",
            "That column holds the last time at which it was known not to have happened.",
        )
        return np.asarray(np.maximum(times, stays.start))

    def _check(self, stays: Stays) -> None:
        subject = stays.subject
        is_uncertain = np.zeros(len(subject), dtype=bool)
        intervals = np.zeros(len(self._subjects))
        for label, times in stays.last_seen.items():
            is_open = (stays.state == self._histories.ends(label)[0]) & (times < stays.stop)
            is_uncertain |= is_open & np.append(np.equal(self.causes, label), False)[stays.ending]
            intervals = np.maximum(intervals, np.bincount(subject, is_open))
        self._subjects.refuse(
            np.flatnonzero(intervals > limits.INTERVALS),
            f"One transition has more than {limits.INTERVALS} censoring intervals",
        )
        is_instant = self._subjects.coincide(subject, stays.start, stays.stop)
        is_instant[stays.offsets[:-1]] = False
        self._subjects.refuse(
            subject[is_instant & (stays.ending != CENSORED) & ~np.roll(is_uncertain, 1)],
            "Two transitions happen at one time",
            "Move the first one earlier, such as by half a day.",
        )
        left = [self._histories.ends(label)[0] for label in self.causes]
        goes_on = stays.stop - stays.start > self._subjects.slack[subject]
        self._subjects.refuse(
            subject[goes_on & (stays.state > 0) & ~np.isin(stays.state, left)],
            "Follow-up goes on after an event that nothing can follow",
        )

    def read(self, visits: Rows) -> History:
        histories = self._histories
        stays = self._stays()
        last_seen = {
            label: self._last_seen(stays, label, c) for label, c in histories.last_seen.items()
        }
        stays = replace(stays, last_seen=last_seen)
        self._check(stays)
        recurrences = {name: self._recurrences(name) for name in histories.recorded}
        if histories.has_visits:
            recurrences[VISITS] = self._visits(visits)
        return History(stays, recurrences)
