"""The coefficients that differ between subjects, and the distribution of their random parts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from jointsurv.design.encoding import Column
from jointsurv.design.parameters import Parameters
from jointsurv.design.predictor import Predictor, Term
from jointsurv.errors import ModelError, listing
from jointsurv.spec import limits
from jointsurv.spec.distributions import Distribution, MassPoints, Normal
from jointsurv.spec.model import Specification


@dataclass(frozen=True)
class Effect:
    """One column's coefficient for a subject: a parameter, a random effect, or their sum."""

    column: Column
    mean: int | None = None  # A place in the parameter vector.
    random: int | None = None  # A place among the random effects.


@dataclass(frozen=True)
class RandomEffect:
    owner: str  # A marker or a process.
    column: Column
    is_deviation: bool  # Whether a fixed coefficient holds its mean.

    @property
    def name(self) -> str:
        return f"{self.owner}:{self.column.name}"


class Effects(list[Effect]):
    def __init__(self) -> None:
        super().__init__()
        self.random: list[RandomEffect] = []

    def add(
        self,
        owner: str,
        random: Sequence[Column],
        means: Mapping[Column, int],
        *,
        others: Sequence[Column] = (),
        merge: bool = True,
    ) -> Predictor:
        """A column with a fixed and a random coefficient has one effect, unless told otherwise.

        `others` are further columns with fixed coefficients, which are no effects.
        """
        first, effects = len(self), [Effect(column, mean) for column, mean in means.items()]
        fixed = {frozenset(column.regressors) for column in (*means, *others)}
        for column in random:
            place = len(self.random)
            self.random.append(RandomEffect(owner, column, frozenset(column.regressors) in fixed))
            twins = [
                k
                for k, e in enumerate(effects)
                if set(e.column.regressors) == set(column.regressors)
            ]
            if merge and twins:
                effects[twins[0]] = replace(effects[twins[0]], random=place)
            else:
                effects.append(Effect(column, random=place))
        self.extend(effects)
        return tuple(Term(e.column.regressors, effect=first + k) for k, e in enumerate(effects))

    def add_parameter(self, place: int) -> int:
        """The effect that is this parameter alone, so that a term can hold its square."""
        self.append(Effect(Column("", ()), place))
        return len(self) - 1

    def is_random(self, term: Term) -> bool:
        return term.effect >= 0 and self[term.effect].random is not None

    def add_distribution(
        self, spec: Specification, parameters: Parameters
    ) -> tuple[Distribution, slice]:
        """Also returns its place among the parameters."""
        names = [effect.name for effect in self.random]
        limits.require(len(names), limits.RANDOM_EFFECTS, "random effects")
        if not spec.n_mass_points:
            owners = [spec.wholes.get(effect.owner, effect.owner) for effect in self.random]
            groups = {"unstructured": [""] * len(names), "block": owners, "diagonal": names}
            scales = {marker.scale.name for marker in spec.parsed_markers if marker.scale}
            leading = [k for k, owner in enumerate(owners) if owner in scales]
            normal = Normal(names, groups[spec.covariance], leading)
            return normal, parameters.add("random", normal)
        if not names:
            raise ModelError("mass_points needs a random effect: add a bar term such as (1 | id).")
        given = spec.mass_points if isinstance(spec.mass_points, Mapping) else {}
        centred = [effect.is_deviation and "points" not in given for effect in self.random]
        points = MassPoints(names, spec.n_mass_points, centred)
        where = parameters.add("random", points)
        places = points.split(np.arange(where.start, where.stop))
        for key, own in zip(("points", "probabilities"), places, strict=True):
            if key in given:
                values = _numbers(given[key], own.size, names)
                parameters.given |= dict(zip(own.ravel().tolist(), values, strict=True))
        return points, where


def _numbers(given: object, count: int, names: Sequence[str]) -> list[float]:
    try:
        values = np.array(given, dtype=float).ravel()
    except (TypeError, ValueError):
        values = np.array([np.nan])
    if values.size != count or not np.isfinite(values).all():
        raise ModelError(
            "Each mass point needs a probability, if any has, and a number for each of: "
            f"{listing(names)}."
        )
    return list(values.tolist())
