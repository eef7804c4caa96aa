"""jointsurv demo"""

from __future__ import annotations

import textwrap
import time
from argparse import Namespace
from typing import TYPE_CHECKING, Any

from jointsurv.cli.failures import NOT_CONVERGED, note
from jointsurv.cli.inputs import add_threads_flag

if TYPE_CHECKING:
    import pandas as pd

    from jointsurv.fit import Fit

_MARKER = "y ~ t + (1 + t | id)"
_EVENT = "Surv(entry, exit, status) ~ x + value(y)"
_TRUTH = {
    "y": {"Intercept": 0.5, "t": 0.2, "sigma": 0.35},
    "random": {"sd(y:Intercept)": 1.0, "sd(y:t)": 0.2, "cor(y:Intercept, y:t)": 0.3},
    "1": {"log_rate": -4.5, "log_shape": 0.1, "x": 0.4, "value(y)": 1.0},
    "2": {"log_rate": -3.5, "log_shape": 0.0, "x": 0.0, "value(y)": -0.3},
}
_ENTRY = (0, 10)


def add_to(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "demo",
        help="simulate a cohort with delayed entry, fit it, and compare with the truth",
        description="Simulate a two-cause cohort with delayed entry, fit it with and without the "
        "survival-to-entry denominator, and print the estimates beside the truth.",
    )
    parser.add_argument("-n", type=int, default=2000, help="subjects (default %(default)s)")
    parser.add_argument("--seed", type=int, default=1, help="default %(default)s")
    add_threads_flag(parser)
    parser.set_defaults(run=run)


def _errors(fit: Fit) -> pd.DataFrame:
    """Each estimate beside the truth, and their distance in standard errors."""
    table = fit.table()[["estimate", "std_error"]]
    table.insert(0, "truth", [_TRUTH[part][term] for part, term in table.index])
    return table.assign(z=(table.estimate - table.truth) / table.std_error)


def _report(fit: Fit, naive: Fit, seconds: float) -> str:
    counts, right, wrong = fit.counts, _errors(fit), _errors(naive)
    table = right.assign(no_denominator=wrong.estimate, its_z=wrong.z)
    worst = wrong.reset_index().iloc[wrong.z.abs().argmax()]
    opening = (
        f"{counts.subjects:,} simulated people survived to enter a study, between times "
        f"{_ENTRY[0]} and {_ENTRY[1]}. They made {counts.visits:,} visits; {counts.events['1']:,} "
        f"then had an event of cause 1, and {counts.events['2']:,} of cause 2."
    )
    closing = (
        f"The fit converged in {seconds:.1f} s. z is an estimate's distance from the truth in "
        f"standard errors, and is at most {right.z.abs().max():.1f}. Those who survive to entry "
        "are a selected group, so each one's likelihood is divided by the chance of surviving "
        'that long. The last two columns omit that denominator (entry_handling="source"): '
        f"'{worst.term}' of '{worst.part}' is then {worst.estimate:.3f} against a true "
        f"{worst.truth:.3f}, which is {abs(worst.z):.1f} standard errors away."
    )
    one_place = dict.fromkeys(["z", "its_z"], "{:.1f}".format)
    return "\n\n".join(
        [
            textwrap.fill(opening, 88),
            f"  marker  {_MARKER}\n  event   {_EVENT}, with Weibull baselines",
            table.to_string(float_format="{:.3f}".format, formatters=one_place),
            textwrap.fill(closing, 88),
        ]
    )


def run(arguments: Namespace) -> int:
    from jointsurv.errors import ModelError
    from jointsurv.model import JointModel

    if arguments.seed < 0:
        raise ModelError("--seed must not be negative.")
    model = JointModel(_MARKER, _EVENT, time="t", baseline="weibull")
    tables = model.simulate(
        _TRUTH,
        arguments.n,
        entry=_ENTRY,
        follow_up=(2, 10),
        gap=1.5,
        covariates=lambda generator, count: {"x": generator.integers(2, size=count)},
        seed=arguments.seed,
    )
    started = time.perf_counter()
    fit = model.fit(*tables, threads=arguments.threads)
    seconds = time.perf_counter() - started
    naive = model.replace(entry_handling="source").fit(*tables, threads=arguments.threads)
    if not (fit.converged and naive.converged):
        note("This cohort is too small to compare with the truth. Raise -n.")
        return NOT_CONVERGED
    print(_report(fit, naive, seconds))
    return 0
