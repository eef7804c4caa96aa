"""A subsample as a control variate, for two errors that are mostly common to all subjects.

One is that of a coarse quadrature. A coarse pass over the cohort, less the error that the same
quadrature makes on a subsample, is 10 to 100 times as accurate at little more cost.

The other is that of a quadratic. Near a pass that gave a Hessian, the cohort's sums are its Taylor
series, plus the subsample's departure from its own. So a short step needs no further pass.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from jointsurv.arrays import Floats
from jointsurv.likelihood.backend import Derivative
from jointsurv.likelihood.objective import Objective, Sums
from jointsurv.likelihood.quadrature import Quadrature

LEFT_OVER = 0.2  # The most of a correction that is taken to remain as error.


class Pass(NamedTuple):
    """Sums, and where they were taken."""

    parameters: Floats
    quadrature: Quadrature
    sums: Sums

    def has_hessian_at(self, parameters: Floats, quadrature: Quadrature) -> bool:
        is_there = self.quadrature == quadrature and np.array_equal(self.parameters, parameters)
        return is_there and self.sums.hessian.size > 0

    def series(self, parameters: Floats) -> Sums:
        return self.sums.moved(parameters - self.parameters)


@dataclass
class Control:
    subsample: Objective
    scale: float  # The cohort's weight over the subsample's.
    choose: Callable[[Floats], Quadrature]  # The quadrature that meets the fit's tolerance.
    _correction: Pass | None = None  # The latest, as are the next two.
    _coarse: Pass | None = None
    _exact: Pass | None = None

    def aim(self, parameters: Floats) -> None:
        """Chooses that quadrature for these parameters. Errors are measured from a finer one."""
        self.fine = self.choose(parameters)
        refined = self.fine.refined(self.subsample.layout, parameters)
        self._finest = self.subsample.probe.with_room(refined)
        self._correction = None

    def _pass(
        self,
        last: Pass | None,
        parameters: Floats,
        quadrature: Quadrature,
        wanted: Collection[Derivative],
        once: bool = False,
    ) -> Pass:
        """Over the subsample, unless the last one will do."""
        if last and "hessian" in wanted and last.has_hessian_at(parameters, quadrature):
            return last
        sums = self.subsample.sums(parameters, quadrature, wanted, once)
        return Pass(parameters, quadrature, sums.scaled(self.scale))

    def correction(
        self, parameters: Floats, quadrature: Quadrature, wanted: Collection[Derivative]
    ) -> Sums:
        """What to add to the cohort's sums under that quadrature."""
        finest = replace(self._finest, split=quadrature.split)
        self._exact = self._pass(self._exact, parameters, finest, wanted, once=True)
        self._coarse = self._pass(self._coarse, parameters, quadrature, wanted)
        sums = self._exact.sums - self._coarse.sums
        self._correction = Pass(parameters, quadrature, sums) if sums.value > -np.inf else None
        return sums

    def latest(self, parameters: Floats, quadrature: Quadrature) -> Sums | None:
        """The last correction, for a gradient. It changes slowly, and far off is not needed."""
        last = self._correction
        if last is None or last.quadrature != quadrature:
            return None
        return last.series(parameters).without_hessian()

    def departure(self, parameters: Floats, whole: Pass) -> tuple[Sums, Sums]:
        """The subsample's sums, and what to add to the Taylor series of a pass over the cohort."""
        self._coarse = self._pass(self._coarse, whole.parameters, whole.quadrature, ["hessian"])
        here = self._pass(None, parameters, whole.quadrature, ["hessian"])
        return here.sums, here.sums - self._coarse.series(parameters)
