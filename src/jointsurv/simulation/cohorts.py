"""Cohorts drawn from a model: a source population from the origin, and those who reach entry."""

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from jointsurv.arrays import Floats, Ints, owners
from jointsurv.data.assembly import assemble_histories
from jointsurv.data.cohort import CENSORED, Cohort, Rows
from jointsurv.data.shards import LocalShards
from jointsurv.data.tables import UserTable
from jointsurv.design.layout import Layout
from jointsurv.design.learning import learn
from jointsurv.design.parameters import Params, flattened
from jointsurv.design.points import Points
from jointsurv.design.predictor import bind
from jointsurv.errors import ModelError
from jointsurv.simulation.hazards import Hazards
from jointsurv.spec import expressions, limits
from jointsurv.spec.baselines import BASELINES
from jointsurv.spec.model import Specification

Covariates = Callable[[np.random.Generator, int], Any] | Any
_BATCH = 16384
_INVERSES: dict[str, Callable[[Floats], Floats]] = {
    "log": np.exp,
    "log2": np.exp2,
    "log10": lambda y: 10**y,
    "log1p": np.expm1,
    "logit": expit,
}


@dataclass(frozen=True)
class Recruitment:
    """`JointModel.simulate` documents each."""

    covariates: Covariates
    entry: Sequence[float] | None
    follow_up: Sequence[float]
    gap: float
    from_origin: float

    def check(self, origin: float) -> None:
        entry, follow_up = self.entry or (origin, origin), self.follow_up
        if not (len(entry) == 2 and origin <= entry[0] <= entry[1] < np.inf):
            raise ModelError("entry must be a range (earliest, latest), from the origin on.")
        if not (
            len(follow_up) == 2 and 0 <= follow_up[0] <= follow_up[1] < np.inf and follow_up[1]
        ):
            raise ModelError("follow_up must be a range (shortest, longest) of positive lengths.")
        if not (self.gap > 0 and 0 <= self.from_origin <= 1):
            raise ModelError("gap must be positive, and from_origin between 0 and 1.")
        limits.require(follow_up[1] / self.gap, limits.ROWS_A_SUBJECT, "visits a subject")


def _column(text: str) -> str:
    if (name := expressions.dotted_name(expressions.parse(text))) is None:
        raise ModelError(f"To be simulated, '{text}' must be a plain column.")
    return name


def _response(text: str) -> tuple[str, Callable[[Floats], Floats]]:
    """A response's column, and the way back to it from the modelled scale."""
    node = expressions.parse(text)
    if isinstance(node, ast.Call) and (name := expressions.function_name(node)) in _INVERSES:
        return _column(ast.unparse(node.args[0])), _INVERSES[name]
    return _column(text), np.asarray


