"""A sample of the paths that a visit covariate takes, gathered from every shard."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from jointsurv.arrays import Floats, Ints, Mask, offsets_of
from jointsurv.data import rounding
from jointsurv.data.cohort import Cohort
from jointsurv.data.columns import is_text
from jointsurv.data.shards import Shards
from jointsurv.spec.model import label

# Enough subjects to show a pattern, however large the cohort, and the fewest cases that show one.
_SUBJECTS = 400
FEWEST = 8
# A sample's columns, beside the constant covariates.
_OWN = ("jointsurv: is first", "jointsurv: time", "jointsurv: values")


@dataclass(frozen=True)
class Paths:
    """A covariate at the distinct visit times of some subjects, who are numbered from 0."""

    subject: Ints
    time: Floats
    values: Floats
    is_factor: bool
    constants: dict[str, Floats]  # By row: covariates that do not change, and their levels.

    @cached_property
    def count(self) -> int:
        return int(self.subject[-1]) + 1

    @cached_property
    def firsts(self) -> Ints:
        return offsets_of(self.subject, self.count)[:-1]

    @cached_property
    def _within(self) -> Mask:
        return np.asarray(np.diff(self.subject) == 0)

    @cached_property
    def owner(self) -> Ints:
        """Of each interval between a subject's visits, by which the next few also go."""
        return self.subject[1:][self._within]

    def across(self, column: Floats) -> Floats:
        return np.asarray(np.diff(column)[self._within])

    @cached_property
    def ends(self) -> Ints:
        """The row of the visit that ends it."""
        return np.flatnonzero(self._within) + 1

    @cached_property
    def gaps(self) -> Floats:
        return self.across(self.time)

    @cached_property
    def steps(self) -> Floats:
        return self.across(self.values)

    @cached_property
    def slopes(self) -> Floats:
        return self.steps / self.gaps

    @cached_property
    def moves(self) -> Mask:
        return np.asarray(self.steps != 0)

    def runs(self, *moving: bool) -> Ints:
        """The first of each run of a subject's intervals that move, or do not, in this pattern."""
        first = np.arange(max(len(self.owner) - len(moving) + 1, 0))
        found = self.owner[first] == self.owner[first + len(moving) - 1]
        for k, wanted in enumerate(moving):
            found &= self.moves[first + k] == wanted
        return np.flatnonzero(found)

    def spread(self, column: Floats) -> Floats:
        """Each subject's largest value less their least."""
        highest = np.maximum.reduceat(column, self.firsts)
        return np.asarray(highest - np.minimum.reduceat(column, self.firsts))

    @cached_property
    def n_levels(self) -> int:
        return len(np.unique(self.values))

    @cached_property
    def changing(self) -> "Paths":
        """Those of the subjects in whom the covariate changes."""
        changes = self.spread(self.values) > 0
        rows = changes[self.subject]
        return replace(
            self,
            subject=(np.cumsum(changes) - 1)[self.subject[rows]],
            time=self.time[rows],
            values=self.values[rows],
            constants={name: column[rows] for name, column in self.constants.items()},
        )

    def clocks(self, time: str) -> Iterator[tuple[str, Floats]]:
        """Time, and time added to each covariate that could be an age at the origin."""
        yield time, self.time
        for name, constant in self.constants.items():
            if len(np.unique(constant)) >= FEWEST:
                yield f"{name} + {time}", constant + self.time


def _evenly(subjects: Ints, most: int) -> Ints:
    return subjects[:: -(-len(subjects) // most) or 1]


def _sampled(cohort: Cohort, name: str, n_subjects: int) -> pd.DataFrame:
    if name not in cohort.visits.covariates:
        return pd.DataFrame()
    changes = cohort.visits.changes_in(name)
    stays = ~changes & (np.diff(cohort.visits.offsets) > 1)
    most = max(FEWEST, _SUBJECTS * len(cohort) // n_subjects)
    part = cohort.of(np.concatenate([_evenly(np.flatnonzero(m), most) for m in (changes, stays)]))
    visits = part.visits
    is_first = np.diff(visits.subject, prepend=-1) > 0
    columns = dict(
        zip(_OWN, (is_first, visits.time, np.asarray(visits.covariates[name])), strict=True)
    )
    constants = {}
    for other, values in part.covariates.items():
        if not is_text(values):
            constants[other] = values[visits.subject]
        elif len(values.categories) < FEWEST:
            for level in values.categories:
                constants[f"({other} == {label(level)!r})"] = (
                    1.0 * (values == level)[visits.subject]
                )
    is_new = is_first | rounding.later(visits.time, np.roll(visits.time, 1), cohort.origin)
    return pd.DataFrame(columns | constants)[is_new]


def sample_paths(shards: Shards[Cohort], name: str, n_subjects: int) -> Paths | None:
    """Some subjects in whom the covariate changes and some in whom it does not, if any are seen."""
    parts = [part for part in shards.map(_sampled, name, n_subjects) if len(part)]
    if not parts:
        return None
    rows = pd.concat(parts)
    is_first, time, values = (rows.pop(key).to_numpy() for key in _OWN)
    is_factor = values.dtype.kind != "f"
    if is_factor:
        values = pd.factorize(values)[0].astype(float)
    constants = {str(other): column.to_numpy() for other, column in rows.dropna(axis=1).items()}
    paths = Paths(np.cumsum(is_first) - 1, time, values, is_factor, constants)
    return paths if paths.moves.any() else None
