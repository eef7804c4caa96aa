"""Writing a file so that a failure leaves what was there before."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from jointsurv.signals import tidy_if_ended

PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Gives a temporary path to write, which takes the real one's place if all goes well."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(
            f"There is no folder '{target.parent}' to write '{target.name}' in."
        )
    temporary = target.with_name(f".{secrets.token_hex(8)}{target.suffix}")
    with tidy_if_ended():
        try:
            temporary.touch()
            if target.is_file():
                shutil.copymode(target, temporary)
            yield temporary
            with temporary.open("r+b") as written:
                os.fsync(written)
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
