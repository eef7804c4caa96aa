"""What a fit found. It holds no subject's data."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jointsurv.arrays import Floats
from jointsurv.data.census import Census
from jointsurv.design.layout import Layout


@dataclass(frozen=True)
class Optimisation:
    """A record of how the estimate was reached."""

    steps: int  # On the whole cohort, after a start was found.
    tolerance: float  # That of the last steps, as is the next.
    time_order: int
    # The most that finer quadrature moved an estimate, in standard errors. None if not reached.
    quadrature_shift: float | None


@dataclass(frozen=True)
class Settings:
    """The options that a fit was asked for, and that its refits keep."""

    estimator: str
    backend: str
    tolerance: float
    max_steps: int


@dataclass(frozen=True)
class Natural:
    """Estimates on the natural scale."""

    values: tuple[float, ...]
    std_errors: tuple[float, ...]

    @classmethod
    def of(cls, estimate: "Estimate") -> "Natural":
        return cls(tuple(estimate.natural.tolist()), tuple(estimate.std_errors.tolist()))


@dataclass(frozen=True)
class EntryCheck:
    """The test that U- is zero, and the estimates that it chooses between."""

    statistic: float
    df: int
    maximum: Natural
    guarded: Natural


@dataclass(frozen=True)
class Search:
    """How many starts were tried for latent classes, and how many reached the best maximum."""

    starts: int
    reached: int


@dataclass(frozen=True)
class Classes:
    """Latent classes' shares, averaged over the fitted subjects with their weights."""

    source: tuple[float, ...]  # At the origin.
    entrants: tuple[float, ...]  # Given survival to entry.
    posterior: tuple[float, ...]  # Given all the data.
    assigned: tuple[float, ...]  # The subjects for whom it is the likeliest class.
    certainty: tuple[float, ...]  # Those subjects' mean chance of it, or 0 if there are none.
    entropy: float  # Relative: 1 if everyone's class is certain, and 0 if all are equally likely.


@dataclass(frozen=True)
class Smoothing:
    """The penalty on one hazard's baseline."""

    label: str
    strength: float
    df_taken: float  # What it takes from the number of free parameters.


@dataclass(frozen=True)
class Flag:
    """Something that leaves a fit weakly supported."""

    name: str
    message: str


@dataclass(frozen=True)
class Estimate:
    layout: Layout
    census: Census
    parameters: Floats  # On the kernel's scale, as are the covariances.
    covariance: Floats
    # The same, unless the covariance is a sandwich: then its bread, not symmetric if guarded.
    inverse_information: Floats
    loglik: float  # At the maximum, whichever the estimator. NaN if there is only a guarded root.
    n_free: int
    held: dict[int, float]  # Natural values, by place.
    se: str  # "model" or "robust".
    weights: str | None
    n_clusters: int  # Zero without clusters.
    failure: str | None  # Why it did not converge.
    boundary: tuple[str, ...]  # What lies on the edge of its range, in words.
    optimisation: Optimisation
    settings: Settings
    estimator: str  # What `parameters` are: "likelihood" or "guarded".
    cluster_df: float | None  # Of the t distribution for intervals; None for the normal.
    entry_check: EntryCheck | None = None  # If both sets of estimates were found.
    flags: tuple[Flag, ...] | None = None  # Found for a fit that is to be parted from its data.
    classes: Classes | None = None
    search: Search | None = None  # None if the classes' start was given.
    smoothing: tuple[Smoothing, ...] = ()

    def df_taken(self, process: str) -> float:
        return sum(each.df_taken for each in self.smoothing if each.label == process)

    @property
    def n_effective(self) -> float:
        """The free parameters, less what any penalties take from them."""
        return self.n_free - sum(each.df_taken for each in self.smoothing)

    @cached_property
    def natural(self) -> Floats:
        natural = self.layout.parameters.to_natural(self.parameters)
        natural[list(self.held)] = list(self.held.values())
        return natural

    @cached_property
    def natural_covariance(self) -> Floats:
        chain = self.layout.parameters.derivative(lambda block: block.to_natural, self.parameters)
        chain[list(self.held)] = 0
        covariance = np.nan_to_num(chain @ self.covariance @ chain.T)
        return np.asarray((covariance + covariance.T) / 2)

    @property
    def std_errors(self) -> Floats:
        return np.sqrt(np.abs(np.diag(self.natural_covariance)))
