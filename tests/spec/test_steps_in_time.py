"""Any indicator or step function of time is integrated rightly, or refused."""

import numpy as np
import pandas as pd
import pytest

import jointsurv as js

RNG = np.random.default_rng(0)
N = 40
SUBJECTS = pd.DataFrame({"id": range(N), "exit": RNG.uniform(6, 9, N), "status": np.arange(N) % 2})
SUBJECTS["tx"] = RNG.uniform(1, 5, N)
CENSORED = SUBJECTS.assign(status=0)
EXIT = SUBJECTS.exit.to_numpy()
TX = SUBJECTS.tx.to_numpy()
VISITS = pd.DataFrame({"id": np.repeat(range(N), 5), "t": np.tile(np.arange(5.0), N)})
VISITS["y"] = RNG.normal(size=5 * N)


def time_spent(condition, subjects=CENSORED, origin=0.0):
    """For how long each subject meets a condition, going by the likelihood of being censored."""
    event = f"Surv({'entry, ' * ('entry' in subjects)}exit, status) ~ I({condition})"
    model = js.JointModel(None, {1: event}, time="t", baseline="exponential", origin=origin)
    likelihood = model.likelihood(None, subjects, threads=1)
    terms = likelihood.index.get_level_values("term")
    plain, doubled = (
        likelihood.contributions({"1": dict(zip(terms, [0, slope], strict=True))})
        for slope in (0, np.log(2))
    )
    return (plain - doubled).iloc[:, 0]


def in_each_period(length, period):
    return EXIT // period * length + np.minimum(EXIT % period, length)


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("abs(t - tx) < 0.04", 0.08),
        ("abs(t - 3) < 0.001", 0.002),
        ("t > tx & t <= tx + 0.01", 0.01),
        ("(t - tx)^2 < 1e-4", 0.02),
        ("(t - tx)^3 > 0", EXIT - TX),
        ("1 / (t - tx) > 50", 0.02),
        ("log(t / tx) > 0", EXIT - TX),
        ("exp(-((t - tx) / 0.01)^2) > 1e-13", 0.02 * np.sqrt(13 * np.log(10))),
        ("abs(abs(t - tx) - 0.5) < 0.01", 0.04),
        ("pmin(t - tx, tx + 0.02 - t) > 0", 0.02),
        ("pmax(t - tx, 0) == 0", TX),
        ("ifelse(t < tx, tx - t, 2 * (t - tx)) < 0.02", 0.03),
        ("(t > tx) * t > 0 & t < 5.5", 5.5 - TX),
        ("sign(abs(t - tx) - 0.01) < 0", 0.02),
        ("round(t - tx, 2) == 0", 0.01),
        ("floor(100 * t) %in% c(450, 599)", 0.02),
        ("t %% 1 < 0.01", in_each_period(0.01, 1)),
        ("t %/% 0.01 %% 2 == 0", in_each_period(0.01, 0.02)),
        ("sin(2 * pi * t) > 0", in_each_period(0.5, 1)),
        ("cos(2 * pi * (t - 0.01)) > cos(0.02 * pi)", in_each_period(0.02, 1)),
        ("cut(abs(t - tx), c(-1, 0.01, 99), c('near', 'far')) == 'near'", 0.02),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_time_spent_meeting_a_condition(condition, expected):
    np.testing.assert_allclose(time_spent(condition), expected, atol=1e-9)


def test_on_a_calendar_clock():
    subjects = SUBJECTS.assign(status=0, exit=EXIT + 2000, tx=TX + 2000)
    np.testing.assert_allclose(time_spent("abs(t - tx) < 0.04", subjects, 2000), 0.08, atol=1e-9)


def test_when_the_time_of_the_switch_itself_changes():
    first = SUBJECTS.assign(status=0, entry=0.0, exit=5.5)
    second = SUBJECTS.assign(status=0, entry=5.5, tx=5.51)
    found = time_spent("abs(t - tx) < 0.04", pd.concat([first, second]))
    np.testing.assert_allclose(found, 0.08 + 0.05, atol=1e-9)


def test_a_level_that_no_one_exits_in_is_still_a_level():
    event = "Surv(exit, status) ~ cut(t, c(0, 2, 7, Inf))"
    model = js.JointModel(None, event, time="t", baseline="exponential")
    assert len(model.likelihood(None, SUBJECTS).index) == 3


def prepare(marker, hazard):
    model = js.JointModel(
        f"y ~ {marker} + (1 | id)", f"Surv(exit, status) ~ {hazard}", time="t", baseline="weibull"
    )
    likelihood = model.likelihood(VISITS, SUBJECTS, threads=1)
    likelihood.value(np.zeros(len(likelihood.index)))
    return likelihood


@pytest.mark.parametrize(
    ("marker", "hazard", "message"),
    [
        ("C(t)", "value(y)", r"trajectory of 'y' between visits. Write a curve, such as ns\(t"),
        ("factor(2 * t):tx", "area(y)", "between visits"),
        ("t", "strata(t)", "a level for each value of 't'"),
        ("I(t == 2)", "value(y)", "single moments"),
        ("t", "I(t %in% c(1, 2))", "single moments"),
        ("t", "I((t - tx) * (t - tx - 0.01) < 0)", "cannot all be found"),
        ("t", "floor(t * sin(t))", "cannot all be found"),
        ("t", "floor(1 / t)", "Too many steps"),
        ("C(floor(t))", "value(y)", "between and after visits"),
    ],
)
def test_what_cannot_be_integrated_is_refused(marker, hazard, message):
    with pytest.raises((js.ModelError, js.DataError), match=message):
        prepare(marker, hazard)


def test_single_moments_are_allowed_where_no_event_can_meet_them():
    assert ("y", "C(t)[T.4]") in prepare("C(t)", "random(y)").index
    assert ("y", "I(t == 0)") in prepare("I(t == 0)", "value(y)").index
