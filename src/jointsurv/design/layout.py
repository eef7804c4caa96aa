"""A model with its Encoding, compiled: parameters, effects and predictors. It holds no data."""

from functools import cached_property

import numpy as np

from jointsurv.arrays import Floats, Ints
from jointsurv.data.cohort import Cohort
from jointsurv.design.classes import ClassOdds
from jointsurv.design.effects import Effects
from jointsurv.design.encoding import Column, Encoding
from jointsurv.design.latent import Membership, class_scales
from jointsurv.design.marker import MarkerModel
from jointsurv.design.parameters import Parameters
from jointsurv.design.predictor import Predictor, Term, expressions_in
from jointsurv.design.process import Process
from jointsurv.design.scale import ScaleModel
from jointsurv.design.time_rule import TimeRule
from jointsurv.errors import ModelError
from jointsurv.kernel import ONE
from jointsurv.spec import expressions
from jointsurv.spec.model import Specification


class Layout:
    """The parameters are the markers', the random effects', membership's, then the processes'."""

    def __init__(self, spec: Specification, encoding: Encoding) -> None:
        self.spec = spec
        self.encoding = encoding
        self.parameters = parameters = Parameters()
        self.effects = effects = Effects()
        links = [link for right in spec.hazards.values() for link in right.links]
        shared = {link.marker for link in links if link.association is None}
        self.markers = [
            MarkerModel.compiled(marker, own, parameters, effects, marker.name not in shared)
            for marker, own in zip(spec.parsed_markers, encoding.markers, strict=True)
        ]
        # By marker, for those that have a model of their log sigma.
        self.scales = {
            marker.name: ScaleModel.compiled(
                marker.scale.name, columns, parameters, effects, shared
            )
            for marker, own in zip(spec.parsed_markers, encoding.markers, strict=True)
            if marker.scale and (columns := own.log_sigma)
        }
        sources = {marker.name: marker.trajectory for marker in self.markers}
        sources |= {scale.name: scale.trajectory for scale in self.scales.values()}
        for own in encoding.processes:
            fixed = [Column("", ()), *(c for c in own.columns.fixed if not c.link)]
            sources[own.label] = effects.add(own.label, own.columns.random, {}, others=fixed)
        self.distribution, self.random = effects.add_distribution(spec, parameters)
        self.n_classes = spec.classes or self.distribution.n_classes
        self.membership: Membership | None = None
        if encoding.membership:
            self.membership = Membership.compiled(encoding.membership, self.n_classes, parameters)
        self.processes = [
            Process.compiled(spec, own, encoding.first_entry, parameters, effects, sources)
            for own in encoding.processes
        ]
        # Those that compete to be a subject's first event, and so select who enters.
        self.causes = [process for process in self.processes if process.exposure.selects]

    def require_causes(self, purpose: str) -> None:
        if not self.causes:
            raise ModelError(f"This model has only recurrent events, so it has no {purpose}.")

    @property
    def by_exposure(self) -> list[list[Process]]:
        exposures = dict.fromkeys(process.exposure for process in self.processes)
        return [[p for p in self.processes if p.exposure == each] for each in exposures]

    @property
    def hazards(self) -> list[Predictor]:
        return [process.predictor for process in self.processes]

    @property
    def associations(self) -> list[int]:
        return [place for process in self.processes for place in process.associations]

    @property
    def frailty_coefficients(self) -> list[int]:
        """The associations of one hazard with another's frailty."""
        labels = [process.label for process in self.processes]
        frailties = [k for k, effect in enumerate(self.effects.random) if effect.owner in labels]
        effects = [j for j, effect in enumerate(self.effects) if effect.random in frailties]
        terms = (term for hazard in self.hazards for term in hazard if term.effect in effects)
        return [term.multiplier for term in terms if term.multiplier != ONE]

    @property
    def random_names(self) -> list[str]:
        return [effect.name for effect in self.effects.random]

    @property
    def n_factors(self) -> int:
        """The standard normal factors z behind the random effects."""
        return self.distribution.n_factors

    @cached_property
    def class_scales(self) -> Floats:
        """What each parameter is multiplied by in each class: classes by parameters."""
        shape = self.n_classes, len(self.parameters)
        return class_scales(
            shape, [*self.markers, *self.scales.values()], self.processes, self.encoding
        )

    def differs(self, term: Term) -> bool:
        """Whether it differs between subjects in a way that is not seen: at random, or by class."""
        mean = None if term.effect == ONE else self.effects[term.effect].mean
        places = [place for place in (term.multiplier, mean) if place not in (None, ONE)]
        return self.effects.is_random(term) or bool(np.ptp(self.class_scales[:, places], 0).any())

    @cached_property
    def loadings(self) -> tuple[Ints, Ints, Ints]:
        """Effects are sums of a parameter times a factor, where factor 0 is the number 1.

        Returns each product's effect, its factor, and its parameter in each class.
        """
        n_classes = self.n_classes
        found = []
        for j, effect in enumerate(self.effects):
            if effect.mean is not None:
                found.append((j, 0, *[effect.mean] * n_classes))
            if effect.random is not None:
                for factor, places in self.distribution.loadings(effect.random):
                    found.append((j, factor, *(self.random.start + np.resize(places, n_classes))))
        table = np.array(found, dtype=np.int64).reshape(len(found), 2 + n_classes).T
        return table[0], table[1], table[2:]

    def effect_matrices(self, parameters: Floats) -> Floats:
        """Each effect's coefficients on (1, z): classes by effects by factors."""
        effect, factor, places = self.loadings
        matrices = np.zeros((len(places), len(self.effects), self.n_factors + 1))
        by_class = np.take_along_axis(self.class_scales * parameters, places, axis=1)
        for matrix, values in zip(matrices, by_class, strict=True):
            np.add.at(matrix, (effect, factor), values)
        return matrices

    def random_matrices(self, parameters: Floats) -> Floats:
        """The same for the random effects alone."""
        matrices = self.distribution.matrices(parameters[self.random])
        return np.broadcast_to(matrices, (self.n_classes, *matrices.shape[1:]))

    def class_odds(self, cohort: Cohort) -> ClassOdds:
        if self.membership:
            return self.membership.odds(cohort)
        places = self.distribution.log_odds
        return ClassOdds(np.ones((1, 1)), np.where(places < 0, ONE, self.random.start + places))

    def class_chances(self, parameters: Floats, cohort: Cohort) -> Floats:
        """At the origin: classes by subjects."""
        chances = np.exp(self.class_odds(cohort).log_chances(parameters))
        return np.broadcast_to(chances, (len(chances), len(cohort)))

    @cached_property
    def _has_singular_column(self) -> bool:
        texts = expressions_in(self.hazards)
        return any(expressions.is_singular(text, self.spec.time) for text in texts)

    def time_rule(self, order: int, parameters: Floats) -> TimeRule:
        """The rule of this order that suits the hazards' behaviour at the origin."""
        found = [
            p.baseline.exponent(parameters[where]) for p in self.processes for where in p.baselines
        ]
        exponents = [k for k in found if k is not None] + [0.5] * self._has_singular_column
        return TimeRule.suited(order, min(exponents, default=None), self.encoding.last_exit)
