"""A subsample as a control variate for the error of a coarse quadrature.

Most of that error is common to all subjects. So a coarse pass over the cohort, less the error that
the same quadrature makes on a subsample, is 10 to 100 times as accurate at little more cost.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from jointsurv.arrays import Floats
from jointsurv.likelihood.backend import Derivative
from jointsurv.likelihood.objective import Objective, Sums
from jointsurv.likelihood.quadrature import Quadrature

LEFT_OVER = 0.2  # The most of a correction that is taken to remain as error.


@dataclass
class Control:
    subsample: Objective
    scale: float  # The cohort's weight over the subsample's.
    choose: Callable[[Floats], Quadrature]  # The quadrature that meets the fit's tolerance.

    def aim(self, parameters: Floats) -> None:
        """Chooses that quadrature for these parameters. Errors are measured from a finer one."""
        self.fine = self.choose(parameters)
        refined = self.fine.refined(self.subsample.layout, parameters)
        self._finest = self.subsample.probe.with_room(refined)

    def correction(
        self, parameters: Floats, quadrature: Quadrature, wanted: Collection[Derivative]
    ) -> Sums:
        """What to add to the cohort's sums under that quadrature."""
        finest = replace(self._finest, split=quadrature.split)
        exact = self.subsample.sums(parameters, finest, wanted, once=True)
        found = self.subsample.sums(parameters, quadrature, wanted)
        return Sums.total([exact.scaled(self.scale), found.scaled(-self.scale)])
