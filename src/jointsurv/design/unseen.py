"""Histories with interval-censored transitions, as weighted sums of histories with exact times.

A transition that was seen at B, and known not to have happened at A, has a path for each node of a
rule over (A, B). One that was never seen may still have come between A and the end of the stay, if
what ended the stay can follow it. That adds such paths to the one in which it did not come.
"""

from dataclasses import dataclass, replace

import numpy as np

from jointsurv.arrays import Floats, Ints, Mask, offsets_of, owners
from jointsurv.data.cohort import CENSORED, Cohort
from jointsurv.data.history import Stays
from jointsurv.design.cuts import Cuts
from jointsurv.design.layout import Layout
from jointsurv.design.predictor import find_cuts
from jointsurv.design.time_rule import TimeRule

_IMPOSSIBLE = -2


@dataclass(frozen=True)
class ExactPaths:
    cohort: Cohort  # With a subject for each path.
    offsets: Ints  # Of each real subject's paths.
    log_weights: Floats


class _Expansion:
    """The paths so far, some of which may still have intervals."""

    def __init__(
        self, layout: Layout, cohort: Cohort, stays: Stays, rule: TimeRule, more: Cuts
    ) -> None:
        self._layout = layout
        self._histories = layout.spec.histories
        self._cohort = cohort
        self._rule = rule
        self._cuts = find_cuts(layout.hazards, cohort, cohort.end - cohort.origin) + more
        self.stays = stays
        self.subject = np.arange(len(cohort))
        self.log_weights = np.zeros(len(cohort))

    def _endings_after(self, label: str) -> Ints:
        """What each ending of a stay, and lastly censoring, is if the transition came first."""
        ends, causes = self._histories.ends, self._cohort.causes
        onward = {ends(c)[1]: k for k, c in enumerate(causes) if ends(c)[0] == ends(label)[1]}
        return np.array([*(onward.get(ends(c)[1], _IMPOSSIBLE) for c in causes), CENSORED])

    def _first_open(self, label: str, seen: bool) -> Ints:
        """Each path's first stay that has such an interval."""
        stays, causes = self.stays, self._cohort.causes
        if seen:
            fits: Mask = stays.ending == causes.index(label)
        else:
            fits = self._endings_after(label)[stays.ending] != _IMPOSSIBLE
        fits &= stays.state == self._histories.ends(label)[0]
        rows = np.flatnonzero(fits & (stays.last_seen[label] < stays.stop))
        return rows[np.diff(stays.subject[rows], prepend=-1) > 0]

    def _nodes(self, label: str, rows: Ints, leaves: Floats) -> tuple[Ints, Floats, Floats]:
        """Each node's place among the rows, time and weight.

        The next stay lasts until `leaves`. On a clock that resets, its hazards have their knots and
        any singularity at times measured back from there, and so do the later half of the nodes.
        """
        origin, stays, rule = self._cohort.origin, self.stays, self._rule
        lower, upper = stays.last_seen[label][rows] - origin, stays.stop[rows] - origin
        subject = self.subject[stays.subject[rows]]
        offsets, starts, stops = self._cuts.panels(len(self._cohort), subject, lower, upper)
        interval, leaves = owners(offsets), leaves - origin
        resetting = [
            process.baseline
            for process in self._layout.processes
            if process.exposure.resets
            and process.label in self._histories.transitions
            and self._histories.ends(process.label)[0] == self._histories.ends(label)[1]
        ]
        middle = (lower + upper) / 2 if resetting else upper
        knots = [knot for baseline in resetting for knot in baseline.cuts]
        more = np.column_stack([middle, leaves[:, None] - knots])
        cuts = Cuts(np.empty(0), np.repeat(np.arange(len(rows)), more.shape[1]), more.ravel())
        offsets, starts, stops = cuts.panels(len(rows), interval, starts, stops)
        interval = interval[owners(offsets)]
        back, end = starts >= middle[interval], leaves[interval]
        offsets, times, weights = rule.filled(
            np.where(back, end - stops, starts), np.where(back, end - starts, stops)
        )
        panel = owners(offsets)
        # A node must not round onto the end, where the next stay would have no length.
        times = origin + np.where(back[panel], end[panel] - times, times)
        latest = np.nextafter(stays.stop[rows], -np.inf)[interval[panel]]
        return interval[panel], np.minimum(times, latest), weights

    def _branch(self, paths: Ints, log_weights: Floats, keep: bool) -> Ints:
        """Add a copy of a path for each time that it is named, and return the copies' places."""
        kept = np.ones(len(self.subject), dtype=bool)
        kept[paths] = keep
        source = np.concatenate([np.flatnonzero(kept), paths])
        order = np.argsort(source, kind="stable")
        self.stays = self.stays.of(source[order])
        self.subject = self.subject[source[order]]
        self.log_weights = np.append(self.log_weights[kept], self.log_weights[paths] + log_weights)[
            order
        ]
        return np.flatnonzero(order >= kept.sum())

    def _interpose(self, label: str, rows: Ints, times: Floats) -> Ints:
        """Make each row two, of which the first ends in the transition. Returns those."""
        stays = self.stays
        source = np.sort(np.append(np.arange(len(stays.stop)), rows))
        stays = self.stays = stays.rows(
            offsets_of(stays.subject[source], len(self.subject)), source
        )
        rows = rows + np.arange(len(rows))
        stays.state[rows + 1] = self._histories.ends(label)[1]
        stays.ending[rows + 1] = self._endings_after(label)[stays.ending[rows]]
        stays.ending[rows] = self._cohort.causes.index(label)
        for last_seen in stays.last_seen.values():
            last_seen[rows + 1] = np.fmax(last_seen[rows], times)
        return rows

    def resolve(self, label: str, seen: bool) -> bool:
        """Give one more of each path's intervals exact times. Returns whether any had one."""
        rows, stays = self._first_open(label, seen), self.stays
        if not len(rows):
            return False
        interval, times, weights = self._nodes(label, rows, stays.stop[rows + seen])
        paths = stays.subject[rows]
        within = (rows - stays.offsets[paths])[interval]
        last_seen = stays.last_seen[label].copy()
        last_seen[rows] = stays.stop[rows]
        self.stays = replace(stays, last_seen={**stays.last_seen, label: last_seen})
        copies = self._branch(paths[interval], np.log(weights), keep=not seen)
        rows = self.stays.offsets[copies] + within
        rows = rows if seen else self._interpose(label, rows, times)
        self.stays.start[rows + 1] = times
        for ends in (self.stays.stop, *self.stays.last_seen.values()):
            ends[rows] = times
        return True


def unseen_causes(layout: Layout) -> list[str]:
    """The first events whose times are not known exactly."""
    return [c.label for c in layout.causes if c.label in layout.spec.histories.last_seen]


def exact_paths(
    layout: Layout, cohort: Cohort, rule: TimeRule, more: Cuts | None = None
) -> ExactPaths | None:
    """None if every history is exact already. No panel of the rule spans one of `more` cuts."""
    history = cohort.history
    if history is None or not history.stays.last_seen:
        return None
    paths = _Expansion(layout, cohort, history.stays, rule, more or Cuts.at([]))
    labels = history.stays.last_seen
    # What came unseen goes first, since it changes which transition was the one seen.
    while any(paths.resolve(label, seen) for seen in (False, True) for label in labels):
        pass
    if paths.stays is history.stays:
        return None
    copies = cohort.of(paths.subject)
    assert copies.history is not None
    exact = replace(copies.history, stays=replace(paths.stays, last_seen={}))
    offsets = offsets_of(paths.subject, len(cohort))
    return ExactPaths(copies.with_history(exact), offsets, paths.log_weights)
