"""Formulas mean what they do in R, or are refused by name."""

import numpy as np
import pytest
from designs import design, table
from scipy import special
from support import pbc

import jointsurv as js
from jointsurv.data.assembly import assemble
from jointsurv.data.comparisons import refuse_unmatched
from jointsurv.data.shards import LocalShards
from jointsurv.spec.formula import right_side

DATA = table(0)
t, w, k, y, g = (DATA[name].to_numpy() for name in "twkyg")
VISITS, SUBJECTS = pbc()
SUBJECTS = SUBJECTS.assign(
    s=np.where(SUBJECTS.death, "dead", "alive"), code=SUBJECTS.death + 1, flag=SUBJECTS.death == 1
)
MARKER = "log(bili) ~ year + (1 | id)"


def model(event="Surv(exit, death) ~ value(bili)", markers=MARKER, **settings):
    return js.JointModel(markers, event, **{"time": "year", "baseline": "exponential"} | settings)


def prepare(*formulas, **settings):
    return model(*formulas, **settings).likelihood(VISITS, SUBJECTS, threads=1)


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("k == 1 | t > 5 & w < 2", (k == 1) | ((t > 5) & (w < 2))),
        ("!k == 1", k != 1),
        ("!k %in% c(1, 2) & t > 3", (k == 10) & (t > 3)),
        ("~(k == 1) & (t > 3)", (k != 1) & (t > 3)),
        ("k %in% 1:2", k < 3),
        ("k + 1 in [2, 3]", k < 3),
        ("2 * k %in% 2", 2 * (k == 2)),
        ("g %in% c('a', \"c\")", g != "b"),
        ("(t > 4) == TRUE", t > 4),
        ("k == '2'", k == 2),
        ("xor(t > 4, w > 1)", (t > 4) ^ (w > 1)),
        ("-t^2", -(t**2)),
        ("2^-w^2 * 3", 3 * 2 ** -(w**2)),
        ("(t + 1)^2 / 10L", (t + 1) ** 2 / 10),
        ("3 * k %% 4", 3 * (k % 4)),
        ("3 * k % 4", (3 * k) % 4),
        ("-k %/% 3 * 2", -k // 3 * 2),
        ("ifelse(t > 4, t - 4, 0)", np.maximum(t - 4, 0)),
        ("ifelse(no = 1, test = g == 'a', w)", np.where(g == "a", w, 1)),
        ("round(w, 1) + round(t) + ceiling(t)", w.round(1) + t.round() + np.ceil(t)),
        ("as.integer(3 * y) + as.numeric(g == 'a')", np.trunc(3 * y) + (g == "a")),
        ("log(t, 2) + log(w, base = 10)", np.log2(t) + np.log10(w)),
        ("plogis(y) + pnorm(y)", special.expit(y) + special.ndtr(y)),
        ("pmax(t, w, 3)", np.maximum(np.maximum(t, w), 3)),
        ("sin(2 * pi * t)", np.sin(2 * np.pi * t)),
        ("(w - mean(w, na.rm = TRUE)) / sd(w)", (w - w.mean()) / w.std(ddof=1)),
        ("median(y)^2 * t / max(t)", np.median(y) ** 2 * t / 9),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_expressions(written, expected):
    np.testing.assert_allclose(design(f"0 + I({written})", DATA, DATA).iloc[:, 0], expected)


@pytest.mark.parametrize(
    ("in_r", "plainly"),
    [
        ("poly(t, 2, raw=TRUE)", "t + I(t**2)"),
        ("poly(t, degree = 2, raw = T)", "t + I(t**2)"),
        ("ns(t, knots = c(2, 4) * 2)", "ns(t, knots=[4, 8])"),
        ("ns(t, knots=c(4, 8))", "ns(t, knots=[4, 8])"),
        ("splines::ns(t, k = c(3, 6), B = c(0, 14))", "ns(t, 3, [3, 6], 0, 14)"),
        # R 4 puts the knots here: at quantiles of the values between the bounds.
        ("ns(t, 3, Boundary.knots = c(2, 8))", "ns(t, 3, [4.4, 6.4], 2, 8)"),
        ("bs(t, knots = seq(2, 8, by = 3), degree = 1)", "bs(t, knots=[2, 5, 8], degree=1)"),
        ("bs(t, knots = quantile(t, 1:2 / 3), B = range(t))", "bs(t, df=5)"),
        ("0 + bs(t, 5, intercept=TRUE)", "0 + bs(t, 5, include_intercept=True)"),
        ("as.factor(k)", "C(k)"),
        ("factor(k, c(10, 2, 1))", "I(k == 2) + I(k == 1)"),
        ("relevel(factor(g), ref = 'b')", "I(g == 'a') + I(g == 'c')"),
        ("ordered(k) + C(factor(g), sum)", "C(k, contr.poly) + C(g, contr.sum)"),
        ("ifelse(k == 1, 'd', g)", "C(where(k == 1, 'z', g))"),
        ("cut(t, c(0, 3, 6, Inf))", "I(t > 3 & t <= 6) + I(t > 6)"),
        ("cut(t, c(1, 3, 9), right = FALSE, include.lowest = TRUE)", "(t >= 3)"),
        ("t %in% g", "g:t"),
        ("(t + w + k)^2", "t + w + k + t:w + t:k + w:k"),
        ("(t - 1)", "0 + t"),
    ],
)
def test_terms(in_r, plainly):
    found, expected = (design(right, DATA, DATA).to_numpy() for right in (in_r, plainly))
    np.testing.assert_allclose(found, expected, atol=1e-12)


def test_columns_are_named_as_written():
    right = "I((t - 5)^2) + factor(k, levels = 1:10, labels = 11:20) - 1 + cut(w, 3)"
    names = list(design(right, DATA, DATA))
    assert names[:2] == ["I((t - 5)^2)", "factor(k, levels = 1:10, labels = 11:20)[11]"]
    assert names[-2:] == ["cut(w, 3)[T.(2.09,3.99]]", "cut(w, 3)[T.(3.99,5.9]]"]  # As in R.


def test_columns_may_have_the_names_of_rs_short_constants():
    assert model("Surv(T, event = F) ~ I(pi * T)", None).columns[2:] == ["pi", "T", "F"]


@pytest.mark.parametrize(
    ("outcome", "events"),
    [
        ("Surv(exit, status == 1 | death)", 169),
        ("Surv(exit, death & exit <= 5)", 88),
        ("Surv(exit, status %in% c(1, 2))", 169),
        ("Surv(exit, s != 'alive')", 140),
        ("Surv(exit, !flag)", 172),
        ("survival::Surv(event = code == 2, time = exit, type = 'right')", 140),
        ("Surv(0, time2 = exit, event = ifelse(status == 2, 1, 0))", 140),
    ],
)
def test_events_in_the_mayo_trial(outcome, events):
    assert assemble(model(f"{outcome} ~ 1", None), None, SUBJECTS).had("1").sum() == events


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"event": "Surv(exit, s != 'Alive') ~ 1"}, "'s' with 'Alive'.* 'alive', 'dead'"),
        ({"event": "Surv(exit, ifelse(flag, 'y', 'n') != 'N') ~ 1"}, "with 'N'.* 'n', 'y'"),
        ({"event": "Surv(exit, status != 3) ~ 1"}, "'status' with 3.* 0, 1, 2"),
        ({"event": "Surv(exit, death) ~ I(sex %in% c('f', 'M'))"}, "'sex' with 'M'"),
        ({"event": "Surv(exit, death) ~ offset(ifelse('F' == sex, 1, 0))"}, "'sex' with 'F'"),
        ({"markers": "I(stage == 5 | bili > 2) ~ (1 | id)", "event": "Surv(exit, death) ~ 1"}, "5"),
    ],
)
def test_a_comparison_with_a_value_that_never_occurs_is_refused(arguments, message):
    with pytest.raises(js.DataError, match=message):
        prepare(**arguments)


