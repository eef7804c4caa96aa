"""A file's text, whatever its compression and encoding."""

import bz2
import codecs
import gzip
import io
import lzma
import zipfile
from collections.abc import Callable
from functools import partial
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import IO, Any

import chardet

from jointsurv.errors import DataError, listing

# One code page cannot be told from another by a few labels, so the rest have to be named.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_BLOCK = 2**17


def _only_member(source: Path | IO[bytes]) -> IO[bytes]:
    with zipfile.ZipFile(source) as archive:
        names = [
            member.filename
            for member in archive.infolist()
            if not member.is_dir() and not PurePosixPath(member.filename).name.startswith(".")
        ]
        if len(names) != 1:
            raise DataError(f"It must hold one file, but holds {listing(names) or 'none'}.")
        return archive.open(names[0])


COMPRESSED: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _only_member,
}


class TextFile:
    """Text that can be read from its start any number of times, even if it came down a pipe."""

    def __init__(self, path: Path, encoding: str | None) -> None:
        self._path = path
        self._piped = None if path.is_file() else path.read_bytes()
        self._encoding = codecs.lookup(encoding or self._detected_encoding()).name

    def _bytes(self) -> IO[bytes]:
        if self._piped is not None:
            return io.BytesIO(self._piped)
        opener = COMPRESSED.get(self._path.suffix.lower())
        return opener(self._path) if opener else self._path.open("rb")

    def _detected_encoding(self) -> str:
        with self._bytes() as stream:
            blocks = iter(partial(stream.read, _BLOCK), b"")
            first = next(blocks, b"")
            beyond_ascii = (block for block in chain([first], blocks) if not block.isascii())
            telling = next(beyond_ascii, first)
        found = chardet.detect(telling, include_encodings=_ENCODINGS)
        if found["encoding"] is None:
            raise DataError(
                f"It is not text, but a binary file ({found['mime_type']}). Save it as CSV or, if "
                "it is Parquet, Excel, Stata, SAS, SPSS, R or compressed, give it that ending."
            )
        return found["encoding"]

    def open(self) -> IO[str]:
        return io.TextIOWrapper(self._bytes(), self._encoding)
