"""jointsurv scan"""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path
from typing import Any

from jointsurv.cli import inputs, outputs
from jointsurv.cli.failures import note
from jointsurv.cli.paths import Input


def add_to(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "scan",
        help="test many candidate covariates against a stored fit",
        description="Score-test each column of a file as one more covariate of a cause's hazard, "
        "or of a marker's level or slope. Give the data that were fitted.",
    )
    add = parser.add_argument
    add(
        "--candidates",
        type=Input,
        required=True,
        metavar="FILE",
        help="the id, and a column for each candidate; Parquet is read in blocks",
    )
    add("--cause", metavar="STATUS", help="the cause to test; optional if there is only one")
    add("--marker", metavar="NAME", help="in place of a cause, test this marker's level")
    add("--slope", action="store_true", help="with --marker, test its slope")
    add("--refit", type=int, default=0, metavar="N", help="fit the top N candidates in full")
    outputs.add_output_flag(parser)
    inputs.add_stored_fit(parser)
    parser.set_defaults(run=run)


def run(arguments: Namespace) -> None:
    fit, visits, subjects = inputs.load_with_data(arguments)
    candidates, id_column = arguments.candidates, fit.model.id_column
    # Only a whole table can have its codes for missing values replaced.
    if Path(candidates).suffix.lower() not in (".parquet", ".pq") or arguments.missing:
        from jointsurv.data.tables import Table

        candidates = inputs.read_file(arguments, candidates, labels=[id_column])
        Table(candidates, "the candidates").ids(id_column)  # Row numbers must not pass for ids.
    table = fit.score_test(
        candidates,
        cause=arguments.cause,
        marker=arguments.marker,
        slope=arguments.slope,
        refit=arguments.refit,
        visits=visits,
        subjects=subjects,
    )
    outputs.write_table(table, arguments.output)
    if untested := int(table.p_value.isna().sum()):
        note(f"jointsurv: {untested:,} of {len(table):,} could not be tested. See 'method'.")
