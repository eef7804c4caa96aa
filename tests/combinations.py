"""Each kind of marker beside each kind of history, with true values and a simulated cohort."""

from functools import cache

from support import coin_and_normal

import jointsurv as js

SURV = "Surv(entry, exit, status) "
MEAN = {"Intercept": 0.2, "t": 0.1}
GAUSSIAN = MEAN | {"sigma": 0.4}
SPREAD = {"sd(y:Intercept)": 0.8}
LINK = {f"link[{k}]": value for k, value in enumerate([-9, 2.2, 1.5, 1.3, 1.1])}
PLAIN = {"value(y)": 0.5}

# The model's arguments, the true values of all but the hazards, and each hazard's associations.
MARKERS = {
    "trials": ({"family": "binomial(trials=10)"}, {"y": MEAN}, PLAIN),
    "beta": ({"family": "beta"}, {"y": MEAN | {"precision": 12}}, PLAIN),
    "two_part": (
        {"family": "two_part"},
        {
            "y_any": MEAN,
            "y_amount": GAUSSIAN,
            "random": {
                "sd(y_any:Intercept)": 1.2,
                "sd(y_amount:Intercept)": 0.7,
                "cor(y_any:Intercept, y_amount:Intercept)": 0.3,
            },
        },
        {"value(y_any)": 0.2, "value(y_amount)": 0.4},
    ),
    "transformed": (
        {"family": "transformed(knots=c(0, 24, 30), upper=30)"},
        {"y": {"t": 0.1} | LINK},
        PLAIN,
    ),
    "pspline": ({}, {"y": GAUSSIAN}, PLAIN),
    "classes": (
        {"markers": "y ~ t + latent + (1 | id)", "classes": 2},
        {"y": GAUSSIAN | {"latent[T.1]": -4.0}, "membership": {"Intercept[1]": -0.8}},
        {"value(y)": 0.3},
    ),
    "log_sigma": (
        {"log_sigma": "~ 1 + (1 | id)"},
        {
            "y": MEAN,
            "log_sigma(y)": {"Intercept": -0.9},
            "random": SPREAD | {"sd(log_sigma(y):Intercept)": 0.4},
        },
        PLAIN,
    ),
}
TRANSITIONS = ["healthy -> ill", "healthy -> dead", "ill -> dead"]


def _history(name, terms):
    """The model's arguments, and the names of its hazards."""
    if name == "no event":
        return {"event": SURV + terms}, ["1"]
    if name == "recurrent":
        return {"event": SURV + terms, "recurrent": {"fall": terms + " + (1 | id)"}}, ["1", "fall"]
    arguments = {"event": dict.fromkeys(TRANSITIONS, SURV + terms), "censored": "censored"}
    # So few are ill that a shape after illness may have no finite estimate.
    arguments["baseline"] = dict.fromkeys(TRANSITIONS, "weibull") | {"ill -> dead": "exponential"}
    if name == "unseen":
        arguments["interval_censored"] = {"healthy -> ill": "last_healthy"}
    return arguments, TRANSITIONS


@cache
def combined(marker, history, n=200):
    """A model, the true values that it should recover, and its (visits, subjects)."""
    of_marker, params, associations = MARKERS[marker]
    of_history, hazards = _history(history, "~ x + value(y)")
    arguments = {"markers": "y ~ t + (1 | id)", "baseline": "weibull"} | of_marker | of_history
    model = js.JointModel(**arguments, time="t", covariance="block")
    params = {"random": SPREAD} | params
    if history == "recurrent":
        params["random"] = params["random"] | {"sd(fall:Intercept)": 0.7}
    effects = dict.fromkeys(hazards, associations | {"x": 0.3})
    if marker == "log_sigma" and history != "no event":
        setting, name = ("recurrent", "fall") if model.recurrent else ("event", "healthy -> ill")
        formulas = getattr(model, setting)
        model = model.replace(**{setting: formulas | {name: formulas[name] + " + log_sigma(y)"}})
        effects[name] = effects[name] | {"log_sigma(y)": 0.4}
    baseline = {"log_rate": -2.9, "log_shape": 0.2}
    if history == "no event":
        baseline["log_rate"] = -30
    baselines = dict.fromkeys(hazards, baseline) | {"ill -> dead": {"log_rate": -2.0}}
    data = model.simulate(
        params | {name: baselines[name] | own for name, own in effects.items()},
        n,
        covariates=coin_and_normal,
        entry=(0, 2),
        follow_up=(3, 7),
        gap=1.0,
        seed=2,
    )
    if history == "no event":
        return model.replace(event=None), params, data
    if marker == "transformed":  # Few values bear on the link's lowest part.
        params["y"] = {"t": params["y"]["t"]}
    if marker == "pspline":
        model = model.replace(baseline="pspline")
    return model, params | effects, data
