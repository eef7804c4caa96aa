"""Telling one batch's checkpoint from another's, in any version."""

from typing import Any

from jointsurv.batch.tasks import RESULT_COLUMNS, Shared
from jointsurv.design.parameters import flattened
from jointsurv.io.files import PathLike
from jointsurv.running.identity import counted_fields
from jointsurv.running.journal import Journal, Rows, digest


def _identity(shared: Shared) -> Any:
    """All that a batch's results depend on, but for each task's own marker."""
    fitting = counted_fields(shared.options) | {
        name: sorted(flattened(values).items())
        for name in ("fixed", "start")
        if (values := getattr(shared.options, name)) is not None
    }
    models = [counted_fields(model) for model in shared.models]
    tables = [t if t is None else digest(t) for t in (shared.visits, shared.subjects)]
    if events := shared.events:
        tables += [repr([events.dates, [*events.tables]]), *map(digest, events.tables.values())]
    return [models, tables, counted_fields(shared.reading), fitting, shared.by, shared.seed]


def open_journal(path: PathLike | None, shared: Shared) -> Journal:
    return Journal(path, _identity(shared) if path else None)


def finished_fits(journal: Journal) -> dict[str, Rows]:
    """Each task's rows. Those with no estimator date from when the likelihood was the only one."""

    def completed(row: list[Any]) -> list[Any]:
        known = dict(zip(RESULT_COLUMNS, row, strict=False))
        known.setdefault("estimator", "likelihood" if known["converged"] else None)
        return list(known.values())

    return {task: [*map(completed, rows)] for task, rows in journal.finished().items()}