def test_a_compared_level_need_not_be_in_each_partition_or_in_new_data():
    men = model("Surv(exit, death) ~ I(sex == 'm')", None)
    parts = [assemble(men, None, part) for _, part in SUBJECTS.groupby("sex")]
    refuse_unmatched(LocalShards(parts))
    fit = men.fit(None, SUBJECTS, threads=1)
    women = SUBJECTS[SUBJECTS.sex == "f"]
    risk = fit.predict_risk(None, women[:1], landmark=0, times=[1]).risk.item()
    assert risk == pytest.approx(-np.expm1(-women.death.sum() / women.exit.sum()), rel=1e-4)


def test_a_term_crossed_with_strata_has_a_coefficient_in_each():
    fit = model("Surv(exit, death) ~ (age + factor(trt)):strata(sex)", None).fit(None, SUBJECTS)
    for sex, part in SUBJECTS.groupby("sex"):
        alone = model("Surv(exit, death) ~ age + trt", None).fit(None, part).params["1"]
        found = fit.params["1"][fit.params["1"].index.str.contains(f"[{sex}]", regex=False)]
        np.testing.assert_allclose(found, alone, atol=1e-3)
    crossed = model("Surv(exit, death) ~ (age + factor(trt)) * strata(sex)", None)
    assert crossed.fit(None, SUBJECTS).loglik == pytest.approx(fit.loglik)


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("value(y)^2", "association terms are not supported"),
        ("x + x**2", r"I\(x\^2\)"),
        ("x * z * x", "with itself"),
        ("value(y):value(y)", "with itself"),
        ("I(value(y)^2)", "not transformed"),
        ("x - z", "'- z' removes a term that does not come before it"),
        ("x - offset(z)", "removes a term"),
        ("(x - 1):z", r"inside I\(\)"),
        ("x / 10", r"inside I\(\)"),
        ("x + 2", r"inside I\(\)"),
        ("x + z > 1", "is not a term"),
        ("x:offset(z)", "stand alone"),
        ("x + strata()", "one or more columns"),
        ("strata(g, na.group = TRUE)", "nothing else"),
        ("x:(1 | id)", "only be added"),
        ("(x || id)", "diagonal"),
        ("(x == 1 | z == 1)", r"inside I\(\)"),
        ("I(x == 1 | 2)", "%in%"),
        ("I(x == c(1, 2))", "%in%"),
        ("I(1 < x < 2)", "Join them with &"),
        ("I(x && z)", "write &"),
        ("I(max(x, 0))", "pmax"),
        ("I(is.na(x))", "Fill it in"),
        ("value(y, lag = 1, lag = 2)", "twice"),
        ("area(y, time_window = 2)", "time_window= is unknown"),
        ("ns(x, knots = kn)", "write the numbers out"),
        ("cluster(id)", "Pass cluster="),
        ("frailty(id)", r"\(1 \| id\)"),
        ("tt(x)", "time column"),
        ("pspline(x)", r"Use ns\(\)"),
        ("gamma(x)", r"gamma\(\) is not allowed"),
        (".", "Name each"),
    ],
)
def test_what_r_would_drop_or_only_r_can_do_is_refused(right, message):
    with pytest.raises(js.ModelError, match=message):
        right_side(right)


