"""jointsurv compare"""

from argparse import Namespace
from pathlib import Path
from typing import Any

from jointsurv.cli import inputs, outputs
from jointsurv.cli.accuracy import WINDOW
from jointsurv.cli.menus import Choice, Menu
from jointsurv.cli.options import landmark_columns

MENU = Menu(
    {
        "criteria": Choice("compare", "log-likelihood, AIC and BIC", needs_data=False),
        "test": Choice("likelihood_ratio_test", "of two nested fits", needs_data=False),
        "results": Choice(
            "results_table", "a paper's table of estimates", ("per", "level", "digits"), (), False
        ),
        "accuracy": Choice(
            "compare_accuracy",
            "paired differences in AUC and Brier score from the first fit",
            (*WINDOW, "folds", "seed"),
            ("landmark",),
        ),
    }
)


def add_to(subparsers: Any) -> None:
    help = "set stored fits side by side: likelihood, estimates or accuracy"
    parser = MENU.bare_parser(subparsers, "compare", help, "FIT...")
    parser.add_argument("--names", nargs="+", metavar="NAME", help="default: the files' names")
    outputs.add_output_flag(parser)
    inputs.add_stored_fit(parser, nargs="+")
    parser.set_defaults(run=run)


def _names(arguments: Namespace) -> list[str]:
    from jointsurv.errors import ModelError

    stems = [Path(path).stem for path in arguments.fit]
    names = arguments.names or (stems if len(set(stems)) == len(stems) else arguments.fit)
    if not len(names) == len(set(names)) == len(stems):
        raise ModelError("Each fit needs one name of its own: see --names.")
    return [*map(str, names)]


def run(arguments: Namespace) -> None:
    import pandas as pd

    from jointsurv.errors import ModelError
    from jointsurv.fit import comparisons

    choice, given = MENU.chosen(arguments)
    fits = [inputs.load_fit(arguments, path) for path in arguments.fit]
    if choice.needs_data or inputs.names_data(arguments):
        if not choice.options:
            raise ModelError(f"--table {MENU.name(arguments)} reads no data.")
        given |= inputs.data_for(arguments, fits, landmark_columns(given))
    if choice.method != "likelihood_ratio_test":
        table = getattr(comparisons, choice.method)(
            dict(zip(_names(arguments), fits, strict=True)), **given
        )
    elif len(fits) == 2:
        table = pd.DataFrame([comparisons.likelihood_ratio_test(*fits)])
    else:
        raise ModelError("--table test takes two fits.")
    outputs.write_table(table, arguments.output)
