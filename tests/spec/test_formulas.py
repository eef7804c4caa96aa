"""No text given as a model does anything but work or get a clear refusal."""

import dataclasses
import pickle
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import case

import jointsurv as js

MARKER, EVENT = "y ~ t + (1 | id)", "Surv(entry, exit, status) ~ x + value(y)"
_, _, _, VISITS, SUBJECTS, _ = case("cohort")
SUBJECTS = SUBJECTS.assign(g=np.resize(["a", "b", "c"], len(SUBJECTS)), w=np.sin(SUBJECTS.id))


def model(markers=MARKER, event=EVENT, **settings):
    return js.JointModel(markers, event, **{"time": "t", "baseline": "weibull"} | settings)


def prepare(**arguments):
    with suppress(js.ModelError, js.DataError):
        likelihood = model(**arguments).likelihood(VISITS, SUBJECTS, threads=1)
        assert len(likelihood.index) > 0


def fuzz(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


ATOMS = ["t", "x", "w", "g", "y", "id", "exit", "0", "1", "2", "4", "-1", "0.5", "1e999", "'a'"]
ATOMS += ["None", "True", "[]", "[1, 2]", "`t`", "np.pi", "contr.sum", "df=4", "knots=[2]", "lag=1"]
CALLS = ["I", "C", "Q", "log", "bs", "ns", "cr", "poly", "scale", "center", "where", "clip", "abs"]
CALLS += ["value", "slope", "area", "random", "strata", "offset", "floor", "contr.treatment", ""]
OPERATORS = ["+", "-", "*", "/", ":", "**", "^", "|", "==", ">", "&", "%", "%in%", "in"]
OPERATORS += ["%%", "%/%", "!=", "& !", "<="]
ATOMS += ["TRUE", "NULL", "Inf", "1:3", "c()", "c(1, 2)", "c('a', 'b')", "B=c(0, 9)", "ref='a'"]
CALLS += ["c", "seq", "cut", "ifelse", "round", "factor", "relevel", "mean", "quantile", "max"]
EXPRESSIONS = st.recursive(
    st.sampled_from(ATOMS),
    lambda inner: st.one_of(
        st.builds(
            "{}({})".format, st.sampled_from(CALLS), st.lists(inner, max_size=3).map(", ".join)
        ),
        st.builds("{} {} {}".format, inner, st.sampled_from(OPERATORS), inner),
    ),
    max_leaves=5,
)
PIECES = st.sampled_from([*ATOMS, *CALLS, *OPERATORS, *"()[]{}~,.`'\"\\ \n\0#=é"])
TEXT = st.one_of(EXPRESSIONS, st.lists(PIECES, max_size=12).map("".join), st.text(max_size=12))
PLACES = [
    ("markers", "{}"),
    ("markers", "{} ~ t + (1 | id)"),
    ("markers", "y ~ {} + (1 | id)"),
    ("markers", "y ~ t + ({} | id)"),
    ("markers", "y ~ t + (1 | {})"),
    ("event", "{} ~ x"),
    ("event", "Surv({}, exit, status) ~ x"),
    ("event", "Surv(entry, exit, {}) ~ x"),
    ("event", "Surv(entry, exit, status) ~ {}"),
    ("event", "Surv(entry, exit, status) ~ I({})"),
    ("family", "gaussian(lower={})"),
]


@fuzz(300)
@given(st.sampled_from(PLACES), TEXT)
def test_any_formula_works_or_is_refused(place, text):
    prepare(**{place[0]: place[1].format(text)})


KEYS = st.sampled_from([1, "2", "y", "", "points", "probabilities"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.just(10**400)
    | st.sampled_from(["", "1", "y", "t", "spline", "years", "poisson", MARKER, EVENT]),
    lambda inner: st.lists(inner, max_size=3)
    | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=4,
)  # fmt: skip


@fuzz(200)
@given(st.sampled_from([field.name for field in dataclasses.fields(js.JointModel)]), VALUES)
def test_any_argument_works_or_is_refused(name, value):
    prepare(**{"baseline": "spline", name: value})


@pytest.mark.parametrize(
    ("right", "message"),
    [
        (" * ".join(f"x{k}" for k in range(40)), "Too many terms"),
        (" + ".join(f"x{k}" for k in range(1001)), "Too many terms"),
        ("(" * 20 + " + ".join("abcdefghijklmnop") + ")**10" * 20, "Too many terms"),
        ("[" + " * ".join(f"x{k}" for k in range(40)) + "]", "Too many terms"),
        ("(a + b)**999999999", "Too many factors"),
        ("(" * 5000 + "x" + ")" * 5000, "Too many nested"),
        ("I(" + "-" * 5000 + "x)", "Cannot read|nested"),
        ("I(" + "x + " * 3000 + "x)", "Cannot read|nested"),
        ("x" * 30_000, "Too many characters"),
        ("bs(t, df=1e9)", "Too many columns"),
        ("poly(t, 10**10**10)", "Too many|whole number|wrong arguments"),
        ("bs(bs(bs(t, 99), 99), 99)", "several columns"),
        ("bs(t, 90):bs(w, 90)", "Too many columns|rise strictly"),
        ("(" + " + ".join(f"x{k}" for k in range(70)) + " | id)", "Too many random effects"),
    ],
    ids=lambda text: text[:20],
)
def test_limits_on_formulas(right, message):
    with pytest.raises(js.ModelError, match=message):
        model(f"y ~ {right}", id="id").likelihood(VISITS, SUBJECTS)


def test_a_formula_of_the_most_terms_is_accepted():
    wide = model(event="Surv(exit, status) ~ " + " + ".join(f"x{k}" for k in range(1000)))
    assert len(wide.covariates) == 1000


@pytest.mark.parametrize(
    "code",
    ["open('{}', 'w')", "np.save('{}', x)", "x.tofile('{}')", "I(__import__('os').mkdir('{}'))"],
)
def test_formulas_cannot_call_python(tmp_path, code):
    with pytest.raises(js.ModelError):
        model(f"y ~ {code.format((tmp_path / 'made').as_posix())} + (1 | id)")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"markers": "y ~ t"}, "needs a bar term"),
        ({"markers": "y ~ t + (1 | id) + (0 + t | id)"}, 'covariance="diagonal"'),
        ({"markers": "serum y ~ t + (1 | id)"}, "backticks"),
        ({"markers": [MARKER, MARKER]}, "name 'y' is taken"),
        ({"markers": [MARKER, "z ~ t + (1 | person)"]}, "one subject id"),
        ({"event": "status ~ x"}, r"starts with Surv\("),
        ({"event": "Surv(exit, status) ~ y"}, r"write value\(y\)"),
        ({"event": "Surv(exit, status) ~ value(z)"}, "'z' is not a marker"),
        ({"event": "Surv(exit, status) ~ value(y):slope(y)"}, "two association terms"),
        ({"event": {1: EVENT, 2: "Surv(exit, status) ~ x"}}, r"same Surv\(\)"),
        ({"event": "Surv(exit, status) ~ I('a')"}, "reads no column"),
        ({"event": "Surv(exit, status) ~ offset('a')"}, "not a number"),
        ({"event": "Surv(exit, status) ~ C(bs(x))"}, "one column"),
        ({"event": "Surv(exit, status) ~ I(x in w)"}, "needs a list"),
        ({"baseline": "cox"}, "Choose from"),
        ({"baseline": "spline", "knots": [5, 2]}, "rising"),
        ({"knots": [2]}, "takes no knots"),
        ({"origin": float("nan")}, "origin must be"),
        ({"mass_points": {"points": 2}}, "mass_points must be"),
        ({"mass_points": 51}, "Too many mass points"),
    ],
)
def test_common_mistakes_say_what_to_do(arguments, message):
    with pytest.raises(js.ModelError, match=message):
        model(**arguments)


def test_a_formula_may_span_lines():
    spread = model("\n y ~ t\n + (1 | id)\n", "Surv(entry,\n exit, status) ~\n x +\n value(y)\n")
    assert spread.columns == model().columns


def test_a_model_is_an_immutable_value():
    knots = [2.0, 4.0]
    first = model(baseline="spline", knots=knots)
    knots.append(6.0)
    assert first == model(baseline="spline", knots=np.array([2, 4]))
    assert {pickle.loads(pickle.dumps(first))} == {first}
    with pytest.raises(dataclasses.FrozenInstanceError):
        first.time = "year"
