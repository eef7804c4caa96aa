"""What a model's formulas came to mean on its data: levels, knots and named columns.

It is plain data, holds nothing of any one subject, and is what a stored fit keeps.
"""

from dataclasses import dataclass

from jointsurv.design.regressors import Regressor


@dataclass(frozen=True)
class Column:
    name: str
    regressors: tuple[Regressor, ...]
    link: str | None = None  # The association term that it also multiplies by, as written.
    component: int = 0  # For random(y): which of the marker's random effects.
    by_class: tuple[float, ...] = ()  # If it has `latent`: that factor's value in each class.

    @property
    def is_intercept(self) -> bool:
        return not (self.regressors or self.link or self.by_class)


@dataclass(frozen=True)
class Columns:
    fixed: tuple[Column, ...]
    random: tuple[Column, ...]
    offsets: tuple[Regressor, ...]

    @property
    def centres(self) -> list[float]:
        """What was taken off each fixed column."""
        return [sum(regressor.centre for regressor in column.regressors) for column in self.fixed]


@dataclass(frozen=True)
class MarkerEncoding:
    columns: Columns
    levels: tuple[str, ...]  # An ordinal marker's, from the lowest.
    log_sigma: Columns | None = None
    knots: tuple[float, ...] = ()  # An estimated transformation's.


@dataclass(frozen=True)
class ProcessEncoding:
    label: str
    columns: Columns
    strata: tuple[Column, ...]  # Indicators, or one empty column.
    knots: tuple[float, ...]  # The baseline's, since the origin.
    longest: float | None = None  # The most that its clock read, if that starts after entry.


@dataclass(frozen=True)
class Encoding:
    markers: tuple[MarkerEncoding, ...]
    processes: tuple[ProcessEncoding, ...]
    first_entry: float  # Since the origin, as is the next.
    last_exit: float
    membership: Columns | None = None  # With latent classes.
