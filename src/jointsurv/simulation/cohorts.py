"""Cohorts drawn from a model: a source population from the origin, and those who reach entry."""

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from jointsurv.arrays import Floats, Ints, offsets_of, owners
from jointsurv.data.assembly import assemble_histories
from jointsurv.data.cohort import Cohort, Rows
from jointsurv.data.shards import LocalShards
from jointsurv.data.tables import UserTable
from jointsurv.design.layout import Layout
from jointsurv.design.learning import learn
from jointsurv.design.parameters import Params, flattened
from jointsurv.design.points import Points
from jointsurv.design.predictor import bind
from jointsurv.errors import ModelError
from jointsurv.simulation import measurements
from jointsurv.simulation.events import Course, Events
from jointsurv.simulation.hazards import Hazards
from jointsurv.simulation.tables import from_labels, plain_column, subjects_table
from jointsurv.spec import expressions, limits, no_event
from jointsurv.spec.baselines import BASELINES
from jointsurv.spec.histories import VISITS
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


def _response(text: str) -> tuple[str, Callable[[Floats], Floats]]:
    """A response's column, and the way back to it from the modelled scale."""
    node = expressions.parse(text)
    if isinstance(node, ast.Call) and (name := expressions.function_name(node)) in _INVERSES:
        return plain_column(ast.unparse(node.args[0])), _INVERSES[name]
    return plain_column(text), np.asarray


class _Simulator:
    def __init__(self, spec: Specification, design: Recruitment, rng: np.random.Generator) -> None:
        if isinstance(spec.origin, str):
            raise ModelError("To be simulated, a model needs a number as its origin.")
        design.check(spec.origin)
        self.spec, self.design, self.rng, self.origin = spec, design, rng, spec.origin
        self.entry_name = plain_column(spec.outcome.entry) if spec.outcome.entry else None
        if spec.histories.has_visits and design.gap != np.inf:
            raise ModelError("This model draws its own visits, so pass gap=float('inf').")
        if design.entry and not self.entry_name and spec.has_events:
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
        return replace(cohort, visits=self.rows(offsets, time).where(time <= cohort.exit[subject]))

    def rows(self, offsets: Ints, time: Floats) -> Rows:
        """Visits at which every marker is to be measured."""
        measured = {marker.name: np.zeros(len(time)) for marker in self.spec.parsed_markers}
        return Rows(offsets, time, {}, measured)

    def layout(self, params: Params) -> Layout:
        """Causes and ordinal levels come from the parameters, the rest from a trial draw."""
        spec = self.spec
        names = list(flattened(params))
        measurements.refuse_unplaced_knots(spec.parsed_markers)
        others = [
            *(each.name for each in spec.trajectories),
            "random",
            *["membership"] * bool(spec.classes),
        ]
        causes = list(dict.fromkeys(part for part, _ in names if part not in others))
        cohort = self.with_visits(self.candidates(_BATCH // 4)[0])
        if causes:
            no_event.require_events(spec, f"the parameters of '{causes[0]}'")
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
        if not self.spec.has_events:
            kept = np.arange(min(count, most))
            rows = frame[cohort.periods.subject < most]
            cohort = self.with_visits(cohort.of(kept))
            visits = self.visits_table(layout, cohort, parameters, effects[:, kept], rows, first_id)
            return visits, rows.assign(**{self.spec.id_column: kept + first_id}), len(kept), count
        hazards = [
            Hazards(layout, group, cohort, parameters, effects, classes)
            for group in layout.by_exposure
        ]
        labels = [process.label for process in layout.processes]
        course = Course(self.spec.histories, labels, hazards, cohort, rng)
        kept = course.entrants()[:most]
        rows = frame[np.isin(cohort.periods.subject, kept)]
        cohort, events = self.followed(course, labels, cohort, kept)
        visits = self.visits_table(layout, cohort, parameters, effects[:, kept], rows, first_id)
        return visits, subjects_table(layout, cohort, events, rows, first_id), len(kept), count

    def followed(
        self, course: Course, labels: list[str], cohort: Cohort, kept: Ints
    ) -> tuple[Cohort, Events]:
        """The entrants with their visits and exits, and the events that the study sees."""
        moves, reach = course.moves(kept), cohort.exit.copy()
        ending = moves.where(course.is_final(moves) & ~course.needs_visit(moves))
        reach[ending.subject] = ending.time
        moves, recurrences = (
            replace(events, subject=np.searchsorted(kept, events.subject))
            for events in (moves, course.recurrences(kept, reach))
        )
        cohort = self.with_visits(replace(cohort, exit=reach).of(kept))
        if self.spec.histories.has_visits:
            is_visit = recurrences.process == labels.index(VISITS)
            at_entry = Events(np.arange(len(kept)), cohort.entry, 0 * kept)
            drawn = Events.joined([at_entry, recurrences.where(is_visit)])
            cohort = replace(
                cohort, visits=self.rows(offsets_of(drawn.subject, len(kept)), drawn.time)
            )
            recurrences = recurrences.where(~is_visit)
        moves, end = course.as_seen(moves, cohort.visits), cohort.exit.copy()
        ending = moves.where(course.is_final(moves))
        end[ending.subject] = ending.time
        visits = cohort.visits.where(cohort.visits.time <= end[cohort.visits.subject])
        recurrences = recurrences.where(recurrences.time <= end[recurrences.subject])
        return replace(cohort, exit=end, visits=visits), Events.joined([moves, recurrences])

    def visits_table(
        self,
        layout: Layout,
        cohort: Cohort,
        parameters: Floats,
        effects: Floats,
        covariates: pd.DataFrame,
        first_id: int,
    ) -> pd.DataFrame:
        spec, subject = self.spec, cohort.visits.subject
        points = Points.at(cohort, cohort.visits.time, subject)
        table = {spec.id_column: subject + first_id, spec.time: points.time + cohort.shift[subject]}
        for marker, stated in zip(layout.markers, spec.parsed_markers, strict=True):
            trials, columns = measurements.trials(stated, points, covariates)
            table |= columns
            own, family = marker.own_block.to_natural(parameters[marker.own]), marker.family
            if scale := layout.scales.get(marker.name):
                own = np.exp(bind(scale.predictor, cohort, parameters, effects)(points))[None]
            y = family.out_of(trials).draw(
                self.rng, bind(marker.predictor, cohort, parameters, effects)(points), own
            )
            if family.lower or family.upper:
                ends = [expressions.parse(text or "None") for text in (family.lower, family.upper)]
                y = np.clip(y, *map(expressions.literal, ends))
            name, inverse = _response(stated.response)
            if family.is_part and name in table:
                table[name] = np.asarray(table[name] * y)
                continue
            table[name] = from_labels(marker.levels)[y.astype(int)] if marker.levels else inverse(y)
        return pd.DataFrame(table)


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
