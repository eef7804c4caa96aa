"""Areas and slopes at many points, against closed forms, and the work that they take."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import BSpline

import jointsurv as js
from jointsurv.data.assembly import assemble
from jointsurv.design.applied import Applied
from jointsurv.design.points import Points
from jointsurv.design.regressors import Regressor
from jointsurv.design.tabulated import FEWEST_POINTS
from jointsurv.spec.associations import Area, Slope

MODEL = js.JointModel("y ~ x + (1 | id)", "Surv(exit, status) ~ area(y)", time="t")
BASIS = "bs(t, knots=[0, 3, 9], degree=3, first=1)"
CURVE = BSpline([0] * 4 + [3] + [9] * 4, [0, 0, 1, 0, 0], 3)
DECAY = np.log(2) / 1.5


def cohort(n_visits, n=10):
    times = np.tile(np.linspace(0, 9, n_visits, endpoint=False), n)
    x = np.random.default_rng(0).normal(size=len(times))
    visits = pd.DataFrame({"id": np.repeat(range(n), n_visits), "t": times, "y": 0.0, "x": x})
    return assemble(MODEL, visits, pd.DataFrame({"id": range(n), "exit": 9.0, "status": 1}))


@pytest.mark.parametrize("count", [100, 2 * FEWEST_POINTS])
@pytest.mark.parametrize(
    ("association", "regressor", "exact"),
    [
        (Area(np.inf), Regressor(BASIS, 1), CURVE.antiderivative()),
        (Slope(), Regressor(BASIS, 1), CURVE.derivative()),
        (Area(np.inf), Regressor("t > 2"), lambda t: np.maximum(t - 2, 0)),
        (Slope(), Regressor("maximum(t - 3, 0)"), lambda t: 1.0 * (t >= 3)),
        (Area(np.inf), Regressor("sqrt(t)"), lambda t: t**1.5 / 1.5),
        (Slope(), Regressor("sin(60 * t)"), lambda t: 60 * np.cos(60 * t)),
        (
            Area(1.5),
            Regressor("exp(t / 2)"),
            lambda t: (np.exp(t / 2) - 2 ** (-t / 1.5)) / (0.5 + DECAY),
        ),
    ],
)
def test_functions_of_time_alone(association, regressor, exact, count):
    times = np.append([0, 2, 3, 9], np.random.default_rng(0).uniform(0, 9, count))
    points = Points.at(cohort(2), times, np.arange(len(times)) % 10)
    found = Applied(association, (regressor,)).evaluate(points)
    np.testing.assert_allclose(found, exact(times), atol=1e-7)


def test_the_area_under_a_visit_covariate_takes_memory_in_proportion_to_visits():
    peaks = []
    for n_visits in (100, 800):
        known = cohort(n_visits)
        gap = 9 / n_visits
        points = Points.at(known, known.visits.time + gap / 2, known.visits.subject)
        tracemalloc.start()
        found = Applied(Area(np.inf), (Regressor("x"),)).evaluate(points)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        x = known.visits.covariates["x"].reshape(10, -1)
        np.testing.assert_allclose(found, gap * (x.cumsum(axis=1) - x / 2).ravel(), atol=1e-12)
    assert peaks[1] < 10 * peaks[0]
