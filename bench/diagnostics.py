"""CPU seconds on one thread for each diagnostic, each plot and the report, beside the fit's.

python bench/diagnostics.py [case] [subjects ...]
"""

import io
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from matplotlib.figure import Figure
from threadpoolctl import threadpool_limits

from jointsurv import cli, plots

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import case, simulated

TABLES = (
    "flags",
    "at_risk",
    "entry_survival",
    "selection",
    "extrapolation",
    "marker_residuals",
    "martingale_residuals",
    "cox_snell_residuals",
    "incidence_check",
)


def draw(name, fit, **options):
    figure = Figure()
    getattr(plots, name)(fit, ax=figure.add_subplot(), **options)
    figure.savefig(io.BytesIO(), format="png")


def measure(name, n, folder):
    """Each row's figure for one cohort."""
    visits, subjects = simulated(name, n)
    found, page, first = {}, folder / "report.html", subjects.iloc[0]

    def timed(row, work):
        started = time.process_time()
        result = work()
        found[row] = f"{time.process_time() - started:.2f}"
        return result

    fit = timed("fit", partial(case(name).model.fit, visits, subjects, threads=1))
    for table in TABLES:
        timed(f"`{table}`", getattr(fit, table))
    window = {"id": first.id, "landmark": first.entry + 1, "horizon": first.entry + 5}
    timed("`plots.subject`", partial(draw, "subject", fit, **window))
    for plot in ("incidence", "marker_residuals", "martingale_residuals"):
        timed(f"`plots.{plot}`", partial(draw, plot, fit))
    timed("`report`", partial(fit.report, page))

    fit.save(folder / "fit.json")
    arguments = ["report", folder / "fit.json", "--threads", 1, "-o", page]
    for flag, table in (("visits", visits), ("subjects", subjects)):
        table.to_csv(folder / f"{flag}.csv", index=False)
        arguments += [f"--{flag}", folder / f"{flag}.csv"]
    if timed("`jointsurv report`, from CSV", partial(cli.main, list(map(str, arguments)))):
        raise SystemExit("The command failed.")
    return found | {"the page, in kB": f"{page.stat().st_size / 1000:.0f}"}


def main(name="cohort", *sizes):
    sizes = [int(n) for n in sizes] or [300, 10_000, 300_000]
    with threadpool_limits(1), tempfile.TemporaryDirectory() as folder:
        columns = [measure(name, n, Path(folder)) for n in sizes]
    print(f"| `{name}` | " + " | ".join(f"{n:,} subjects" for n in sizes) + " |")
    print("| --- |" + " ---: |" * len(sizes))
    for row in columns[0]:
        print(f"| {row} | " + " | ".join(column[row] for column in columns) + " |")


if __name__ == "__main__":
    main(*sys.argv[1:])
