"""An association term needs only its class and a line in the registry."""

from dataclasses import dataclass

import pytest
from support import case

from jointsurv.spec.associations import ASSOCIATIONS, Association


@dataclass(frozen=True)
class Projected(Association):
    ahead: float = 1.0

    def apply(self, curve):
        return curve.at(curve.elapsed) + self.ahead * curve.derivative()


def test_a_new_term_equals_the_terms_that_it_combines(monkeypatch):
    monkeypatch.setitem(ASSOCIATIONS, "projected", Projected)
    model, params, _, visits, subjects, _ = case("cohort")

    def loglik(coefficients):
        changed = model.replace(
            event="Surv(entry, exit, status > 0) ~ " + " + ".join(coefficients),
            baseline="exponential",
        )
        stated = {part: params[part] for part in ("y", "random")}
        stated["1"] = {"log_rate": -4} | coefficients
        return changed.likelihood(visits, subjects).contributions(stated).loglik.sum()

    expected = loglik({"value(y)": 0.3, "slope(y)": 0.6})
    assert loglik({"projected(y, ahead=2)": 0.3}) == pytest.approx(expected, abs=1e-4)
