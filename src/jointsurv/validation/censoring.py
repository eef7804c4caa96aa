"""Weights that let those whose outcome at a horizon is known stand for those who were censored.

Where follow-up runs for a set time from entry, early entrants are censored first. They also have
the longest histories, and so the best predictions. So the chance of staying uncensored is estimated
within groups of similar entry times, which assumes nothing about how the two are related.
"""

from dataclasses import dataclass

import numpy as np

from jointsurv.arrays import Floats, Ints, Mask, group_sums, quantile_groups

_MOST_GROUPS = 20
# A group must keep this many to the horizon, and this part of the share that the whole set keeps.
# Otherwise a few would carry great weights, or nobody would stand for the censored at all.
_FEWEST_FOLLOWED = 10
_LEAST_RELATIVE_SHARE = 0.2


def entry_groups(entry: Floats, followed: Mask, count: int | None = None) -> Ints:
    """Groups of similar entry times, joined until each has enough `followed` to the horizon."""
    count = count or min(int(np.cbrt(len(entry))), _MOST_GROUPS)
    fine = quantile_groups(entry, np.ones(len(entry)), count)
    least_share = _LEAST_RELATIVE_SHARE * followed.mean()
    joined = []
    closed = size = kept = 0
    for members, stayers in zip(np.bincount(fine), np.bincount(fine, followed), strict=True):
        joined.append(closed)
        size += members
        kept += stayers
        if kept >= max(_FEWEST_FOLLOWED, least_share * size):
            closed += 1
            size = kept = 0
    return np.asarray(np.minimum(joined, max(closed - 1, 0))[fine])


class _Group:
    """The reverse Kaplan-Meier estimate in one group. At a tie, censoring comes last."""

    def __init__(self, members: Ints, time: Floats, lost: Mask, weights: Floats) -> None:
        self.members = members
        self._lost = lost[members]
        self._weights = weights[members]
        times, self._step = np.unique(time[members], return_inverse=True)
        self._count = len(times)
        losses = group_sums(self._step, self._weights * self._lost, self._count)
        self._later = self._sums_after(self._weights)
        self._hazard = _ratio(losses, losses + self._later)

    def _sums_after(self, values: Floats) -> Floats:
        """For each distinct time, the sum over the members whose time is later."""
        return np.append(np.cumsum(group_sums(self._step, values, self._count)[:0:-1])[::-1], 0)

    def chances(self) -> Floats:
        """Each member's chance of being uncensored until just before their own time."""
        return np.asarray(np.append(1, np.cumprod(1 - self._hazard))[self._step])

    def influence(self, direct: Floats) -> Floats:
        """What each member does to a statistic by moving the others' chances."""
        pull = _ratio(self._sums_after(direct[self.members]), self._later)
        exposure = np.append(0, np.cumsum(pull * self._hazard))
        own = self._lost * (pull * (1 - self._hazard))[self._step]
        return np.asarray(self._weights * (own - exposure[self._step]))


def _ratio(top: Floats, bottom: Floats) -> Floats:
    return np.asarray(np.divide(top, bottom, out=np.zeros(len(top)), where=bottom > 0))


@dataclass(frozen=True)
class Censoring:
    """`weights` are sampling weights over the chance of being uncensored, or 0 for the censored."""

    weights: Floats
    groups: list[_Group]

    @classmethod
    def estimate(cls, time: Floats, lost: Mask, sampling: Floats, group: Ints) -> "Censoring":
        """`time` is the exit or the horizon, and `lost` marks censoring before the horizon."""
        groups = [
            _Group(np.flatnonzero(group == k), time, lost, sampling) for k in range(group.max() + 1)
        ]
        weights = sampling * ~lost
        for each in groups:
            weights[each.members] /= each.chances()
        return cls(weights, groups)

    def influence(self, direct: Floats) -> Floats:
        """A statistic's derivative by the log of each sampling weight.

        `direct` is its derivative by the log of each of `weights`, with the others held.
        """
        total = direct.copy()
        for group in self.groups:
            total[group.members] += group.influence(direct)
        return total
