"""jointsurv fit"""

from __future__ import annotations

import json
from argparse import Namespace
from typing import TYPE_CHECKING, Any

from jointsurv.cli import inputs, models, outputs
from jointsurv.cli.failures import NOT_CONVERGED
from jointsurv.cli.paths import Output

if TYPE_CHECKING:
    from jointsurv.fit import Fit


def add_to(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "fit",
        help="fit a model to files of visits and subjects",
        usage="%(prog)s --visits FILE --subjects FILE --marker FORMULA --event FORMULA "
        "--time COLUMN [options]\n       %(prog)s --visits FILE --subjects FILE --model FILE "
        "[options]",
        description="Fit a joint model by maximum likelihood, and print its summary.",
    )
    parser.add_argument("--json", action="store_true", help="print JSON in place of the summary")
    parser.add_argument("--save", type=Output, metavar="FILE", help="store the fit, as JSON")
    outputs.add_output_flag(parser, "also write the table of estimates")
    inputs.add_threads_flag(parser)
    inputs.add_data_flags(parser)
    models.add_model_flags(parser)
    models.add_fit_flags(parser)
    parser.set_defaults(run=run)


def _as_json(fit: Fit) -> str:
    from jointsurv.design.parameters import nested

    found = {
        "params": nested(fit.params),
        "std_errors": nested(fit.std_errors),
        "loglik": fit.loglik,
        "converged": fit.converged,
    }
    return json.dumps(found, indent=2)


def run(arguments: Namespace) -> int:
    model, options = models.build_model(arguments), models.fit_options(arguments)
    tables = inputs.read_tables(
        arguments, model, [options.get("weights")], [options.get("cluster")]
    )
    fit = model.fit(*tables, **options)
    if arguments.save:
        fit.save(arguments.save)
    print(_as_json(fit) if arguments.json else fit.summary())
    return 0 if fit.converged else NOT_CONVERGED
