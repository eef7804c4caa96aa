"""jointsurv predict"""

from typing import Any

from jointsurv.cli.menus import Choice, Menu

_WHEN = ("times", "after", "level")
_RISK = ((*_WHEN, "draws", "seed"), ("landmark",))
_MEAN = (("start", "at", "level"), ("times",), False)
_GIVEN = ("landmark", "given")
MENU = Menu(
    {
        "risk": Choice("predict_risk", "each cause's risk after the landmark", *_RISK),
        "survival": Choice("predict_survival", "the chance of staying event-free", *_RISK),
        "states": Choice("predict_states", "the chance of being in each state", *_RISK),
        "recurrences": Choice("predict_recurrences", "their expected number", *_RISK),
        "markers": Choice(
            "predict_markers", "markers' forecasts, with bands", _WHEN, ("landmark",)
        ),
        "random-effects": Choice("random_effects", "posterior means and spreads", _GIVEN),
        "mass-point-weights": Choice("mass_point_weights", "the chance of each point", _GIVEN),
        "class-probabilities": Choice("class_probabilities", "the chance of each class", _GIVEN),
        "class-shares": Choice(
            "class_shares", "in the source and among entrants", needs_data=False
        ),
        "incidence": Choice("cumulative_incidence", "the mean risk, with markers unknown", *_MEAN),
        "state-occupancy": Choice("state_occupancy", "a population's share in each state", *_MEAN),
        "mean-recurrences": Choice("mean_recurrences", "a population's mean number", *_MEAN),
        "mean-trajectory": Choice(
            "mean_trajectory", "the markers' means", ("at", "level"), ("times",), needs_data=False
        ),
        "hazard-ratios": Choice(
            "hazard_ratios", "per unit or per sd", ("per", "level"), needs_data=False
        ),
    }
)


def add_to(subparsers: Any) -> None:
    help = "predict risks, states, markers and incidence from a stored fit"
    parser = MENU.add_parser(subparsers, "predict", help, "--landmark T --times T...")
    parser.set_defaults(run=MENU.write)
