"""Models of a marker's variability, one for each thing that it combines with."""

from functools import cache

from support import case, coin_and_normal

MODEL, PARAMS, DESIGN, *_ = case("variability")
SURV = "Surv(entry, exit, status) ~ "
SCALE = "log_sigma(y)"


def without(terms, text):
    return {term: value for term, value in terms.items() if text not in term}


def varied(params=None, **changes):
    return MODEL.replace(**changes), PARAMS | (params or {})


def by_group():
    params = {part: without(PARAMS[part], SCALE) for part in ("random", "1", "2")}
    return varied(params, log_sigma={"y": "~ x"}, event=SURV + "x + value(y)")


def in_time():
    scale = PARAMS[SCALE] | {"t": 0.05, "x:t": -0.03, "I(t ** 2)": -0.004}
    formula = "~ x * t + I(t**2) + offset(w / 5 - t / 50) + (1 | id)"
    return varied({SCALE: scale}, log_sigma={"y": formula})


def scale_alone():
    random = {"sd(log_sigma(y):Intercept)": 0.5}
    hazards = {cause: without(PARAMS[cause], "value") for cause in "12"}
    return varied(
        {"random": random} | hazards, markers="y ~ t", id="id", event=SURV + f"x + {SCALE}"
    )


def two_markers(log_sigma, params):
    markers = {"y": "y ~ t + (1 | id)", "z": "z ~ 1 + (1 | id)"}
    random = without(PARAMS["random"], "y:t") | {"sd(z:Intercept)": 0.6}
    random |= {"cor(y:Intercept, z:Intercept)": 0.2, f"cor(z:Intercept, {SCALE}:Intercept)": 0.4}
    params |= {"random": random | params.get("random", {})}
    return varied(params, markers=markers, log_sigma=log_sigma)


def two_scales():
    random = {"sd(log_sigma(z):Intercept)": 0.3}
    for other, value in {"y": 0.1, "z": 0.2, SCALE: 0.6}.items():
        random[f"cor({other}:Intercept, log_sigma(z):Intercept)"] = value
    params = {"z": {"Intercept": 1}, "log_sigma(z)": {"Intercept": -0.5}, "random": random}
    return two_markers(MODEL.log_sigma | {"z": "~ 1 + (1 | id)"}, params)


def with_a_count():
    model, params = two_markers(MODEL.log_sigma, {"z": {"Intercept": 1}})
    return model.replace(family={"z": "poisson"}), params


def on_mass_points():
    random = {"probability[0]": 0.6, "probability[1]": 0.4}
    for g, (level, scale) in enumerate([(-0.4, -0.2), (0.6, 0.3)]):
        random |= {f"point[{g}](y:Intercept)": level, f"point[{g}]({SCALE}:Intercept)": scale}
    return varied({"random": random}, markers="y ~ t + (1 | id)", mass_points=2)


def in_classes():
    params = {
        "y": PARAMS["y"] | {"latent[T.1]": -3.0},
        SCALE: PARAMS[SCALE] | {"latent[T.1]": 0.5},
        "membership": {"Intercept[1]": -0.7},
    }
    log_sigma = {"y": "~ x + latent + (1 | id)"}
    return varied(params, markers="y ~ t + latent + (1 + t | id)", log_sigma=log_sigma, classes=2)


def in_histories(name):
    model, params, *_ = case(f"histories/{name}")
    random = params["random"] | {"sd(log_sigma(y):Intercept)": 0.4}
    if model.covariance == "unstructured":
        effects = [term[3:-1] for term in params["random"] if term.startswith("sd(")]
        random |= {f"cor({effect}, {SCALE}:Intercept)": 0.2 for effect in effects}
    params = params | {"y": without(params["y"], "sigma"), SCALE: PARAMS[SCALE], "random": random}
    setting = "recurrent" if model.recurrent else "event"
    first, formula = next(iter(getattr(model, setting).items()))
    changes = {setting: getattr(model, setting) | {first: f"{formula} + {SCALE}"}}
    params[first] = params[first] | {SCALE: 0.5}
    return model.replace(log_sigma=MODEL.log_sigma, **changes), params


def with_limits(model, params):
    scale = params[SCALE] | {"Intercept": 0.0}
    random = params["random"] | {f"sd({SCALE}:Intercept)": 0.2}
    params = params | {SCALE: scale, "random": random}
    return model.replace(family="gaussian(lower=-0.5, upper=2.5)"), params


MODELS = {
    "the case": varied(),
    "by group": by_group(),
    "in time": in_time(),
    "limits": with_limits(*varied()),
    "limits, in time": with_limits(*in_time()),
    "the scale alone": scale_alone(),
    "uncorrelated": varied(
        {"random": without(PARAMS["random"], ", log_sigma")}, covariance="block"
    ),
    "with a count": with_a_count(),
    "two scales": two_scales(),
    "mass points": on_mass_points(),
    "classes": in_classes(),
    "recurrent": in_histories("recurrent"),
    "unseen illness": in_histories("unseen-illness"),
}


@cache
def drawn(name, n=600):
    model, params = MODELS[name]
    return model.simulate(params, n, covariates=coin_and_normal, seed=0, **DESIGN)


def few(name):
    """The first subject with each status."""
    visits, subjects = drawn(name)
    ids = subjects.groupby("status", observed=True).head(1).id
    return visits[visits.id.isin(ids)], subjects[subjects.id.isin(ids)]
