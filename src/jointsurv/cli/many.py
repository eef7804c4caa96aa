"""jointsurv fit-many"""

from __future__ import annotations

from argparse import Namespace
from typing import Any

from jointsurv.cli import inputs, models, outputs
from jointsurv.cli.failures import NOT_CONVERGED, note


def add_to(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "fit-many",
        help="fit a model for each of many markers, subgroups or bootstrap samples",
        description="Fit every combination of some markers, subgroups and bootstrap samples, and "
        "write one table. A fit that fails is a row with its reason, and the exit code is then 3.",
    )
    add = parser.add_argument
    add(
        "--each",
        action="extend",
        nargs="+",
        metavar="COLUMN",
        help="columns of the visits that each take the place of the first marker's response",
    )
    add("--by", metavar="COLUMN", help="fit each value of this column of the subjects separately")
    add("--bootstrap", type=int, default=0, metavar="N", help="fit N samples, with replacement")
    add("--seed", type=int, default=0, help="of those samples (default %(default)s)")
    outputs.add_output_flag(parser)
    inputs.add_threads_flag(parser)
    inputs.add_data_flags(parser)
    models.add_model_flags(parser)
    models.add_fit_flags(parser)
    parser.set_defaults(run=run)


def run(arguments: Namespace) -> int:
    from jointsurv.batch import fit_many

    model = models.build_model(arguments)
    options = models.fit_options(arguments)
    columns = [options.get("weights"), arguments.by, *(arguments.each or ())]
    stated_events = options.pop("events", None)
    table = fit_many(
        model,
        **inputs.read_data(arguments, model, columns, [options.get("cluster")], stated_events),
        markers=arguments.each,
        by=arguments.by,
        bootstrap=arguments.bootstrap,
        seed=arguments.seed,
        **options,
    )
    try:
        outputs.write_table(table, arguments.output)
    except OSError:
        if arguments.output:  # A disk that has filled meanwhile must not cost the fits.
            outputs.write_table(table)
        raise
    if failed := int((~table.converged).sum()):
        note(f"jointsurv: {failed:,} of the fits failed. See 'failure'.")
    return NOT_CONVERGED if failed else 0
