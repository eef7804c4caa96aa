"""Files of Stata, SAS and SPSS, which ReadStat reads."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from jointsurv.errors import optional
from jointsurv.io.cells import Conventions
from jointsurv.io.dates import SECONDS_IN_A_DAY, dates, durations
from jointsurv.io.found import Found, Wanted, choose_columns
from jointsurv.io.labelled import with_labels

READERS = {
    ".dta": "read_dta",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
    ".sav": "read_sav",
    ".zsav": "read_sav",
}
# A date is a number, and only its display format says so. pyreadstat knows few of the formats, and
# takes DTDATE for days. These are each package's families, with the seconds in their unit and their
# epoch. Times have no epoch.
_STATA = [(r"%-?t[cC].*", 0.001, "1960-01-01"), (r"%-?t?d.*", SECONDS_IN_A_DAY, "1960-01-01")]
_SAS = [
    (
        r"DATETIME|DATEAMPM|MDYAMPM|DT[A-Z]+|NLDATM[A-Z]*|([BE]|IS)8601(D[NTXZ]|LX)|[A-Z]{3}DFDT",
        1,
        "1960-01-01",
    ),
    (
        r"DATE|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|MONYY|YYMON|JULIAN|MINGUO|NENGO"
        r"|WEEK(DAT[EX]|[UVW])|WORDDAT[EX]|NLDATE[A-Z]*|([BE]|IS)8601DA"
        r"|[A-Z]{3}DF(DD|DE|MY|WDX|WKX)",
        SECONDS_IN_A_DAY,
        "1960-01-01",
    ),
    (r"TIME|TIMEAMPM|TOD|HHMM|MMSS|([BE]|IS)8601TM", 1, None),
]
_SPSS = [(r"[AEJS]?DATE|DATETIME|YMDHMS|QYR|MOYR|WKYR", 1, "1582-10-14"), (r"[DM]?TIME", 1, None)]
_FORMATS: dict[str, Sequence[tuple[str, float, str | None]]] = {
    "read_dta": _STATA,
    "read_sas7bdat": _SAS,
    "read_xport": _SAS,
    "read_sav": _SPSS,
}


def _as_displayed(numbers: "pd.Series[Any]", display: str, reader: str) -> "pd.Series[Any]":
    for family, unit, epoch in _FORMATS[reader]:
        if re.fullmatch(rf"({family})[\d.]*", display):
            return pd.Series(dates(numbers, unit, epoch) if epoch else durations(numbers, unit))
    return numbers


def read_statistical(
    path: Path, wanted: Wanted, conventions: Conventions, encoding: str | None
) -> Found:
    reader = READERS[path.suffix.lower()]
    read = getattr(optional("pyreadstat", "files"), reader)
    about = read(str(path), metadataonly=True, encoding=encoding)[1]
    names = about.column_names
    if not (chosen := list(choose_columns(names, wanted))):
        return Found(names, {})
    table, about = read(
        str(path), usecols=chosen, encoding=encoding, disable_datetime_conversion=True
    )

    def values(name: str) -> Any:
        if about.readstat_variable_types[name] == "string":
            return conventions.column(name, table[name])
        numbers = conventions.stored(name, pd.to_numeric(table[name]))
        return _as_displayed(numbers, about.original_variable_types[name] or "", reader)

    found = {name: values(name) for name in table}
    return with_labels(names, found, about.variable_value_labels, conventions)
