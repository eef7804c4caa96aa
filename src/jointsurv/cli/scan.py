"""jointsurv scan"""

from __future__ import annotations

from argparse import Namespace
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jointsurv.cli import inputs, outputs
from jointsurv.cli.cluster import connected
from jointsurv.cli.failures import note
from jointsurv.cli.paths import Input, Output

if TYPE_CHECKING:
    import pandas as pd


def add_to(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "scan",
        help="test many variants or other candidate covariates against a stored fit",
        description="Score-test each variant or column of a file for a direct effect on a hazard, "
        "or for an effect on a marker's level or slope. Give the data that were fitted.",
    )
    add = parser.add_argument
    add(
        "--candidates",
        type=Input,
        required=True,
        metavar="FILE",
        help="genotypes (.bed, .pgen, .bgen or .raw), or a table with the id and a column for each",
    )
    add("--cause", metavar="STATUS", help="the cause to test; optional if there is only one")
    add("--marker", metavar="NAME", help="in place of a cause, test this marker's level")
    add("--slope", action="store_true", help="with --marker, test its slope")
    add("--refit", type=int, default=0, metavar="N", help="fit the top N candidates in full")
    add("--checkpoint", type=Output, metavar="FILE", help="keep results here, and resume from it")
    add("--scheduler", metavar="ADDRESS", help="test the candidates on this Dask cluster")
    outputs.add_output_flag(parser)
    add(
        "--summary-statistics",
        type=outputs.table_path,
        metavar="FILE",
        help="also write the tested variants in GWAS-SSF columns, such as to a .tsv.gz file",
    )
    outputs.add_figure_flag(parser, "--manhattan", help="also draw a Manhattan plot")
    outputs.add_figure_flag(parser, "--qq", help="also draw a QQ plot")
    inputs.add_stored_fit(parser)
    parser.set_defaults(run=run)


def _candidates(arguments: Namespace, id_column: str) -> Any:
    """The path of a file that is read in blocks, or else the whole table."""
    from jointsurv.data.tables import UserTable
    from jointsurv.scans.genotypes import is_genetic

    path = Path(arguments.candidates)
    # Only a whole table can have its codes for missing values replaced.
    if is_genetic(path) or (path.suffix.lower() in (".parquet", ".pq") and not arguments.missing):
        return path
    table = inputs.read_file(arguments, arguments.candidates, labels=[id_column])
    UserTable(table, "the candidates").ids(id_column)  # Row numbers must not pass for ids.
    return table


def _describe(table: pd.DataFrame, n_subjects: int) -> None:
    from jointsurv.scans.results import inflation_factor

    if unmatched := table.attrs["unmatched_subjects"]:
        note(f"jointsurv: {unmatched:,} of {n_subjects:,} subjects have no genotypes.")
    if unmatched := table.attrs["unmatched_rows"]:
        note(f"jointsurv: {unmatched:,} of the candidates' ids are not of fitted subjects.")
    untested = int(table.p_value.isna().sum())
    if untested:
        note(f"jointsurv: {untested:,} of {len(table):,} could not be tested. See 'method'.")
    if "effect_allele" in table and untested < len(table):
        note(f"jointsurv: the inflation factor is {inflation_factor(table):.3f}.")


def run(arguments: Namespace) -> None:
    from jointsurv import plots
    from jointsurv.errors import DataError
    from jointsurv.scans.genotypes import PLACED
    from jointsurv.scans.results import summary_statistics

    if arguments.summary_statistics and Path(arguments.candidates).suffix.lower() not in PLACED:
        raise DataError(f"--summary-statistics needs a {' or '.join(PLACED)} file.")
    fit, data = inputs.load_with_data(arguments)
    candidates = _candidates(arguments, fit.model.id_column)
    with connected(arguments.scheduler) if arguments.scheduler else nullcontext() as client:
        table = fit.score_test(
            candidates,
            cause=arguments.cause,
            marker=arguments.marker,
            slope=arguments.slope,
            refit=arguments.refit,
            **data,
            executor=client,
            checkpoint=arguments.checkpoint,
        )
    outputs.write_table(table, arguments.output)
    _describe(table, fit.n_subjects)
    if arguments.summary_statistics:
        outputs.write_table(summary_statistics(table), arguments.summary_statistics)
    for path, plot in ((arguments.manhattan, plots.manhattan), (arguments.qq, plots.qq)):
        if path:
            outputs.write_figure(partial(plot, table), path)
