"""PLINK's and BGEN's files of genotypes. A value is a count, or a dosage, of the effect allele."""

import itertools
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.arrays import Ints, Numbers
from jointsurv.errors import DataError, optional
from jointsurv.scans.sources import Block, File, Source, stamp, taken

# As in the GWAS Catalog's format for summary statistics.
_ABOUT = ["chromosome", "base_pair_location", "effect_allele", "other_allele"]
_MISSING = -9  # In what pgenlib reads.
_RAW_LEAD = ["FID", "IID", "PAT", "MAT", "SEX", "PHENOTYPE"]
# A column of a .raw file is named for its variant, the counted allele, and perhaps the other.
_RAW_NAME = re.compile(r"(?P<name>.+)_(?!HET$)(?P<effect>[^_(]+)(\(/(?P<other>.+)\))?")

Variant = tuple[str, str | None, int | None, str | None, str | None]  # Its name, then _ABOUT.


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """The libraries' own errors, as ones that name the file."""
    try:
        yield
    except DataError:
        raise
    except (RuntimeError, ValueError, IndexError) as error:
        said = error.args[0] if error.args else error
        reason = said.decode(errors="replace") if isinstance(said, bytes) else str(error)
        raise DataError(f"Cannot read '{path}': {reason.strip()}") from None


def _beside(path: Path, *endings: str) -> Path:
    """The first of these files that goes with this one."""
    for ending in endings:
        if (found := path.with_suffix(ending)).is_file():
            return found
    wanted = " or ".join(f"'{path.with_suffix(ending).name}'" for ending in endings)
    raise FileNotFoundError(f"'{path}' needs {wanted} beside it.")


def _about(variants: Iterable[Variant]) -> pd.DataFrame:
    """A variant with no name is named for its place and alleles."""
    named = (
        (f"{chromosome}:{place}:{other}:{effect}" if name in ("", ".") else name,
         chromosome, place, effect, other)
        for name, chromosome, place, effect, other in variants
    )  # fmt: skip
    kinds = dict(zip(_ABOUT, ["string", "Int64", "string", "string"], strict=True))
    parts = [pd.DataFrame(columns=["variant", *_ABOUT]).astype(kinds)]
    while rows := list(itertools.islice(named, 2**14)):
        parts.append(pd.DataFrame(rows, columns=["variant", *_ABOUT]).astype(kinds))
    return pd.concat(parts[1:] or parts).set_index("variant")


def _stacked(dosages: Iterator[Numbers], count: int, rows: int, gap: float) -> Block:
    """Variants' dosages, with `gap` where missing. They are kept as calls while they are whole."""
    calls = np.empty((count, rows), np.int8)
    for k, dosage in enumerate(dosages):
        filled = np.where(np.isnan(dosage), _MISSING, dosage) if np.isnan(gap) else dosage
        calls[k] = filled
        if not np.array_equal(calls[k], filled) or calls[k].max() > 2:
            values = np.empty((count, rows), np.float32)
            for place, row in enumerate(itertools.chain(calls[:k], [dosage], dosages)):
                values[place] = row
                values[place, np.flatnonzero(row == _MISSING)] = np.nan
            return Block(values.T)
    return Block(calls.T, are_calls=True)


class _Plink(File):
    """Each alternative allele is one candidate."""

    is_genetic = True
    item_size = 1

    def __init__(self, path: Path, ids: Any, variants_path: Path) -> None:
        super().__init__(path)
        self.ids = pd.Index(ids)
        pgenlib = optional("pgenlib", "genetics")
        with _reading(variants_path), pgenlib.PvarReader(os.fsencode(variants_path)) as listed:
            self._count = listed.get_variant_ct()
            self._offsets = (
                listed.get_allele_idx_offsets() if listed.get_max_allele_ct() > 2 else None
            )
            self.about = _about(self._alternatives(listed))
        with _reading(path):
            self._open().close()

    def _alternatives(self, listed: Any) -> Iterator[Variant]:
        for k in range(self._count):
            name = listed.get_variant_id(k).decode()
            chromosome = listed.get_variant_chrom(k).decode()
            reference = listed.get_allele_code(k, 0).decode()
            for allele in range(1, listed.get_allele_ct(k)):
                effect = listed.get_allele_code(k, allele).decode()
                yield name, chromosome, listed.get_variant_pos(k), effect, reference

    def _open(self) -> Any:
        return optional("pgenlib", "genetics").PgenReader(
            os.fsencode(self.path), len(self.ids), self._count, allele_idx_offsets=self._offsets
        )

    def _reader_of(self, rows: Ints) -> Any:
        if getattr(self._local, "rows", None) is not rows:
            self._reader.change_sample_subset(rows.astype(np.uint32))
            self._local.rows = rows
        return self._reader


class BedFile(_Plink):
    def __init__(self, path: Path) -> None:
        samples_path, variants_path = (_beside(path, ending) for ending in (".fam", ".bim"))
        with _reading(path):
            opened = optional("bed_reader", "genetics").open_bed(path, fam_location=samples_path)
            ids = opened.iid
        super().__init__(path, ids, variants_path)

    def read(self, columns: slice, rows: Ints) -> Block:
        """pgenlib decodes the calls, as it does so six times faster than bed-reader."""
        calls = np.empty((columns.stop - columns.start, len(rows)), np.int8)
        with _reading(self.path):
            self._reader_of(rows).read_range(columns.start, columns.stop, calls)
        return Block(calls.T, are_calls=True)


