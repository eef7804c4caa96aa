"""States and recurrences against closed forms, brute force and simulation."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import variabilities
from histories import ILLNESS, RECURRENT, UNSEEN
from scipy.integrate import quad
from scipy.linalg import expm
from scipy.special import gammaln, roots_hermitenorm
from support import case, coin_and_normal, fitted

import jointsurv as js

SURV = "Surv(entry, exit, status) ~ "
DESIGN = {"entry": [0.1, 1], "follow_up": [4, 8], "gap": 1.0}
WITHIN = 5e-5


def held(model, params, design=DESIGN, n=200):
    """A fit whose parameters are these."""
    data = model.simulate(params, n, covariates=coin_and_normal, seed=0, **design)
    return model.fit(*data, fixed=params, threads=1)


@cache
def case_at_truth(name):
    model, params, design, *_ = case(f"histories/{name}")
    return held(model, params, design)


def rows(*stays, entry=0.5, **covariates):
    """One subject's (start, stop] rows, from each stop and status."""
    stops, statuses = zip(*stays, strict=True)
    table = {"id": 1, "entry": [entry, *stops[:-1]], "exit": stops, "status": statuses}
    return pd.DataFrame(table | covariates)


def by_time(table):
    return table.iloc[:, 3].to_numpy().reshape(table.time.nunique(), -1)


def multistate(params, **arguments):
    event = dict.fromkeys(params, SURV + "1")
    return js.JointModel(None, event=event, id="id", time="t", censored="none", **arguments)


def weibull(log_rate, log_shape):
    """The hazard and its integral."""
    rate, shape = np.exp([log_rate, log_shape])
    return lambda s: rate * shape * s ** (shape - 1), lambda s: rate * s**shape