@pytest.mark.parametrize(
    ("event", "settings", "message"),
    [
        ("Surv(exit, code == 2) ~ 1", {"censored": 1}, "Leave censored= out"),
        ("Surv(exit, as.numeric(!flag)) ~ 1", {"censored": True}, "Leave censored= out"),
        ("Surv(exit, death, type = 'left') ~ 1", {}, "wrong type="),
        ("Surv(exit, death, origin = 1) ~ 1", {}, "origin= is unknown"),
        ("Surv(exit, factor(status)) ~ 1", {}, "leave out factor"),
        ("Surv(exit, death) ~ ns(age, df = 3, knots = 50)", {}, "has df=2, not 3"),
        ("Surv(exit, death) ~ poly(age, 2, raw = 'no')", {}, "TRUE or FALSE"),
        ("Surv(exit, death) ~ C(sex, contr.sum, ['f', 'm'], 1, 2, 3)", {}, "too many"),
        ("Surv(exit, death) ~ relevel(factor(trt), 2)", {}, "level in quotes"),
        ("Surv(exit, death) ~ cut(age, c(40, 50, 60))", {}, "must cover every value"),
        ("Surv(exit, death) ~ 1", {"mass_points": 2, "covariance": "diagonal"}, "covariance="),
        ("Surv(exit, death) ~ 1", {"markers": None, "family": "poisson"}, "has none"),
        ("Surv(exit, death) ~ 1", {"baseline": {1: "weibull"}, "knots": [2]}, "takes knots"),
        ("Surv(exit, death) ~ 1", {"baseline": {0: "weibull"}}, "censoring label"),
    ],
)
def test_no_argument_is_ignored(event, settings, message):
    with pytest.raises((js.ModelError, js.DataError), match=message):
        prepare(event, **settings)
