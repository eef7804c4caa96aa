"""Fits at the edge of what data can say: no frailty, no time at risk, and no curvature."""

import numpy as np
import pytest
from combinations import combined
from support import coin_and_normal

import jointsurv as js
from jointsurv.estimation.quadratic import Point, bounded_step

SHARED = js.JointModel(
    None,
    "Surv(entry, exit, status) ~ x + random(fall)",
    recurrent={"fall": "~ x + (1 | id)"},
    time="t",
    baseline="weibull",
)
SPREAD = ("random", "sd(fall:Intercept)")
COEFFICIENT = ("1", "random(fall)[Intercept]")


def with_frailty(spread, coefficient, seed):
    hazard = {"log_rate": -2.9, "log_shape": 0.2, "x": 0.3}
    params = {
        "1": hazard | {COEFFICIENT[1]: coefficient},
        "fall": hazard | {"log_rate": -1.5},
        "random": {SPREAD[1]: spread},
    }
    design = {"entry": (0, 2), "follow_up": (3, 7), "gap": 1}
    return SHARED.simulate(params, 300, covariates=coin_and_normal, seed=seed, **design)[1]


def test_a_shared_frailty_that_vanishes_is_named():
    with pytest.warns(js.ConvergenceWarning, match="frailty 'fall:Intercept' runs to zero"):
        assert not SHARED.fit(None, with_frailty(0, 0, seed=3), threads=1).converged


def test_a_shared_frailty_does_not_stick_at_zero():
    subjects = with_frailty(0.3, 3, seed=0)
    best = SHARED.fit(None, subjects, threads=1)
    start = dict(best.params) | {SPREAD: 1e-6, COEFFICIENT: -20}
    assert SHARED.fit(None, subjects, threads=1, start=start).loglik == pytest.approx(best.loglik)


def test_a_sandwich_is_not_certain_of_a_variance_of_zero():
    model = SHARED.replace(event="Surv(entry, exit, status) ~ x")
    subjects = with_frailty(0, 0, seed=3)
    plain, robust = (model.fit(None, subjects, se=se, threads=1) for se in ("model", "robust"))
    assert robust.boundary
    assert robust.std_errors[SPREAD] == pytest.approx(plain.std_errors[SPREAD], rel=1e-3)


def test_an_illness_that_is_only_ever_found_at_exit_is_refused():
    model, _, (visits, rows) = combined("pspline", "unseen")
    subjects = rows.groupby("id", as_index=False).first()
    is_ill = subjects.status == "ill"
    subjects = subjects.assign(
        onset=subjects.exit.where(is_ill), status=subjects.status.mask(is_ill, "dead")
    )
    visits = visits[visits.t <= visits.id.map(subjects.set_index("id").exit)]
    for baseline in ("weibull", "spline", "pspline", "piecewise"):
        with pytest.raises(js.DataError, match="any time at risk of the transition 'ill -> dead'"):
            model.replace(baseline=baseline).fit(visits, subjects, events={"ill": "onset"})


def test_a_step_is_finite_where_the_surface_curves_steeply_upward():
    point = Point(np.zeros(2), 0, np.ones(2), np.diag([1e12, -1.0]))
    with np.errstate(all="raise"):
        assert np.linalg.norm(bounded_step(point, 1)) == pytest.approx(1, abs=0.01)
