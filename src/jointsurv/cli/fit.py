"""jointsurv fit"""

from __future__ import annotations

import json
import tempfile
from argparse import Namespace
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jointsurv.cli import inputs, models, outputs
from jointsurv.cli.cluster import data_on_cluster
from jointsurv.cli.failures import BAD_INPUT, NOT_CONVERGED, note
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
        description="Fit a joint model, and print its summary.",
    )
    parser.add_argument("--json", action="store_true", help="print JSON in place of the summary")
    parser.add_argument("--save", type=Output, metavar="FILE", help="store the fit, as JSON")
    outputs.add_output_flag(parser, "also write the table of estimates")
    inputs.add_threads_flag(parser)
    parser.add_argument(
        "--scheduler", metavar="ADDRESS", help="fit Parquet files on this Dask scheduler's workers"
    )
    inputs.add_data_flags(parser)
    models.add_model_flags(parser)
    models.add_fit_flags(parser)
    parser.set_defaults(run=run)


def _as_json(fit: Fit) -> str:
    from jointsurv.design.parameters import nested
    from jointsurv.report.guard import verdict

    found = {
        "params": nested(fit.params),
        "std_errors": nested(fit.std_errors),
        "estimator": fit.estimator,
        "entry_check": verdict(fit.estimate),
        "loglik": fit.loglik,
        "converged": fit.converged,
        "failure": fit.failure,
        "boundary": fit.boundary,
        "flags": fit.flags().to_dict("records"),
        "n_subjects": fit.n_subjects,
        "dropped": fit.counts.dropped,
    }
    if fit.estimate.entry_check:
        found["maximum"] = nested(fit.entry_check().likelihood)
    if fit.estimate.classes and fit.converged:
        found["classes"] = asdict(fit.estimate.classes)
        found["search"] = fit.search and asdict(fit.search)
    # JSON has no NaN or infinity, which a fit that did not converge may hold.
    return json.dumps(json.loads(json.dumps(found), parse_constant=lambda _: None), indent=2)


def _fit(arguments: Namespace) -> Fit:
    model = models.build_model(arguments)
    options = models.fit_options(arguments)
    stated_events = options.pop("events", None)
    weights = options.get("weights")
    cluster = options.get("cluster")
    if not arguments.scheduler:
        data = inputs.read_data(arguments, model, [weights], [cluster], stated_events)
        return model.fit(**data, **options)
    with data_on_cluster(arguments, model, [weights, cluster], stated_events) as data:
        return model.fit(**data, **options)


def _save(fit: Fit, path: str) -> bool:
    """The path was checked before the fit, but a disk can fill or a folder go meanwhile."""
    from jointsurv.errors import ModelError

    try:
        fit.save(path)
    except ModelError as error:
        note(f"jointsurv: error: {error}")
    except OSError as error:
        note(f"jointsurv: error: Cannot write '{path}': {error}")
        with suppress(OSError):
            spare = Path(tempfile.mkdtemp(prefix="jointsurv-")) / "fit.json"
            fit.save(spare)
            note(f"jointsurv: The fit is in '{spare}' instead.")
    else:
        return True
    return False


def run(arguments: Namespace) -> int:
    fit = _fit(arguments)
    saved = _save(fit, arguments.save) if arguments.save else True
    try:  # Neither a closed pipe nor a full disk may cost the other result.
        if arguments.output and fit.converged:
            outputs.write_table(fit.table(), arguments.output)
    finally:
        print(_as_json(fit) if arguments.json else fit.summary())
    if not fit.converged:
        return NOT_CONVERGED
    return 0 if saved else BAD_INPUT