def _psam_ids(path: Path) -> Any:
    """The last line that starts with # names the columns. Without one, they are a .fam file's."""
    with path.open(encoding="utf-8") as lines:
        headings = list(itertools.takewhile(lambda line: line.startswith("#"), lines))
    names = headings[-1][1:].split() if headings else []
    place = names.index("IID") if "IID" in names[:2] else 1
    return np.loadtxt(
        path, str, comments=None, skiprows=len(headings), usecols=place, ndmin=1, encoding="utf-8"
    )


class PgenFile(_Plink):
    item_size = 2  # Calls take 1, and dosages 4.

    def __init__(self, path: Path) -> None:
        samples_path = _beside(path, ".psam", ".fam")
        with _reading(samples_path):
            ids = _psam_ids(samples_path)
        super().__init__(path, ids, _beside(path, ".pvar", ".pvar.zst", ".bim"))
        offsets = 2 * np.arange(self._count) if self._offsets is None else self._offsets[:-1]
        self._firsts = offsets.astype(np.int64) - np.arange(self._count)  # Among the candidates.

    def read(self, columns: slice, rows: Ints) -> Block:
        reader = self._reader_of(rows)
        places = np.arange(columns.start, columns.stop)
        variants = np.searchsorted(self._firsts, places, side="right") - 1
        alleles = places - self._firsts[variants] + 1
        dosage = np.empty(len(rows), np.float32)

        def dosages() -> Iterator[Numbers]:
            for variant, allele in zip(variants.tolist(), alleles.tolist(), strict=True):
                reader.read_dosages(variant, dosage, allele)
                yield dosage

        with _reading(self.path):
            return _stacked(dosages(), len(places), len(rows), _MISSING)


class BgenFile(File):
    """The second allele is counted. A variant with more than two has no effect allele."""

    is_genetic = True
    item_size = 4

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with _reading(path), self._open() as reader:
            has_ids = reader.header.has_sample_ids and not path.with_suffix(".sample").is_file()
            self.ids = pd.Index(reader.samples if has_ids else self._listed_ids(path))
            if len(self.ids) != reader.header.nsamples:
                raise DataError(
                    f"'{path}' holds {reader.header.nsamples:,} samples, but its .sample file "
                    f"lists {len(self.ids):,}."
                )
            self.about = _about(map(self._described, reader))

    @staticmethod
    def _listed_ids(path: Path) -> Any:
        """PLINK writes the family as ID_1, and the individual as ID_2."""
        listed = pd.read_csv(_beside(path, ".sample"), sep=r"\s+", dtype=str, na_filter=False)
        return listed.get("ID_2", listed.iloc[:, 0])[1:].to_numpy()

    @staticmethod
    def _described(variant: Any) -> Variant:
        name = variant.varid if variant.rsid in ("", ".") else variant.rsid
        other, *effect = variant.alleles
        return name, variant.chrom, variant.pos, effect[0] if len(effect) == 1 else None, other

    def _open(self) -> Any:
        return optional("bgen", "genetics").BgenReader(self.path)

    def read(self, columns: slice, rows: Ints) -> Block:
        def dosage(place: int) -> Numbers:
            variant = self._reader[place]
            is_counted = len(variant.alleles) == 2
            return taken(variant.alt_dosage, rows) if is_counted else np.full(len(rows), np.nan)

        places = range(columns.start, columns.stop)
        with _reading(self.path):
            return _stacked(map(dosage, places), len(places), len(rows), np.nan)


class RawFile(Source):
    """It has a line for each subject, so it is first copied to a temporary file of numbers."""

    is_genetic = True
    item_size = 4

    def __init__(self, path: Path) -> None:
        self._stamp = stamp(path)
        with _reading(path), path.open(encoding="utf-8") as lines, tempfile.TemporaryFile() as copy:
            names = lines.readline().split()
            if names[: len(_RAW_LEAD)] != _RAW_LEAD:
                raise DataError(f"'{path}' must start with the columns {' '.join(_RAW_LEAD)}.")
            self.about = _about(map(self._described, names[len(_RAW_LEAD) :]))
            ids = []
            while some := [line.split(None, len(_RAW_LEAD)) for line in lines.readlines(2**22)]:
                ids += [fields[1] for fields in some if fields]
                texts = (fields[-1].replace("NA", "nan") for fields in some if fields)
                values = np.loadtxt(texts, np.float32, ndmin=2)
                if values.shape[1] != len(self.about):
                    raise DataError(f"'{path}' has lines whose values do not match its header.")
                values.tofile(copy)
            self.ids = pd.Index(ids)
            self._values = np.memmap(copy, np.float32, "r", shape=(len(ids), len(self.about)))

    @staticmethod
    def _described(column: str) -> Variant:
        if match := _RAW_NAME.fullmatch(column):
            return match["name"], None, None, match["effect"], match["other"]
        return column, None, None, None, None

    def read(self, columns: slice, rows: Ints) -> Block:
        return Block(np.asarray(taken(self._values[:, columns], rows)))

    def identity(self) -> Any:
        return self._stamp


PLACED = {".bed": BedFile, ".pgen": PgenFile, ".bgen": BgenFile}  # These say where variants are.
_FORMATS: dict[str, Callable[[Path], Source]] = {**PLACED, ".raw": RawFile}
# Companions of those files, and formats that PLINK can convert to them.
_UNREAD = (".bim", ".fam", ".pvar", ".psam", ".sample", ".ped", ".vcf", ".vcf.gz", ".bcf", ".gen")


def is_genetic(path: Path) -> bool:
    return path.name.lower().endswith((*_FORMATS, *_UNREAD))


def open_genotypes(path: Path) -> Source:
    if (kind := _FORMATS.get(path.suffix.lower())) is None:
        raise DataError(f"Genotypes must be in a {' or '.join(_FORMATS)} file, unlike '{path}'.")
    path.stat()  # So that a missing file is named before its companions are.
    return kind(path)
