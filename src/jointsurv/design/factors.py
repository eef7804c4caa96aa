"""Learning what each factor of a formula is, and expanding terms into columns as formulaic does."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from formulaic import Formula

from jointsurv.arrays import Floats, owners
from jointsurv.data.cohort import Cohort
from jointsurv.data.columns import is_text, shown
from jointsurv.data.sample import ShardedSample
from jointsurv.data.shards import Shards
from jointsurv.design.cuts import cuts_of
from jointsurv.design.encoding import Column
from jointsurv.design.points import Points
from jointsurv.design.regressors import Regressor
from jointsurv.errors import DataError, listing
from jointsurv.spec import arguments, expressions, limits
from jointsurv.spec.coding import coding_of
from jointsurv.spec.formula import Factor, Term
from jointsurv.spec.model import label

# A covariate this many standard deviations from zero is centred, to keep digits in the Hessian.
_FAR_FROM_ZERO = 10
_MOST_CODES = 20
_NUMBER_WITH_UNIT = re.compile(r"\W*[\d.,]+\s*\D{0,8}")


def _sites(cohort: Cohort, marker: str | None, expression: str, every_step: bool = False) -> Points:
    """Where an expression is seen: at a marker's visits, or by the hazard.

    The hazard sees it at exit and before each change of a covariate, or else at `every_step` of it.
    """
    if marker is not None:
        return Points.of_visits(cohort, marker)
    everyone = np.arange(len(cohort))
    upper = cohort.end - cohort.origin
    columns = map(expressions.column, expressions.variables(expression))
    cuts = cuts_of(cohort, [expression] if every_step else columns, upper)
    offsets, starts, stops = cuts.panels(len(cohort), everyone, 0 * upper, upper)
    if not every_step:
        return Points(cohort, owners(offsets), stops)
    wide = stops - starts > 1e-10 * stops  # A sliver is made by rounding.
    middles = (starts + stops)[wide] / 2
    return Points(cohort, np.append(owners(offsets)[wide], everyone), np.append(middles, upper))


def _read(marker: str | None, expression: str, cohort: Cohort) -> tuple[Floats, Floats]:
    values = Regressor(expression).evaluate(_sites(cohort, marker, expression))
    return values, np.ones(len(values))


@dataclass(frozen=True)
class _Seen:
    """One shard's view of a factor: its levels, or else its width and moments."""

    levels: list[Any] | None = None
    declared: list[Any] | None = None  # All levels, where the user gave their order.
    width: int = 0  # Zero for a single column, not a basis.
    moments: tuple[float, float, float] = (0, 0, 0)


def _see_levels(points: Points, expression: str) -> _Seen:
    values = points.value(expression)
    problem = f"'{shown(expression)}' has no level"
    remedy = "The breaks of cut() must cover every value: see include.lowest=, -Inf and Inf."
    points.refuse(np.asarray(pd.isna(values)), problem, remedy * ("cut(" in expression))
    found = pd.unique(values if np.ndim(values) == 1 else np.ravel(values))
    limits.require(len(found), limits.LEVELS, f"levels in {expression}", DataError)
    ordered = is_text(values) and values.ordered
    return _Seen(list(found), list(values.categories) if ordered else None)


def _see(cohort: Cohort, marker: str | None, expression: str, categorical: bool) -> _Seen:
    constant = not Regressor(expression).split(cohort)[1]
    points = Points.at(cohort, cohort.exit) if constant else _sites(cohort, marker, expression)
    values = points.value(expression)
    if is_text(values) or categorical:
        if marker is None and not constant:
            points = _sites(cohort, marker, expression, every_step=True)
        return _see_levels(points, expression)
    column = Regressor(expression).evaluate(points)
    if np.ndim(values) == 2:
        return _Seen(width=len(values))
    return _Seen(
        moments=(len(column), column.sum(), float(column @ column)) if constant else (np.nan, 0, 0)
    )


def merge_levels(found: Sequence[Sequence[Any]], declared: Sequence[Any] | None) -> tuple[str, ...]:
    """The levels that occur in any shard, in their declared order or else sorted."""
    present = {level for levels in found for level in levels}
    order = {level: place for place, level in enumerate(declared or ())}
    return tuple(label(v) for v in sorted(present, key=lambda v: (order.get(v, len(order)), v)))


def _refuse_numbers_as_text(name: str, levels: tuple[str, ...]) -> None:
    """A few whole numbers written as text are codes. Anything else like a number is in doubt."""
    written = np.array([level.replace(",", ".") for level in levels], dtype=object)
    numbers = pd.to_numeric(written, errors="coerce")
    words = [level for level, number in zip(levels, numbers, strict=True) if np.isnan(number)]
    with_units = sum(bool(_NUMBER_WITH_UNIT.fullmatch(level)) for level in levels)
    if 0 < len(words) < len(levels):
        held = f"numbers and also {listing(map(repr, words))}"
    elif with_units > max(_MOST_CODES, len(levels) / 2) or (not words and np.any(numbers % 1)):
        held = f"numbers as text, such as {levels[0]!r}"
    else:
        return
    raise DataError(
        f"The column '{name}' holds {held}. Make it numeric, or write C({name}) if its values are "
        "categories."
    )


@dataclass(frozen=True)
class Learnt:
    """A factor's columns: all of them, and if it is categorical, those beside an intercept."""

    full: tuple[Column, ...]
    reduced: tuple[Column, ...] | None = None
    centre: float = 0.0  # What to subtract from it as a main effect.


