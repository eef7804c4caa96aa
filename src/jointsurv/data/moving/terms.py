"""The formula term that a precomputed column stands for."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from jointsurv.arrays import Floats, Mask, group_sums
from jointsurv.data.moving.paths import Paths


@dataclass(frozen=True)
class Term:
    """level + factor * shape. A coefficient is None if no covariate of the model gives it."""

    shape: str
    factor: str | None
    level: str | None

    @property
    def is_complete(self) -> bool:
        return None not in (self.factor, self.level)

    def __str__(self) -> str:
        text = self.shape if self.factor == "1" else f"{self.factor or 'b'} * {self.shape}"
        if self.level != "0":
            text = f"{self.level or 'a'} + {text}".replace("+ -1 * ", "- ")
        if text == self.shape and text[0] == "(" and text[-1] == ")":
            text = text[1:-1]
        unknown = ["a"] * (self.level is None) + ["b"] * (self.factor is None)
        columns = f", with each subject's {' and '.join(unknown)} in the subjects table"
        return f"I({text}){columns * bool(unknown)}"


def _shortest(low: float, high: float) -> float:
    """The number with the fewest digits in a range."""
    middle = (low + high) / 2
    rounded = (round(middle, digits) for digits in range(-6, 12))
    return float(next((number for number in rounded if low <= number <= high), middle)) + 0.0


def _shapes(paths: Paths, name: str, clock: Floats) -> Iterator[tuple[str, Floats]]:
    """The functions of a clock that columns are often made from."""
    whole = f"({name})" if " + " in name else name
    yield whole, clock
    yield f"{whole}**2", clock**2
    yield f"{whole}**3", clock**3
    yield f"sqrt({name})", np.sqrt(clock)
    yield f"log({name})", np.log(clock)
    yield f"log({name} + 1)", np.log1p(clock)
    yield f"exp(-{whole})", np.exp(-clock)
    yield f"floor({name})", np.floor(clock)
    before, after = clock[paths.ends - 1], clock[paths.ends]
    low, high = before[paths.moves].max(), after[paths.moves].min()
    if low < high:
        cut = _shortest(low, high)
        sign, is_past = (">=", clock >= cut) if cut == high else (">", clock > cut)
        yield f"({name} {sign} {cut:g})", is_past.astype(float)
    if len(k := paths.runs(False, True, True)):
        knot = _knot(after[k + 1] - paths.steps[k + 1] / paths.slopes[k + 2])
        yield f"maximum({name} - {knot:g}, 0)", np.maximum(clock - knot, 0)
    if len(k := paths.runs(True, True, False)):
        knot = _knot(before[k + 1] + paths.steps[k + 1] / paths.slopes[k])
        yield f"minimum({name}, {knot:g})", np.minimum(clock, knot)


def _knot(by_subject: Floats) -> float:
    """Where subjects' lines meet their flat stretches."""
    middle = float(np.median(by_subject))
    return _shortest(middle - 2e-4 * abs(middle), middle + 2e-4 * abs(middle))


def _coefficient(paths: Paths, by_subject: Floats, known: Mask, within: float) -> str | None:
    """A number, a covariate or their product, if one gives the value of each subject known."""
    values = by_subject[known]
    for name, by_row in ({"": np.ones(len(paths.time))} | paths.constants).items():
        column = by_row[paths.firsts][known]
        factor = column @ values / (column @ column)
        if np.abs(values - factor * column).mean() <= within:
            leeway = within / np.abs(column).mean()
            number = f"{_shortest(factor - leeway, factor + leeway):g}"
            return name if number == "1" and name else f"{number} * {name}".removesuffix(" * ")
    return None


def _fitted(paths: Paths, text: str, shape: Floats) -> Term | None:
    """The term, if each subject's values are a straight line in the shape."""

    def means(column: Floats) -> Floats:
        return group_sums(paths.subject, column, paths.count) / np.bincount(paths.subject)

    values, moved = (column - means(column)[paths.subject] for column in (paths.values, shape))
    known = paths.spread(shape) > 0
    slope = np.where(known, means(moved * values) / means(moved**2), 0)
    left = values - slope[paths.subject] * moved
    if not left @ left <= 1e-5 * (values @ values):
        return None
    level = means(paths.values) - slope * means(shape)
    leeway = 0.01 * np.abs(paths.steps[paths.moves]).mean()
    return Term(
        text,
        _coefficient(paths, slope, known, 2e-3 * np.abs(slope[known]).mean()),
        _coefficient(paths, level, known, leeway),
    )


def exact_term(paths: Paths, time: str) -> Term | None:
    """The first term that gives the column, preferring one that needs no further columns."""
    with np.errstate(all="ignore"):
        shapes = (shape for clock in paths.clocks(time) for shape in _shapes(paths, *clock))
        found = list(filter(None, (_fitted(paths, *shape) for shape in shapes)))
    if not len(paths.runs(True, True)):  # Two values fit any shape, given a slope of their own.
        found = [term for term in found if term.factor or ">" in term.shape]
    return min(found, key=lambda term: (term.factor is None, term.level is None), default=None)