class _Simulator:
    def __init__(self, spec: Specification, design: Recruitment, rng: np.random.Generator) -> None:
        if isinstance(spec.origin, str):
            raise ModelError("To be simulated, a model needs a number as its origin.")
        design.check(spec.origin)
        self.spec, self.design, self.rng, self.origin = spec, design, rng, spec.origin
        outcome = spec.outcome
        self.entry_name = _column(outcome.entry) if outcome.entry else None
        self.exit_name, self.status_name = _column(outcome.exit), _column(outcome.status)
        if design.entry and not self.entry_name:
            raise ModelError("Delayed entry needs Surv(entry, exit, status).")

    def covariates(self, count: int) -> tuple[pd.DataFrame, Ints]:
        """Rows of covariates, by subject and then by time, and each row's subject."""
        source, spec = self.design.covariates, self.spec
        if source is None:
            return pd.DataFrame(index=range(count)), np.arange(count)
        table = UserTable(source(self.rng, count) if callable(source) else source, "covariates")
        frame = pd.DataFrame({name: table.series(name).array for name in table.columns})
        if not callable(source):
            frame = frame.iloc[self.rng.integers(len(frame), size=count)]
        elif spec.id_column in table and spec.time in table:
            frame = frame.sort_values([spec.id_column, spec.time])
            return frame.reset_index(drop=True), pd.factorize(frame[spec.id_column])[0]
        frame = frame.drop(columns=spec.time, errors="ignore")
        return frame.reset_index(drop=True), np.arange(len(frame))

    def candidates(self, count: int) -> tuple[Cohort, pd.DataFrame]:
        """Members of the source population, with planned entries and exits, and their rows."""
        spec, design, rng = self.spec, self.design, self.rng
        frame, subject = self.covariates(count)
        count = int(subject[-1]) + 1
        earliest, latest = design.entry or (self.origin, self.origin)
        entry = rng.uniform(earliest, latest, count)
        entry[rng.random(count) < design.from_origin] = self.origin
        starts = frame.pop(spec.time).to_numpy(float) if spec.time in frame else entry[subject]
        frame[spec.id_column] = subject
        if self.entry_name:
            frame[self.entry_name] = np.maximum(starts, self.origin)
        cohort = assemble_histories(spec, None, frame)
        shift = entry if spec.entry.restarts else np.zeros(count)
        periods = replace(cohort.periods, time=starts - shift[subject])
        exit_ = entry + rng.uniform(design.follow_up[0], design.follow_up[1], count)
        return replace(
            cohort, shift=shift, entry=entry - shift, exit=exit_ - shift, periods=periods
        ), frame

    def with_visits(self, cohort: Cohort) -> Cohort:
        """A visit at entry, then about every `gap` until exit."""
        gap, planned = (
            self.design.gap,
            np.ceil((cohort.exit - cohort.entry) / self.design.gap + 0.2),
        )
        offsets = np.append(0, np.cumsum(np.maximum(planned, 1))).astype(np.int64)
        subject = owners(offsets)
        number = np.arange(len(subject)) - offsets[subject]
        jitter = self.rng.uniform(-0.2, 0.2, len(subject))
        time = cohort.entry[subject] + np.where(
            number > 0, np.nan_to_num(gap) * (number + jitter), 0
        )
        measured = {marker.name: np.zeros(len(time)) for marker in self.spec.parsed_markers}
        return replace(
            cohort, visits=Rows(offsets, time, {}, measured).where(time <= cohort.exit[subject])
        )

    def layout(self, params: Params) -> Layout:
        """Causes and ordinal levels come from the parameters, the rest from a trial draw."""
        spec, names = self.spec, list(flattened(params))
        markers = [marker.name for marker in spec.parsed_markers]
        causes = list(dict.fromkeys(part for part, _ in names if part not in [*markers, "random"]))
        cohort = self.with_visits(self.candidates(_BATCH // 4)[0])
        encoding = learn(spec, LocalShards([cohort]), causes)
        changed = []
        for marker, found in zip(spec.parsed_markers, encoding.markers, strict=True):
            count = sum(
                part == marker.name and term.startswith("threshold[") for part, term in names
            )
            changed.append(
                replace(found, levels=tuple(map(str, range(count + 1))) if found.levels else ())
            )
        for kind, knots in map(spec.baseline_of, causes):
            if BASELINES[kind].needs_events(knots):
                raise ModelError(
                    f"This {kind} baseline takes knots from data. Simulate from a fit, or choose a "
                    "baseline that the parameters describe in full."
                )
        return Layout(spec, replace(encoding, markers=tuple(changed)))

    def batch(
        self, layout: Layout, parameters: Floats, size: int, most: int, first_id: int
    ) -> tuple[pd.DataFrame, pd.DataFrame, int, int]:
        """Visits and subjects for at most `most` entrants, their number, and the number drawn."""
        rng, (cohort, frame) = self.rng, self.candidates(size)
        count = len(cohort)
        z = np.vstack([np.ones(count), rng.standard_normal((layout.n_factors, count))])
        chances = np.cumsum(layout.class_chances(parameters, cohort), axis=0)
        classes = (chances[:-1] <= rng.random(count)).sum(axis=0)
        effects = (layout.effect_matrices(parameters) @ z)[classes, :, np.arange(count)].T
        hazards = Hazards(layout, cohort, parameters, effects)
        entry, planned = cohort.entry - cohort.origin, cohort.exit - cohort.origin
        survives = hazards.cumulative(np.arange(count), 0 * entry, entry) < rng.exponential(
            size=count
        )
        kept = np.flatnonzero(survives)[:most]
        targets = rng.exponential(size=len(kept))
        has_event = hazards.cumulative(kept, entry[kept], planned[kept]) > targets
        who = kept[has_event]
        when = hazards.solve(who, entry[who], planned[who], targets[has_event])
        rates = np.cumsum(hazards.at(Points(cohort, who, when)), axis=0)
        exit_, cause = cohort.exit.copy(), np.full(count, CENSORED)
        exit_[who] = np.maximum(when + cohort.origin, np.nextafter(cohort.entry[who], np.inf))
        cause[who] = (rates < rng.random(len(who)) * rates[-1]).sum(axis=0)
        rows = frame[np.isin(cohort.periods.subject, kept)]
        cohort = self.with_visits(replace(cohort, exit=exit_, cause=cause).of(kept))
        visits = self.visits_table(layout, cohort, parameters, effects[:, kept], first_id)
        return visits, self.subjects_table(layout, cohort, rows, first_id), len(kept), count

    def visits_table(
        self, layout: Layout, cohort: Cohort, parameters: Floats, effects: Floats, first_id: int
    ) -> pd.DataFrame:
        spec, subject = self.spec, cohort.visits.subject
        points = Points.at(cohort, cohort.visits.time, subject)
        table = {spec.id_column: subject + first_id, spec.time: points.time + cohort.shift[subject]}
        for marker, stated in zip(layout.markers, spec.parsed_markers, strict=True):
            own, family = marker.own_block.to_natural(parameters[marker.own]), marker.family
            y = family.draw(
                self.rng, bind(marker.predictor, cohort, parameters, effects)(points), own
            )
            if family.lower or family.upper:
                ends = [expressions.parse(text or "None") for text in (family.lower, family.upper)]
                y = np.clip(y, *map(expressions.literal, ends))
            name, inverse = _response(stated.response)
            table[name] = (
                _from_labels(marker.levels)[y.astype(int)] if marker.levels else inverse(y)
            )
        return pd.DataFrame(table)

    def subjects_table(
        self, layout: Layout, cohort: Cohort, rows: pd.DataFrame, first_id: int
    ) -> pd.DataFrame:
        """A row for each stretch between entry and exit over which the covariates hold."""
        subject, times = cohort.periods.subject, cohort.periods.time
        is_first = np.append(True, np.diff(subject) > 0)[: len(subject)]
        start = np.maximum(np.where(is_first, -np.inf, times), cohort.entry[subject])
        stop = np.minimum(
            np.where(np.roll(is_first, -1), np.inf, np.roll(times, -1)), cohort.exit[subject]
        )
        labels = _from_labels([*(cause.label for cause in layout.causes), self.spec.censored_label])
        columns: dict[str, Any] = {self.spec.id_column: subject + first_id}
        columns |= {self.entry_name: start + cohort.shift[subject]} if self.entry_name else {}
        columns[self.exit_name] = stop + cohort.shift[subject]
        columns[self.status_name] = labels[
            np.where(stop == cohort.exit[subject], cohort.cause[subject], CENSORED)
        ]
        covariates = {name: rows[name].array for name in rows if name not in columns}
        return pd.DataFrame(columns | covariates)[stop > start]


def _from_labels(labels: Sequence[str]) -> Any:
    if all(label.lstrip("-").isdecimal() for label in labels):
        return np.array([int(label) for label in labels])
    return pd.Categorical(list(labels), list(labels), ordered=True)


def simulate(
    model: Specification | Layout, params: Params, n: int, design: Recruitment, seed: Any
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The visits and subjects of n entrants."""
    if not isinstance(n, int | np.integer) or n < 1:
        raise ModelError(f"n must be a whole number, at least 1, not {n!r}.")
    limits.require(n * (1 + design.follow_up[-1] / (design.gap or 1)), limits.ROWS, "rows")
    spec = model.spec if isinstance(model, Layout) else model
    simulator = _Simulator(spec, design, np.random.default_rng(seed))
    layout = model if isinstance(model, Layout) else simulator.layout(params)
    parameters, tables, entered, drawn = layout.parameters.to_kernel(params), [], 0, 0
    while entered < n:
        size = int(min(_BATCH, 1.3 * (n - entered) * (drawn + 1) / (entered + 1) + 20))
        *pair, more, tried = simulator.batch(layout, parameters, size, n - entered, entered + 1)
        tables.append(pair)
        entered, drawn = entered + more, drawn + tried
        if drawn > 100_000 and entered < drawn / 10_000:
            raise ModelError("Fewer than 1 in 10,000 survive to entry under these parameters.")
    visits, subjects = (pd.concat(parts, ignore_index=True) for parts in zip(*tables, strict=True))
    return visits, subjects