def categorical_columns(factor: Factor, expression: str, levels: tuple[str, ...]) -> Learnt:
    coding = coding_of(factor.coding)
    levels = coding.levels or levels
    names = list(coding.labels or levels)
    limits.require(len(levels), limits.LEVELS, f"levels in {factor.label}", DataError)
    if len(names) != len(levels):
        raise DataError(f"'{factor.label}' needs a label for each of {listing(levels)}.")
    if coding.reference not in (None, *names):
        raise DataError(
            f"'{factor.label}' has no level '{coding.reference}', only {listing(names)}."
        )

    def columns(reduced: bool) -> tuple[Column, ...]:
        if reduced and len(levels) == 1:  # Kept, so that it is refused as constant.
            return columns(False)
        matrix = coding.contrasts.get_coding_matrix(names, reduced_rank=reduced)
        form = coding.contrasts.get_factor_format(names, reduced_rank=reduced)
        return tuple(
            Column(
                form.format(name=factor.label, field=field),
                (Regressor(expression, levels=levels, contrast=tuple(contrast.tolist())),),
            )
            for field, contrast in zip(matrix.columns, matrix.to_numpy(float).T, strict=True)
        )

    return Learnt(columns(False), columns(True))


def learn_factor(shards: Shards[Cohort], marker: str | None, factor: Factor) -> Learnt:
    """Learn a factor of a marker's formula, or with None, of an event formula."""
    expression = arguments.freeze(
        factor.expression, lambda text: ShardedSample(shards, partial(_read, marker, text))
    )
    categorical = factor.coding is not None
    if categorical and not expressions.variables(expression):
        raise DataError(f"'{factor.label}' is the same in every row.")
    seen = shards.map(_see, marker, expression, categorical)
    if len({s.levels is None for s in seen}) > 1:
        raise DataError(f"'{factor.label}' holds numbers in some partitions and text in others.")
    if seen[0].levels is not None:
        levels = merge_levels([s.levels or [] for s in seen], seen[0].declared)
        if not categorical and seen[0].declared is None:
            _refuse_numbers_as_text(factor.label, levels)
        return categorical_columns(factor, expression, levels)
    if seen[0].width:
        first = int(arguments.setting(expressions.parse(expression), "first", 1))
        names = [f"{factor.label}[{first + j}]" for j in range(seen[0].width)]
        return Learnt(
            tuple(Column(name, (Regressor(expression, j),)) for j, name in enumerate(names))
        )
    count, total, squares = np.sum([s.moments for s in seen], axis=0)
    mean = float(total / count)
    is_far = mean**2 > _FAR_FROM_ZERO**2 * (squares / count - mean**2)
    # Rounded, so that the order of a sum cannot show.
    centre = float(np.float32(mean)) if is_far else 0.0
    return Learnt((Column(factor.label, (Regressor(expression),)),), centre=centre)


@lru_cache(maxsize=256)
def _full_rank(
    terms: tuple[tuple[int, ...], ...], categorical: tuple[bool, ...]
) -> list[list[tuple[int, bool]]]:
    """Products of factors, each marked as reduced or not, that span the terms without overlap."""
    if not any(categorical):
        return [[(factor, False) for factor in term] for term in terms]
    frame = pd.DataFrame(
        {f"f{k}": ["a", "b"] if c else [1.0, 2.0] for k, c in enumerate(categorical)}
    )
    formula = Formula([":".join(f"f{k}" for k in term) or "1" for term in terms], _ordering="none")
    structure = formula.get_model_matrix(frame, output="numpy").model_spec.structure
    return [
        [(int(scoped.factor.expr[1:]), scoped.reduced) for scoped in part.factors]
        for row in structure
        for part in row.scoped_terms
    ]


def _times(columns: Sequence[Column]) -> Column:
    linked = next((column for column in columns if column.link), Column("", ()))
    name = ":".join(column.name for column in columns) or "Intercept"
    contrasts = [column.by_class for column in columns if column.by_class]
    return replace(
        linked,
        name=name,
        regressors=tuple(regressor for c in columns for regressor in c.regressors),
        by_class=tuple(map(math.prod, zip(*contrasts, strict=True))),
    )


def interact(factors: Sequence[Sequence[Column]]) -> list[Column]:
    """Every product of one column of each factor, with the first varying fastest."""
    count = np.prod([len(columns) for columns in factors], dtype=float)
    limits.require(float(count), limits.PARAMETERS, "columns in one term")
    return [_times(chosen[::-1]) for chosen in product(*factors[::-1])]


def expand(terms: Sequence[Term], learnt: Mapping[Factor, Learnt]) -> list[Column]:
    """The terms' columns, under formulaic's names and in its order."""
    factors = list(dict.fromkeys(factor for term in terms for factor in term))
    # A stratum's baseline stands for its main effect, which has no columns but is spanned.
    strata = [(factor,) for factor in factors if factor.strata]
    terms = [*terms[:1], *strata, *terms[1:]]
    known = [learnt[factor] for factor in factors]
    products = _full_rank(
        tuple(tuple(map(factors.index, term)) for term in terms),
        tuple(each.reduced is not None for each in known),
    )
    columns: list[Column] = []
    for parts in products:
        if tuple(factors[k] for k, _ in parts) in strata:
            continue
        columns += interact(
            [(known[k].reduced or ()) if cut else known[k].full for k, cut in parts]
        )
        limits.require(len(columns), limits.PARAMETERS, "columns in a formula")
    return columns
