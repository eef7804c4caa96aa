"""Files that R itself wrote, with the script in their folder."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jointsurv as js

FOLDER = Path(__file__).with_name("from_r")
COHORT = pd.DataFrame(
    {
        "id": [1, 100_000, 15_000_000],
        "t": [0.5, 1.125, np.nan],
        "n": [1, np.nan, 3],
        "dead": [1, np.nan, 0],
        "arm": ["b", "b", "a"],
        "note": ['5" é', "x", "a b"],
        "born": pd.to_datetime(["1950-01-02", None, "2001-03-04"]),
    }
)


def assert_cohort(table):
    pd.testing.assert_frame_equal(table[list(COHORT)].astype(COHORT.dtypes), COHORT)
    assert table.id.dtype.kind in "if"


@pytest.mark.parametrize(
    "path", [*FOLDER.glob("*.txt"), *FOLDER.glob("*.csv")], ids=lambda p: p.name
)
@pytest.mark.parametrize("columns", [None, list(COHORT)])
def test_text_with_row_names(path, columns):
    assert_cohort(js.read_table(path, columns=columns))


def test_a_data_frame_keeps_its_types():
    table = js.read_table(FOLDER / "cohort.rds")
    assert_cohort(table)
    assert table.arm.cat.categories.tolist() == ["b", "a"]
    assert table.seen.tolist() == [pd.Timestamp("2020-01-01 12:00"), pd.NaT, pd.NaT]
    assert table.gap.tolist() == [pd.Timedelta(days=7), pd.Timedelta(days=14), pd.NaT]
    assert table.status.tolist() == ["alive", "dead", "alive"]


def test_a_workspace_gives_the_data_frame_that_is_meant():
    path = FOLDER / "workspace.RData"
    with pytest.raises(js.DataError, match=r"data frames cohort, subjects\. .*sheet="):
        js.read_table(path)
    assert_cohort(js.read_table(path, sheet="cohort"))
    assert list(js.read_table(path, sheet="subjects")) == ["id", "arm"]