@pytest.mark.parametrize("clock", ["common", "reset"])
@pytest.mark.parametrize("discharge", [0.7, 40.0])
def test_constant_rates_with_returns_give_the_matrix_exponential(discharge, clock):
    rates = {"a -> b": 0.5, "b -> a": discharge, "b -> c": 0.4, "c -> a": 0.3, "c -> d": 0.2}
    rates |= {"a -> d": 0.05, "c -> b": 0.6}
    params = {label: {"log_rate": np.log(rate)} for label, rate in rates.items()}
    clocks = dict.fromkeys(["b -> a", "c -> a", "c -> d", "c -> b"], clock)
    fit = held(multistate(params, baseline="exponential", clock=clocks), params, n=400)
    generator = np.zeros((4, 4))
    for label, rate in rates.items():
        generator["abcd".index(label[0]), "abcd".index(label[-1])] = rate
    generator -= np.diag(generator.sum(axis=1))
    after = np.array([0, 0.3, 2, 6])
    for state, history in enumerate([[(2, "none")], [(1, "b")], [(1, "b"), (1.5, "c")]]):
        found = fit.predict_states(None, rows(*history), landmark=2, after=after)
        expected = [expm(generator * time)[state] for time in after]
        np.testing.assert_allclose(by_time(found), expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("log_shape", [-0.9, 0.0, 0.7])
def test_a_clock_that_resets_reads_the_time_in_the_state(log_shape):
    params = {
        "well -> ill": {"log_rate": -1.5, "log_shape": 0.3},
        "well -> dead": {"log_rate": -2.5, "log_shape": -0.2},
        "ill -> dead": {"log_rate": -1.0, "log_shape": log_shape},
    }
    fit = held(multistate(params, clock={"ill -> dead": "reset"}, baseline="weibull"), params)
    (falls_ill, ill), (_, dies), (_, then_dies) = (weibull(**own) for own in params.values())
    for landmark in (0.0, 2.0):

        def well(t, landmark=landmark):
            return np.exp(ill(landmark) + dies(landmark) - ill(t) - dies(t))

        def is_ill(t, landmark=landmark):
            return quad(lambda u: well(u) * falls_ill(u) * np.exp(-then_dies(t - u)), landmark, t)

        person = pd.DataFrame({"id": [1]})
        found = by_time(fit.predict_states(None, person, landmark=landmark, times=[2.5, 7]))
        expected = [[well(t), is_ill(t)[0]] for t in (2.5, 7)]
        np.testing.assert_allclose(found[:, :2], expected, rtol=0, atol=WITHIN)
    for onset in (0.7, 2.0):
        found = by_time(fit.predict_states(None, rows((onset, "ill")), landmark=2, times=[2.5, 7]))
        expected = np.exp(then_dies(2 - onset) - then_dies(np.array([2.5, 7]) - onset))
        np.testing.assert_allclose(found[:, 1], expected, rtol=0, atol=WITHIN)


@pytest.mark.parametrize("strata", ["x", "t > 4"])
def test_steps_in_the_time_since_illness_by_stratum(strata):
    labels = ("well -> ill", "ill -> dead")
    model = js.JointModel(
        None,
        event={labels[0]: SURV + "1", labels[1]: f"~ strata({strata})"},
        id="id",
        time="t",
        censored="none",
        baseline=dict(zip(labels, ["exponential", "piecewise"], strict=True)),
        knots={labels[1]: [0.8]},
        clock={labels[1]: "reset"},
    )
    plain = {label: {"log_rate": -1.0} for label in labels}
    data = multistate(plain, baseline="exponential").simulate(plain, 300, seed=0, **DESIGN)
    subjects = data[1].assign(x=data[1].id % 2)
    names = model.likelihood(None, subjects).index
    rates = np.array([0.3, 0.9, 0.2, 0.1, 0.6])
    fit = model.fit(None, subjects, fixed=pd.Series(np.log(rates), names))

    def hazard(t, onset):
        second = t > 4 if strata != "x" else True
        return rates[1 + 2 * second + (t - onset > 0.8)]

    def ill_from(u):
        breaks = [point for point in (4, u + 0.8) if u < point < 6]
        return 0.3 * np.exp(-0.3 * (u - 2) - quad(hazard, u, 6, (u,), points=breaks or None)[0])

    found = fit.predict_states(None, rows((2, "none"), x=1), landmark=2, times=[6])
    expected = quad(ill_from, 2, 6, points=[3.2, 4, 5.2])[0]
    assert found.probability[1] == pytest.approx(expected, abs=1e-4)


def weibull_renewals(rate, shape, time):
    """Smith and Leadbetter's series for the renewal function."""
    count = 60
    gammas = np.exp(gammaln(shape * np.arange(count) + 1) - gammaln(np.arange(count) + 1))
    terms = np.zeros(count)
    for k in range(1, count):
        terms[k] = gammas[k] - gammas[1:k] @ terms[k - 1 : 0 : -1]
    powers = np.arange(count)
    sizes = np.exp(powers * np.log(rate * time**shape) - gammaln(shape * powers + 1))
    return -np.sum((-1.0) ** powers * terms * sizes)


@pytest.mark.parametrize("shape", [0.5, 1.0, 1.8])
def test_gap_times_give_the_renewal_function(shape):
    model = js.JointModel(
        None,
        event=SURV + "1",
        id="id",
        time="t",
        recurrent={"fall": "~ 1"},
        clock={"fall": "reset"},
        baseline={"1": "exponential", "fall": "weibull"},
    )
    params = {"1": {"log_rate": -2.0}, "fall": {"log_rate": -0.7, "log_shape": np.log(shape)}}
    found = held(model, params).predict_recurrences(
        None, rows((1, "fall"), (2, "fall")), landmark=2, after=[1, 3]
    )
    death = np.exp(-2)

    def expected(end):
        """By parts, as deaths are independent of falls."""

        def alive(t):
            return weibull_renewals(np.exp(-0.7), shape, t) * np.exp(-death * t)

        return alive(end) + death * quad(alive, 0, end)[0]

    np.testing.assert_allclose(found.expected, [expected(1), expected(3)], rtol=1e-4)


class BruteForce:
    """A subject of one of the cases, on a grid over their random effects given their marker."""

    def __init__(self, params, visits, x):
        self.params = params
        self.x = x
        marker, random = params["y"], params["random"]
        sds = np.array([random["sd(y:Intercept)"], random["sd(y:t)"]])
        correlation = random["cor(y:Intercept, y:t)"]
        prior = np.outer(sds, sds) * [[1, correlation], [correlation, 1]]
        design = np.column_stack([np.ones(len(visits)), visits.t]) / marker["sigma"]
        mean = np.array([marker["Intercept"], marker["t"]])
        covariance = np.linalg.inv(np.linalg.inv(prior) + design.T @ design)
        mean += covariance @ design.T @ (visits.y / marker["sigma"] - design @ mean)
        frailty = random.get("sd(admission:Intercept)")
        rules = [roots_hermitenorm(order) for order in (12, 12, 30 if frailty else 1)]
        z, weights = (np.reshape(np.meshgrid(*each), (3, -1)) for each in zip(*rules, strict=True))
        self.line = mean[:, None] + np.linalg.cholesky(covariance) @ z[:2]
        self.frailty = (frailty or 0) * z[2]
        self.weights = weights.prod(axis=0)

    def hazard(self, label, t, zero=0.0):
        """With a last axis for the grid."""
        own = self.params[label]
        t, zero = (np.asarray(each)[..., None] for each in (t, zero))
        shared = own.get("random(admission)[Intercept]", label == "admission") * self.frailty
        eta = own["x"] * self.x + own["value(y)"] * (self.line[0] + self.line[1] * t) + shared
        return weibull(own["log_rate"], own["log_shape"])[0](t - zero) * np.exp(eta)

    @staticmethod
    def integral(function, start, stop):
        """The ends may be arrays. Nodes crowd towards both."""
        nodes, weights = np.polynomial.legendre.leggauss(16)
        shares = (2 + 3 * nodes - nodes**3) / 4
        width = np.asarray(stop - start)[..., None]
        values = function(np.asarray(start)[..., None] + width * shares)
        return np.einsum("...n,...ng->...g", width * weights * 0.75 * (1 - nodes**2), values)

    def survival(self, labels, start, stop, zero=0.0):
        def total(t):
            return sum(self.hazard(label, t, np.asarray(zero)[..., None]) for label in labels)

        start, stop = np.broadcast_arrays(start, stop)
        return np.exp(-self.integral(total, start, stop))


VISITS = pd.DataFrame({"id": 1, "t": [1.0, 2.0, 3.0], "y": [0.8, 1.5, 1.3]})
FIRST = ("healthy -> ill", "healthy -> dead")


def ill_at(truth, onset, time, resets):
    """The density of falling ill at the onset, and being alive at the time."""
    after = truth.survival(["ill -> dead"], onset, time, onset * resets)
    return truth.survival(FIRST, 0.0, onset) * truth.hazard(FIRST[0], onset) * after


@pytest.mark.parametrize(
    ("name", "history", "healthy_until", "ill_by"),
    [
        ("illness-death", rows((4, "censored"), entry=1, x=1), 4, None),
        ("illness-death", rows((2.5, "ill"), (9, "dead"), entry=1, x=1), 2.5, 2.5),
        ("unseen-illness", rows((4, "censored"), entry=1, x=1, last_healthy=2), 2, None),
        ("unseen-illness", rows((8, "dead"), entry=1, x=1, last_healthy=7), 3, None),
        ("unseen-illness", rows((3, "ill"), entry=1, x=1, last_healthy=2), 2, 3),
    ],
)
def test_illness_and_death_match_brute_force(name, history, healthy_until, ill_by):
    resets = name == "illness-death"
    truth = BruteForce((ILLNESS if resets else UNSEEN).params, VISITS, 1)

    def alive(time):
        """Healthy, and ill, jointly with the history."""
        if ill_by == healthy_until:
            return [0, truth.weights @ ill_at(truth, ill_by, time, resets)]
        ill = truth.integral(
            lambda u: ill_at(truth, u, time, resets), healthy_until, ill_by or time
        )
        healthy = truth.weights @ truth.survival(FIRST, 0.0, time)
        return [healthy * (ill_by is None), truth.weights @ ill]

    times = [4, 5, 9]
    found = by_time(case_at_truth(name).predict_states(VISITS, history, landmark=4, times=times))
    expected = np.array([alive(time) for time in times]) / sum(alive(4))
    np.testing.assert_allclose(found[:, :2], expected, rtol=0, atol=WITHIN)
    np.testing.assert_allclose(found.sum(axis=1), 1, rtol=0, atol=1e-14)


def test_past_recurrences_inform_every_prediction():
    truth = BruteForce(RECURRENT.params, VISITS, 1)
    fit = case_at_truth("recurrent")
    history = rows((1.5, "admission"), (2, "admission"), (3.5, "admission"), entry=1, x=1)
    weights = truth.weights * truth.hazard("admission", [1.5, 2, 3.5]).prod(axis=0)
    weights *= truth.survival(["admission"], 1.0, 4.0) * truth.survival("12", 0.0, 4.0)
    weights /= weights.sum()

    def expected(label):
        def rate(t):
            return truth.hazard(label, t) * truth.survival("12", 4.0, t)

        return weights @ truth.integral(rate, 4, 8)

    when = {"landmark": 4, "times": [8]}
    found = fit.predict_recurrences(VISITS, history, **when).expected[0]
    assert found == pytest.approx(expected("admission"), rel=1e-4)
    risks = [expected("1"), expected("2")]
    np.testing.assert_allclose(fit.predict_risk(VISITS, history, **when).risk, risks, atol=WITHIN)
    states = fit.predict_states(VISITS, history, **when)
    assert states.state.tolist() == ["event-free", "1", "2"]
    np.testing.assert_allclose(states.probability[1:], risks, atol=WITHIN)
    effects = fit.random_effects(VISITS, history, landmark=4).set_index("effect")["mean"]
    assert effects["admission:Intercept"] == pytest.approx(weights @ truth.frailty, abs=1e-4)
    marker = fit.predict_markers(VISITS, history, **when)["mean"][0]
    assert marker == pytest.approx(weights @ (truth.line[0] + 8 * truth.line[1]), abs=1e-3)


def test_a_past_illness_informs_the_marker():
    truth = BruteForce(ILLNESS.params, VISITS, 1)
    weights = truth.weights * ill_at(truth, 2.5, 4.0, True)
    history = rows((2.5, "ill"), entry=1, x=1)
    found = case_at_truth("illness-death").predict_markers(VISITS, history, landmark=4, times=[8])
    expected = weights @ (truth.line[0] + 8 * truth.line[1]) / weights.sum()
    assert found["mean"][0] == pytest.approx(expected, abs=1e-3)


def with_classes():
    model, params, design, *_ = case("latent-classes")
    return held(model, params, design)


def with_variability():
    return held(variabilities.MODEL, variabilities.PARAMS, variabilities.DESIGN)


@pytest.mark.parametrize(
    "fit",
    [
        lambda: fitted("strong-selection"),
        lambda: fitted("age-scale"),
        with_classes,
        with_variability,
    ],
)
def test_the_states_of_plain_causes_are_their_risks(fit):
    fit = fit()
    start = fit.model.origin
    design = {"entry": [start + 0.5, start + 2], "follow_up": [3, 4], "gap": 1.0}
    visits, subjects = fit.simulate(6, covariates=coin_and_normal, seed=3, **design)
    when = {"landmark": "entry + 1", "after": [0.5, 4]}
    people = subjects.drop(columns=["exit", "status"])
    states = fit.predict_states(visits, people, **when).query("state != 'event-free'")
    risks = fit.predict_risk(visits, people, **when).risk
    np.testing.assert_allclose(states.probability, risks, rtol=0, atol=WITHIN)


def test_predictions_are_calibrated_with_returns_gap_times_and_a_frailty():
    model, params, design, *_ = ILLNESS
    back = {"log_rate": -1.0, "log_shape": -0.3, "value(y)": -0.3}
    falls = {"log_rate": -1.0, "log_shape": -0.2, "value(y)": 0.2}
    model = model.replace(
        event=model.event | {"ill -> healthy": "~ value(y)"},
        recurrent={"fall": "~ value(y) + (1 | id)"},
        clock=dict.fromkeys(("ill -> healthy", "healthy -> ill", "fall"), "reset"),
        covariance="block",
    )
    params = params | {"ill -> healthy": back, "fall": falls}
    params["healthy -> ill"] = params["healthy -> ill"] | {"log_rate": -2.5}
    params["random"] = params["random"] | {"sd(fall:Intercept)": 0.5}
    fit = held(model, params, design)
    design = {"entry": [0.5, 2], "follow_up": [7, 8], "gap": 1.0}
    visits, history = fit.simulate(200, covariates=coin_and_normal, seed=2, **design)
    moves = history[history.status.isin(["healthy", "ill", "dead"]) & (history.exit <= 6)]
    state = moves.groupby("id").status.last().astype(str)
    states = fit.predict_states(visits, history, landmark=3, times=[6])
    hit = states.id.map(state).fillna("healthy") == states.state
    fell = history[(history.status == "fall") & history.exit.between(3, 6)].id.value_counts()
    counts = fit.predict_recurrences(visits, history, landmark=3, times=[6])
    pairs = [(hit[rows.index], rows.probability) for _, rows in states.groupby("state")]
    for seen, expected in [*pairs, (counts.id.map(fell).fillna(0), counts.expected)]:
        for weight in (1, expected):
            errors = weight * (seen - expected)
            assert abs(errors.mean()) < 3.2 * errors.sem()


def test_nothing_has_moved_at_the_landmark_itself():
    history = rows((2.5, "ill"), entry=1, x=1)
    found = case_at_truth("illness-death").predict_states(VISITS, history, landmark=4, after=0)
    assert found.probability.tolist() == [0, 1, 0]
