"""Files of genotypes, from the libraries' own writers.

Values are subjects by variants: counts of the allele G against A, and negative where missing.
"""

import os

import bed_reader
import bgen
import numpy as np
import pandas as pd
import pgenlib


def described(count):
    """Variants on chromosomes 1, 2 and X, and not in order of position."""
    places = np.arange(count)
    return pd.DataFrame(
        {
            "#CHROM": np.array(["1", "2", "X"])[3 * places // count],
            "POS": 1000 + 10 * (places ^ 1),
            "ID": [f"rs{k}" for k in places],
            "REF": "A",
            "ALT": "G",
        }
    )


def write_bed(path, values, ids):
    about = described(values.shape[1])
    names = ["chromosome", "bp_position", "sid", "allele_2", "allele_1"]
    properties = {name: about[column].tolist() for name, column in zip(names, about, strict=True)}
    properties |= {"iid": list(map(str, ids)), "fid": ["family"] * len(ids)}
    calls = np.where(values < 0, np.int8(-127), values)
    bed_reader.to_bed(path, calls, properties=properties, num_threads=1)


def write_pgen(path, values, ids):
    subjects, count = values.shape
    has_dosages = values.dtype.kind == "f"
    with pgenlib.PgenWriter(os.fsencode(path), subjects, count, dosage_present=has_dosages) as file:
        append = file.append_dosages if has_dosages else file.append_biallelic
        for column in values.T:
            append(np.where(column < 0, -9, column))
    described(count).to_csv(path.with_suffix(".pvar"), sep="\t", index=False)
    samples = pd.DataFrame({"#IID": ids, "SEX": 1})
    samples.to_csv(path.with_suffix(".psam"), sep="\t", index=False)


def write_bgen(path, values, ids, with_ids=True):
    about = described(values.shape[1]).itertuples(index=False)
    with bgen.BgenWriter(path, len(ids), list(map(str, ids)) if with_ids else []) as file:
        for column, (chromosome, place, name, *alleles) in zip(values.T, about, strict=True):
            chances = np.maximum(1 - np.abs(column[:, None].astype(float) - np.arange(3)), 0)
            chances[column < 0] = np.nan
            file.add_variant(name, name, chromosome, place, alleles, chances)


def write_raw(path, values, ids):
    """No library writes these."""
    names = described(values.shape[1]).ID + "_G(/A)"
    words = np.array(["0", "1", "2", "NA"])
    with path.open("w") as file:
        print("FID IID PAT MAT SEX PHENOTYPE", *names, file=file)
        for name, row in zip(ids, values, strict=True):
            print("family", name, "0 0 1 NA", " ".join(words[row].tolist()), file=file)


WRITERS = {".bed": write_bed, ".pgen": write_pgen, ".bgen": write_bgen, ".raw": write_raw}
