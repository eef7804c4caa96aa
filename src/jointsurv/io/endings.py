"""The kinds of file that tables are written as. The command checks them before it loads pandas."""

from pathlib import Path

from jointsurv.errors import ModelError
from jointsurv.io.files import PathLike

_KINDS = {
    "csv": ("", ".csv", ".txt"),
    "tsv": (".tsv",),
    "parquet": (".parquet", ".pq"),
    "excel": (".xlsx",),
    "markdown": (".md",),
    "latex": (".tex",),
    "html": (".html", ".htm"),
}
ENDINGS = ".csv, .tsv, .parquet, .xlsx, .md, .tex or .html"


def kind_of(path: PathLike) -> str:
    name = Path(path).name.lower()
    ending = Path(name).suffix
    if ending == ".gz":
        return "tsv" if name.endswith(".tsv.gz") else "csv"
    for kind, endings in _KINDS.items():
        if ending in endings:
            return kind
    raise ModelError(f"Cannot write a {ending} file. Use {ENDINGS}.")
