"""What a long fit shows on a terminal, and leaves on disk to resume from."""

import hashlib
import json
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from jointsurv.arrays import Floats
from jointsurv.data.census import Census
from jointsurv.design.layout import Layout
from jointsurv.errors import ModelError
from jointsurv.io.files import PathLike, replacing
from jointsurv.running.identity import counted_fields

_KEYS = {"likelihood": "parameters", "guarded": "guarded_parameters"}


class Checkpoint:
    """The latest parameters of one fit, which its model and its data's counts tell from others."""

    def __init__(
        self, path: PathLike, layout: Layout, held: Mapping[int, float], census: Census
    ) -> None:
        self._path = Path(path)
        model = [counted_fields(layout.spec), layout.parameters.names, sorted(held.items())]
        sums = {name: f"{value:.9g}" for name, value in census.checksums.items()}
        text = json.dumps([model, counted_fields(census) | {"checksums": sums}], sort_keys=True)
        self._stored: dict[str, Any] = {"checkpoint_of": hashlib.sha256(text.encode()).hexdigest()}
        if self._path.exists() and self._path.stat().st_size:
            self._stored = self._read()

    def _read(self) -> dict[str, Any]:
        with suppress(ValueError, KeyError, TypeError):
            stored = json.loads(self._path.read_bytes())
            if stored["checkpoint_of"] == self._stored["checkpoint_of"]:
                keys = [key for key in _KEYS.values() if key in stored]
                return self._stored | {key: [float(x) for x in stored[key]] for key in keys}
        raise ModelError(
            f"'{self._path}' is not a checkpoint of this model on these data. Remove it, or name "
            "another file."
        )

    def load(self, estimator: str) -> Floats | None:
        found = self._stored.get(_KEYS[estimator])
        return None if found is None else np.array(found)

    def save(self, estimator: str, parameters: Floats) -> None:
        self._stored[_KEYS[estimator]] = parameters.tolist()
        with replacing(self._path) as temporary:
            temporary.write_text(json.dumps(self._stored))


def say(notice: str) -> None:
    """On standard error, above any progress line."""
    tqdm.write(notice, file=sys.stderr)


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
