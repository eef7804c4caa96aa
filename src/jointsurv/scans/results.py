"""What is made from a scan's table."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtri, log_ndtr, ndtri_exp

from jointsurv.arrays import Floats
from jointsurv.errors import DataError, listing

# As the GWAS Catalog numbers them. PLINK's names for X's pseudo-autosomal regions are among them.
_NUMBERS = {"X": "23", "XY": "23", "PAR1": "23", "PAR2": "23", "Y": "24", "MT": "25", "M": "25"}
_PLACE = ["chromosome", "base_pair_location"]


def tested(table: pd.DataFrame) -> pd.DataFrame:
    """The rows that have a p-value."""
    if not isinstance(table, pd.DataFrame) or not {"p_value", "statistic"} <= set(table.columns):
        raise DataError("This needs a table from score_test, with its p_value and statistic.")
    if not table.p_value.notna().any():
        raise DataError("No candidate in the table was tested.")
    return table[table.p_value.notna().to_numpy()]


def log_p_values(rows: pd.DataFrame) -> Floats:
    """Natural logs. A p-value too small for a float is taken from its statistic."""
    p_values = rows.p_value.to_numpy(float)
    logs = np.log(2) + log_ndtr(-np.sqrt(rows.statistic.to_numpy(float)))
    return np.asarray(np.log(p_values, out=logs, where=p_values > 0))


def has_places(rows: pd.DataFrame) -> bool:
    return set(_PLACE) <= set(rows.columns) and bool(rows[_PLACE].notna().all(axis=None))


def chromosomes(rows: pd.DataFrame) -> "pd.Categorical[str]":
    """Without any "chr" or leading zero, and in the genome's order."""
    codes, labels = pd.factorize(rows.chromosome)
    names = labels.astype(str).str.replace(r"(?i)^(chr)?0*(?=.)", "", regex=True)

    def place(name: str) -> tuple[float, str]:
        number = _NUMBERS.get(name, name)
        return int(number) if number.isdecimal() else np.inf, name

    return pd.Categorical(names, sorted(set(names), key=place)).take(codes)


def inflation_factor(table: pd.DataFrame) -> float:
    """The genomic inflation factor of a table from `Fit.score_test`.

    It is the chi-squared quantile of the median p-value, over that of one half. Well above 1, it
    points to confounding such as by ancestry or relatedness, or to very many true effects.
    """
    return float(chdtri(1, tested(table).p_value.median()) / chdtri(1, 0.5))


def summary_statistics(table: pd.DataFrame) -> pd.DataFrame:
    """The tested variants of a table from `Fit.score_test`, in the GWAS Catalog's GWAS-SSF columns.

    Other tools take a variant's z to be `beta` over `standard_error`. So where the p-value is a
    saddlepoint's, the standard error is the one that gives that p-value.
    """
    rows = tested(table)
    if not has_places(rows):
        raise DataError(
            f"Summary statistics need each variant's {listing(_PLACE)}. Scan a .bed, .pgen or "
            ".bgen file."
        )
    z = -ndtri_exp(log_p_values(rows) - np.log(2))
    is_skewed = (rows.method == "saddlepoint") & (z > 0)
    columns: dict[str, Any] = {
        "chromosome": pd.Series(chromosomes(rows), dtype=str).replace(_NUMBERS).array,
        "base_pair_location": rows.base_pair_location,
        "effect_allele": rows.effect_allele,
        "other_allele": rows.other_allele,
        "beta": rows.effect,
        "standard_error": rows.std_error.mask(is_skewed, rows.effect.abs() / z),
        "effect_allele_frequency": rows.effect_allele_frequency,
        "p_value": rows.p_value,
        "rsid": rows.index,
        "n": rows.n,
    }
    return pd.DataFrame({name: pd.array(values) for name, values in columns.items()})
