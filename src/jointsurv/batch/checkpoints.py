"""Telling one batch's checkpoint from another's, in any version."""

from dataclasses import fields
from typing import Any

from jointsurv.batch.tasks import RESULT_COLUMNS, Shared
from jointsurv.design.parameters import flattened
from jointsurv.io.files import PathLike
from jointsurv.running.journal import Journal, Rows, digest

# Any other setting counts only once it is changed, so that adding one strands no checkpoint.
_ALWAYS_COUNTED = """
    markers event time baseline knots origin time_unit family entry_handling covariance
    mass_points censored id backend tolerance se weights fixed start n_starts max_steps max_rank
    checkpoint progress cluster drop allow_early_visits
""".split()  # noqa: SIM905


def _settings(holder: Any) -> dict[str, Any]:
    return {
        field.name: getattr(holder, field.name)
        for field in fields(holder)
        if field.name in _ALWAYS_COUNTED or getattr(holder, field.name) != field.default
    }


def _identity(shared: Shared) -> Any:
    """All that a batch's results depend on, but for each task's own marker."""
    fitting = _settings(shared.options) | {
        name: sorted(flattened(values).items())
        for name in ("fixed", "start")
        if (values := getattr(shared.options, name)) is not None
    }
    models = [_settings(model) for model in shared.models]
    tables = [t if t is None else digest(t) for t in (shared.visits, shared.subjects)]
    return [models, tables, _settings(shared.reading), fitting, shared.by, shared.seed]


def open_journal(path: PathLike | None, shared: Shared) -> Journal:
    return Journal(path, _identity(shared) if path else None)


def finished_fits(journal: Journal) -> dict[str, Rows]:
    """Each task's rows. Those with no estimator date from when the likelihood was the only one."""

    def completed(row: list[Any]) -> list[Any]:
        known = dict(zip(RESULT_COLUMNS, row, strict=False))
        known.setdefault("estimator", "likelihood" if known["converged"] else None)
        return list(known.values())

    return {task: [*map(completed, rows)] for task, rows in journal.finished().items()}
