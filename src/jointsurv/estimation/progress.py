"""What a long fit shows on a terminal, and leaves on disk to resume from."""

import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from jointsurv.arrays import Floats
from jointsurv.errors import ModelError
from jointsurv.io.files import PathLike, replacing


class Checkpoint:
    """The latest parameters of one fit, which `identity` tells from any other."""

    def __init__(self, path: PathLike, identity: Any) -> None:
        self._path = Path(path)
        text = json.dumps(identity, sort_keys=True)
        self._fingerprint = hashlib.sha256(text.encode()).hexdigest()

    def load(self) -> Floats | None:
        if not self._path.exists() or not self._path.stat().st_size:
            return None
        try:
            stored = json.loads(self._path.read_bytes())
            if stored["checkpoint_of"] == self._fingerprint:
                return np.array(stored["parameters"], dtype=float)
        except (ValueError, KeyError, TypeError):
            pass
        raise ModelError(
            f"'{self._path}' is not a checkpoint of this model on these data. Remove it, or name "
            "another file."
        )

    def save(self, parameters: Floats) -> None:
        with replacing(self._path) as temporary:
            stored = {"checkpoint_of": self._fingerprint, "parameters": parameters.tolist()}
            temporary.write_text(json.dumps(stored))


@contextmanager
def progress_line(show: bool | None) -> Iterator[Callable[[str], None]]:
    """Gives a function to call at each step. With None, shown after a second on a terminal."""
    if show is False:
        yield lambda status: None
        return
    with tqdm(
        bar_format="Fitting: step {n} [{elapsed}]{postfix}",
        disable=None if show is None else False,
        delay=0 if show else 1,
        leave=False,
    ) as line:

        def advance(status: str) -> None:
            line.set_postfix_str(status, refresh=False)
            line.update()

        yield advance
