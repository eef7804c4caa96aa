"""A model's description: checked and parsed, with no data."""

import copy
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from functools import cached_property
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from jointsurv.errors import ModelError, listing
from jointsurv.spec import expressions, formula, latent, limits, no_event, variability
from jointsurv.spec.baselines import BASELINES
from jointsurv.spec.entry import ENTRY_TREATMENTS, EntryTreatment
from jointsurv.spec.families.two_part import by_part
from jointsurv.spec.histories import Histories
from jointsurv.spec.markers import Marker, markers_of

DAYS_IN = {"hours": 1 / 24, "days": 1.0, "weeks": 7.0, "months": 365.25 / 12, "years": 365.25}
COVARIANCES = ("unstructured", "block", "diagonal")

T = TypeVar("T")


def label(status: Any) -> str:
    """The name of a status value, the same whatever type a table gave it."""
    if isinstance(status, bool | np.bool_ | float | np.floating) and float(status).is_integer():
        return str(int(status))
    return str(status)


def _choose(value: Any, options: Any, name: str) -> None:
    if not isinstance(value, str) or value not in options:
        raise ModelError(f"Unknown {name} {value!r}. Choose from {', '.join(options)}.")


def _is_finite(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= sys.float_info.max


def _by_cause(setting: T | Mapping[Any, T]) -> dict[str | None, T]:
    """A setting by cause. The key None stands for every cause."""
    if isinstance(setting, Mapping):
        return {label(cause): value for cause, value in setting.items()}
    return {None: setting}


def _plain(value: Any) -> Any:
    """A copy made of JSON's types."""
    if isinstance(value, Mapping):
        return {label(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


@dataclass(frozen=True)
class Specification:
    """The arguments of `JointModel`, which documents them."""

    markers: str | Sequence[str] | Mapping[str, str] | None
    event: str | Mapping[Any, str] | None
    _: KW_ONLY
    time: str
    baseline: str | Mapping[Any, str] = "spline"
    knots: Sequence[float] | Mapping[Any, Sequence[float]] | None = None
    origin: float | str = 0.0
    time_unit: str | None = None
    family: str | Mapping[str, str] | None = None
    entry_handling: str = "entrants"
    covariance: str = "unstructured"
    mass_points: int | Mapping[str, Any] | None = None
    classes: int | None = None
    membership: str | None = None
    censored: str | int | None = None
    id: str | None = None
    recurrent: Mapping[str, str] | None = None
    informative_visits: str | None = None
    clock: Mapping[str, str] | None = None
    interval_censored: Mapping[Any, str] | None = None
    log_sigma: str | Mapping[str, str] | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            object.__setattr__(self, field.name, _plain(getattr(self, field.name)))
        if not isinstance(self.time, str):
            raise ModelError("time must be the name of the visit-time column.")
        _choose(self.entry_handling, ENTRY_TREATMENTS, "entry_handling")
        _choose(self.covariance, COVARIANCES, "covariance")
        if self.time_unit is not None:
            _choose(self.time_unit, DAYS_IN, "time_unit")
        if not (isinstance(self.origin, str) or _is_finite(self.origin)):
            raise ModelError(
                "origin must be a finite number or the name of a column. For a date, put it in a "
                "column."
            )
        if not isinstance(self.id, str | None):
            raise ModelError("id must be the name of the subject id column.")
        if not isinstance(self.censored, str | int | float | None):
            raise ModelError("censored must be one status: a number or text.")
        no_event.check(self)
        self.histories.check(self.named_causes, self.censored_label)
        self._check_baselines()
        self._check_formulas()
        self._check_mass_points()
        latent.check(self, self._rights)

    def __hash__(self) -> int:
        return hash((self.time, self.outcome))

    def arguments(self) -> dict[str, Any]:
        """The arguments that make this model, as plain data."""
        return {field.name: copy.deepcopy(getattr(self, field.name)) for field in fields(self)}

    @cached_property
    def parsed_markers(self) -> tuple[Marker, ...]:
        given = [self.markers] if isinstance(self.markers, str) else self.markers or []
        if not isinstance(given, list | dict):
            raise ModelError("markers must be a formula, a list of them, or {name: formula}.")
        named = given.items() if isinstance(given, dict) else [(None, text) for text in given]
        limits.require(len(given), limits.MARKERS, "markers")
        markers = [each for name, text in named for each in markers_of(name, text, self.family)]
        return tuple(variability.with_scales(markers, self.log_sigma))

    @property
    def has_events(self) -> bool:
        return self.event is not None

    @cached_property
    def outcome(self) -> formula.Surv:
        if self.event is None:
            return no_event.outcome(self.time)
        lefts = [formula.sides(text)[0] for text in _by_cause(self.event).values()]
        found = {formula.outcome(left) for left in lefts if left} or {formula.outcome("")}
        if len(found) > 1:
            raise ModelError("Every cause's formula must have the same Surv().")
        return found.pop()

    @cached_property
    def histories(self) -> Histories:
        return Histories.of(
            self.event, self.recurrent, self.informative_visits, self.clock, self.interval_censored
        )

    @cached_property
    def hazards(self) -> dict[str | None, formula.RightSide]:
        """The hazards' right sides by process, or under None for every cause."""
        causes: dict[str | None, str] = {} if self.event is None else _by_cause(self.event)
        given = [*causes.items(), *self.histories.recurrent.items()]
        rights = {cause: formula.right_side(formula.sides(text)[1]) for cause, text in given}
        return {cause: by_part(right, self.wholes) for cause, right in rights.items()}

    @property
    def wholes(self) -> dict[str, str]:
        """The name of each marker that is one part of another, with that other's."""
        return {m.name: m.whole for m in self.parsed_markers if m.name != m.whole}

    @cached_property
    def membership_formula(self) -> formula.RightSide:
        return latent.membership_formula(self.membership)

    @cached_property
    def id_column(self) -> str:
        names = {name for name in (self.id, *(right.group for right in self._rights)) if name}
        if len(names) > 1:
            raise ModelError(f"Formulas must name one subject id, not {listing(sorted(names))}.")
        return names.pop() if names else "id"

    @property
    def entry(self) -> EntryTreatment:
        return ENTRY_TREATMENTS[self.entry_handling]

    @property
    def clock_origin(self) -> float:
        """The origin, on the clock that formulas see."""
        restarts = isinstance(self.origin, str) or self.entry.restarts
        return 0.0 if restarts else float(self.origin)

    @property
    def censored_label(self) -> str:
        return "0" if self.censored is None else label(self.censored)

    @property
    def named_causes(self) -> list[str]:
        """The causes that any argument names."""
        settings: list[Any] = [self.event, self.baseline, self.knots, self.histories.last_seen]
        named = dict.fromkeys(c for s in settings for c in _by_cause(s) if c is not None)
        return [cause for cause in named if cause not in self.histories.recurrent]

    @property
    def named_statuses(self) -> list[str]:
        """The statuses that any argument names: causes or states, and recurrent processes."""
        return [*(self.histories.states or self.named_causes), *self.histories.recorded]

    def hazard_of(self, cause: str) -> formula.RightSide:
        if None not in self.hazards and cause not in self.hazards:
            raise ModelError(f"event has no formula for the cause '{cause}'.")
        return self.hazards.get(cause) or self.hazards[None]

    def baseline_origin(self, cause: str | None) -> float:
        """What to add to a time on a baseline's own clock to get the one that users state."""
        return 0.0 if self.histories.resets(cause) else self.clock_origin

    def baseline_of(self, cause: str | None) -> tuple[str, tuple[float, ...] | None]:
        """A cause's kind of baseline, and any given knots as times on its own clock."""
        kinds: dict[str | None, str] = _by_cause(self.baseline)
        given: dict[str | None, Any] = _by_cause(self.knots)
        knots = given.get(cause, given.get(None))
        kind = kinds.get(cause, kinds.get(None, "spline"))
        if knots is None:
            return kind, None
        return kind, tuple(float(k) - self.baseline_origin(cause) for k in np.atleast_1d(knots))

    @property
    def trajectories(self) -> list[Marker | variability.Scale]:
        """What a hazard may depend on: the markers, and then any models of their log sigma."""
        return [*self.parsed_markers, *(m.scale for m in self.parsed_markers if m.scale)]

    @property
    def followed_markers(self) -> list[Marker | variability.Scale]:
        """Those whose trajectories a hazard needs."""
        links = [link for right in self.hazards.values() for link in right.links]
        names = {link.marker for link in links if link.association}
        return [marker for marker in self.trajectories if marker.name in names]

    @cached_property
    def hazard_covariates(self) -> list[str]:
        """The columns that are needed between visits, and those that give the classes' odds."""
        rights = [*self.hazards.values(), self.membership_formula]
        traced = [marker.right for marker in self.followed_markers]
        return self._covariates(traced + rights, [o for right in rights for o in right.offsets])

    @cached_property
    def marker_covariates(self) -> list[str]:
        """The columns that are needed at visits."""
        rights = [marker.right for marker in self.trajectories]
        return self._covariates(rights, [offset for right in rights for offset in right.offsets])

    @property
    def membership_covariates(self) -> list[str]:
        return self._covariates([self.membership_formula], [])

    @property
    def covariates(self) -> list[str]:
        return list(dict.fromkeys(self.marker_covariates + self.hazard_covariates))

    @cached_property
    def numeric_covariates(self) -> set[str]:
        """Those that a formula does arithmetic on."""
        texts = [text for right in self._rights for text in (*right.expressions, *right.offsets)]
        return {name for text in texts for name in expressions.numeric_variables(text)}

    @property
    def _rights(self) -> list[formula.RightSide]:
        return [
            *(marker.right for marker in self.trajectories),
            *self.hazards.values(),
            self.membership_formula,
        ]

    @property
    def expressions(self) -> list[str]:
        """Everything that the model computes from columns."""
        texts = [text for right in self._rights for text in (*right.expressions, *right.offsets)]
        measured = [text for marker in self.parsed_markers for text in marker.measurements]
        marks = self.histories.row_events(self.outcome).values()
        last_seen = map(expressions.column, self.histories.last_seen.values())
        read = filter(self._reads_data, texts)
        return [*read, *self.outcome.expressions, *marks, *last_seen, *measured]

    @cached_property
    def columns(self) -> list[str]:
        """Every column that the model reads, from either table."""
        names = [self.id_column, self.time, *self.covariates]
        names += [name for text in self.expressions for name in expressions.variables(text)]
        return list(dict.fromkeys([*names, self.origin] if isinstance(self.origin, str) else names))

    def _reads_data(self, text: str) -> bool:
        return self.classes is None or not latent.is_latent(text)

    def _covariates(self, rights: list[formula.RightSide], offsets: list[str]) -> list[str]:
        texts = [*(text for right in rights for text in right.expressions), *offsets]
        names = [
            name for text in filter(self._reads_data, texts) for name in expressions.variables(text)
        ]
        return [name for name in dict.fromkeys(names) if name != self.time]

    def _check_baselines(self) -> None:
        for kind in _by_cause(self.baseline).values():
            _choose(kind, BASELINES, "baseline")
        for cause, given in _by_cause(self.knots).items():
            if given is None:
                continue
            if not all(map(_is_finite, given if isinstance(given, list) else [given])):
                raise ModelError("knots must be finite numbers.")
            kind, knots = self.baseline_of(cause)
            if not all(a < b for a, b in pairwise([0, *(knots or ())])):
                raise ModelError("knots must be rising, and after the origin.")
            limits.require(np.size(given), limits.BASIS_COLUMNS - 2, "knots")
            if not BASELINES[kind].takes_knots:
                raise ModelError(f"The {kind} baseline takes no knots.")

    def _has_frailty(self, process: str, reader: str | None) -> bool:
        """Whether `random(process)` in the reader's hazard names another hazard's frailty."""
        if process not in self.hazards:
            return False
        if process == reader or not self.hazards[process].random:
            raise ModelError(
                f"random({process}) shares the frailty of '{process}' with another hazard. Write "
                f"(1 | {self.id or 'id'}) in the first formula, and random({process}) in the other."
            )
        return True

    def _check_formulas(self) -> None:
        limits.require(len(self.named_causes), limits.CAUSES, "causes")
        names = [marker.name for marker in self.parsed_markers]
        for name, count in Counter([*(each.name for each in self.trajectories), "random"]).items():
            if count > 1:
                raise ModelError(f"The marker name '{name}' is taken. Pass {{name: formula}}.")
        used = [
            link.marker
            for label, right in self.hazards.items()
            for link in right.links
            if link.association or not self._has_frailty(link.marker, label)
        ]
        used = variability.unscaled(used, self.parsed_markers)
        for name in [*used, *(self.family if isinstance(self.family, Mapping) else ())]:
            if name not in (*names, *self.wholes.values()):
                known = f"The markers are: {listing(names)}" if names else "The model has none"
                raise ModelError(f"'{name}' is not a marker. {known}.")
        for marker in self.parsed_markers:
            if marker.right.links or marker.right.strata:
                raise ModelError("Association terms and strata() belong in the event formula.")
            if not marker.right.group and not self.id:
                raise ModelError(
                    f"The formula for '{marker.name}' needs a bar term that names the subject id, "
                    "such as (1 | id). For a marker with no random effects, pass id=."
                )
            if set(expressions.variables(marker.response)[:1]) & set(self.hazard_covariates):
                raise ModelError(
                    f"The marker '{marker.name}' is also a covariate. For its current level write "
                    f"value({marker.name}); for a baseline value, use a column of another name."
                )
        effects = sum(len(marker.right.random) for marker in self.parsed_markers)
        limits.require(effects, limits.RANDOM_EFFECTS, "random effects")
        _ = self.columns  # Finding them refuses any expression that is not allowed.

    @property
    def n_mass_points(self) -> int:
        """Zero for normal random effects."""
        if isinstance(self.mass_points, Mapping):
            return len(next(iter(self.mass_points.values())))
        return self.mass_points or 0

    def _check_mass_points(self) -> None:
        given = self.mass_points
        if given is None:
            return
        if isinstance(given, Mapping):
            lengths = {len(v) if isinstance(v, list) else 0 for v in given.values()}
            valid = given.keys() <= {"points", "probabilities"} and len(lengths) == 1
            valid = valid and 0 not in lengths
        else:
            valid = type(given) is int
        if not valid or self.n_mass_points < 1:
            raise ModelError(
                'mass_points must be a count, or {"points": [...], "probabilities": [...]} with '
                "one entry in each list for each point."
            )
        limits.require(self.n_mass_points, limits.MASS_POINTS, "mass points")
