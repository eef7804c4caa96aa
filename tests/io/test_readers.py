"""Files as users save them give the clean table, or a message that names the cause."""

import csv
import gzip
import os
import pickle
import threading
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyreadstat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jointsurv as js
from jointsurv.io.readers import read_table

CLEAN = pd.DataFrame(
    {
        "id": [1, 2, 3, 4],
        "t": [0.5, 1.125, -2.0, 0.1 + 0.2],
        "y": [1200.0, np.nan, 56000.5, 980.0],
        "sex": ["m", "f", "f", "m"],
    }
)
CSV = CLEAN.to_csv(index=False, lineterminator="\n")
GERMAN = CLEAN.to_csv(index=False, sep=";", decimal=",", lineterminator="\n")


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, **options)

    return read


def assert_clean(table):
    pd.testing.assert_frame_equal(table, CLEAN, check_dtype=False, check_exact=True)


SAME_TABLE = {
    "plain": CSV,
    "semicolons and decimal commas": GERMAN,
    "semicolons and decimal points": CSV.replace(",", ";"),
    "tabs": CSV.replace(",", "\t"),
    "tabs and decimal commas": GERMAN.replace(";", "\t"),
    "bars": CSV.replace(",", "|"),
    "spaces": CLEAN.to_csv(index=False, sep=" ", na_rep="NA"),
    "spaces round commas": CSV.replace(",", " , "),
    "quoted decimal commas": CLEAN.to_csv(index=False, decimal=","),
    "all quoted": CLEAN.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "row names from R": CLEAN.to_csv(na_rep="NA", quoting=csv.QUOTE_NONNUMERIC),
    "byte-order mark": "\N{BYTE ORDER MARK}" + CSV,
    "Windows line ends": CSV.replace("\n", "\r\n"),
    "old Mac line ends": CSV.replace("\n", "\r"),
    "no last line end": CSV.rstrip(),
    "blank rows": "\n\n" + CSV.replace("\n", "\n\n  \n,,,\n"),
    "title": "Cohort export\nMade 2024-01-31, by the registry\n\n" + CSV,
    "padded title": "Cohort, 2024;;;\n;;;\n" + GERMAN,
    "a note as wide as the table": "id,t,y,sex are from the registry\n" + CSV,
    "a note that names the columns": "The columns are id t y sex\nsee: id, t, y, sex\n" + CSV,
    "a note of as many words": "Registry,export,by,site\n" + CSV,
    "a long title": "A line of the title, with words\n" * 49 + CSV,
    "a long title and semicolons": "A line, of the title, with commas\n" * 49 + GERMAN,
    "aligned": CLEAN.to_string(index=False, float_format="{:.17g}".format),
    "Excel's hint": "sep=;\n" + GERMAN,
    "trailing delimiters": CSV.replace("\n", ",\n"),
    "trailing delimiters below the header": CSV.replace("m\n", "m,\n").replace("f\n", "f,\n"),
    "thousands": CSV.replace("1200.0", '"1,200"').replace("56000.5", '"56,000.5"'),
    "German thousands": GERMAN.replace("1200,0", "1.200").replace("56000,5", "56.000,5"),
    "French thousands": GERMAN.replace("56000,5", "56\N{NARROW NO-BREAK SPACE}000,5"),
    "typeset minus": CSV.replace("-2", "\N{MINUS SIGN}2"),
    "ids with a decimal point": CLEAN.astype({"id": float}).to_csv(index=False),
} | {
    f"missing as {spelling}": CLEAN.to_csv(index=False, na_rep=spelling)
    for spelling in (
        "NA",
        "n/a",
        "#N/A",
        "NaN",
        "NULL",
        "#DIV/0!",
        ".",
        "-",
        "?",
        "None",
        " ",
        "\\N",
    )
}


@pytest.mark.parametrize("form", SAME_TABLE)
@pytest.mark.parametrize(
    "options", [{}, {"labels": ()}, {"columns": list(CLEAN)}], ids=["default", "blind", "columns"]
)
def test_usual_forms_give_the_clean_table(read, form, options):
    assert_clean(read(SAME_TABLE[form], **options))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no table"),
        ("id,y,y\n1,2,3\n", "Columns 2 and 3 are both named 'y'"),
        (CSV + "5,1,2\n", "Line 6 has 3 fields, and the header has 4"),
        (CSV + "5,1,2\n6,1,2,m,f\n", "Line 6 has 3 fields"),
        (CSV + '5,1,"2,m"\n', "Line 6 has 3 fields"),
        (CSV + "5,1,5,2,\n", "Line 6 has 5 fields"),
        ("Title\n" + CSV + "Source: the registry\n", "Line 7 has 1 field"),
        ("id,y\n1,2,5\n2,3,5\n", "Line 2 has 3 fields"),
        (CSV + "Total,1,2,\n", "holds 'Total'"),
        (CSV + '5,1,2,"m\n6,1,2,f\n', "quote that is not closed"),
        ('id,y\n1,"1,234"\n2,980\n', "1,234.*decimal="),
        ("id;y\n1;1.234\n2;980\n", "1.234.*decimal="),
        ("id\ty\n1\t1,234\n2\t980\n", "1,234.*decimal="),
        ("id\ty\n1\t2\t\n2\t3\t\n", "row number at the start"),
        ("id,y\n1.23457E+11,1\n", "1.23457E.11, which has been rounded"),
        (b"%PDF-1.4\n1 0 obj\n", "application/pdf"),
        (b"SQLite format 3\0" + bytes(100), "sqlite"),
        (CLEAN.to_parquet(), "parquet"),
        (pickle.dumps(CLEAN), "binary file"),
    ],
)
def test_doubtful_files_are_refused_with_the_cause(read, content, message):
    with pytest.raises(js.DataError, match=f"table.csv.*{message}"):
        read(content)


def test_options_settle_what_is_in_doubt(read):
    assert read("id;y\n1;1.234\n", decimal=",").y.tolist() == [1234]
    assert read("id;y\n1;1.234\n", decimal=".").y.tolist() == [1.234]
    assert read('id,y\n1,"1,234"\n', decimal=",").y.tolist() == [1.234]
    assert read('id,y\n1,"1,234"\n', decimal=".").y.tolist() == [1234]
    assert read("id,sex\n1,жен\n".encode("cp1251"), encoding="cp1251").sex[0] == "жен"
    assert_clean(read(CSV.encode("utf-16"), encoding="utf-16"))
    assert_clean(read(CLEAN.fillna(-99).to_csv(index=False), missing=["-99"]))
    assert_clean(read(CLEAN.to_csv(index=False, na_rep="not done"), missing="not done"))
    assert read("id,y\n999,999.0\n", missing=[999]).isna().to_numpy().tolist() == [[False, True]]
    dated = read("id,born\n1,01/02/1950\n2,\n", date_format="%d/%m/%Y")
    assert dated.born[0] == pd.Timestamp("1950-02-01")
    assert dated.born.isna()[1]
    with pytest.raises(js.DataError, match="unknown encoding"):
        read(CSV, encoding="klingon")


@pytest.mark.parametrize(
    "ids", [["007", "7", "07"], ["1e3", "1000", "1.5"], ["9" * 25, "9" * 24 + "8", "1"]]
)
def test_ids_that_numbers_would_merge_stay_text(read, ids):
    assert read("id,y\n" + "".join(f"{each},1\n" for each in ids)).id.tolist() == ids


def test_ids_past_the_precision_of_floats_keep_their_digits(read):
    ids = [2**53, 2**53 + 1, 10**17 + 1]
    assert read("id,y\n\n" + "".join(f"{each},1\n,\n" for each in ids)).id.tolist() == ids


def test_a_level_that_looks_missing_is_never_settled_silently(read):
    content = "id,region,drug\n1,NA,None\n2,EU,statin\n3,,\n"
    with pytest.warns(UserWarning, match="text column") as caught:
        table = read(content)
    assert 'not_missing="NA"' in str(caught[0].message)
    assert ' missing="None"' in str(caught[1].message)
    assert table.region.isna().tolist() == [True, False, True]
    assert table.drug[0] == "None"
    table = read(content, not_missing=["NA"], missing=["None"])
    assert table.region[0] == "NA"
    assert table.drug.isna().tolist() == [True, False, True]


def test_a_stray_word_far_down_a_column_stays_as_written(read):
    table = read("id,y\n" + "1,2.5\n" * 300_000 + "2,<0.1\n")
    assert table.y.iloc[[0, -1]].tolist() == ["2.5", "<0.1"]


def test_booleans_and_iso_dates_are_typed(read):
    table = read("id,dead,born\n1,TRUE,1950-01-02\n2,false,1961-11-23 12:00\n3,NA,NA\n")
    np.testing.assert_array_equal(table.dead, [1, 0, np.nan])
    assert table.born[1] == pd.Timestamp("1961-11-23 12:00")
    assert table.born.isna()[2]


def test_columns_that_are_not_wanted_cannot_spoil_a_file(read):
    table = read('id,n,n,cost,y\n1,NA,a,"1,234",2\n', columns=["id", "y", "absent"])
    assert table.to_dict("list") == {"id": [1], "y": [2]}


@pytest.mark.parametrize("delimiter", ",\t|;")
def test_a_column_that_is_not_wanted_never_changes_a_number(read, delimiter):
    content = 'id@y@codes\n1@1.204@"1,2"\n2@980@"3"\n'.replace("@", delimiter)
    if delimiter == ";":
        with pytest.raises(js.DataError, match=r"1\.204.*decimal="):
            read(content, columns=["id", "y"])
        return
    assert read(content, columns=["id", "y"]).y.tolist() == [1.204, 980]
    with pytest.warns(UserWarning, match=r"read as 1\.204"):
        assert read(content).y.tolist() == [1.204, 980]
    with pytest.raises(js.DataError, match=r"1\.204.*decimal="):
        read(content, columns=["id", "y", "codes"])


def test_other_columns_of_numbers_show_the_decimal_mark(read):
    assert read('id,y,x\n1,"1,204",2.5\n').y[0] == 1204
    assert read("id;y;x\n1;1,204;2,5\n", columns=["y"]).y[0] == 1.204
    assert read("id;y;x\n1;1.204;2.5\n", columns=["y"]).y[0] == 1.204
    with pytest.warns(UserWarning, match="read as 1204"):
        assert read("id;y;x\n1;1.204;2,5\n").y[0] == 1204
    with pytest.raises(js.DataError, match="decimal="):  # Among words, 1,2 is no number.
        read("id;y;x\n1;1.204;1,2\n2;980;1,2,3\n")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("plain_rows", [0, 60_000])
def test_usual_encodings_need_no_option(read, encoding, plain_rows):
    content = "id,sex\n" + "1,m\n" * plain_rows + "2,féminin\n"
    assert read(content.encode(encoding)).sex.iloc[-1] == "féminin"


@pytest.mark.parametrize("date", ["02jan1950", "02JAN1950", "2 Jan 1950", "02-Jan-1950"])
def test_a_date_that_names_its_month_needs_no_format(read, date):
    assert read(f"id,born\n1,{date}\n").born[0] == pd.Timestamp("1950-01-02")


def test_a_header_alone_is_an_empty_table(read):
    table = read("id,t,y\n")
    assert (list(table), len(table)) == (["id", "t", "y"], 0)


def test_compressed_text(read):
    assert_clean(read(gzip.compress(GERMAN.encode()), "table.csv.gz"))


def test_an_archive_of_one_table(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "table.csv.zip", "w") as archive:
        archive.writestr("export/table.csv", GERMAN)
        archive.writestr("__MACOSX/export/._table.csv", b"\0")
    assert_clean(read_table(path))
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("other.csv", CSV)
    with pytest.raises(js.DataError, match=r"one file, but holds export/table\.csv, other\.csv"):
        read_table(path)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=[CSV], daemon=True).start()
    assert_clean(read_table(pipe))


WORDS = st.text('ab ,;"\n', max_size=6).map("x{}x".format)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    rows=st.lists(st.tuples(st.floats(allow_nan=False, allow_infinity=False), WORDS), min_size=1),
    delimiter=st.sampled_from(",;\t|"),
    blanks=st.sets(st.integers(0, 8)),
)
def test_whatever_a_csv_writer_writes_is_read_back_exactly(
    tmp_path_factory, rows, delimiter, blanks
):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("w", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter)
        writer.writerow(["note", "id", "y"])
        for place, (number, word) in enumerate(rows):
            writer.writerows([[], ["", "", ""]] * (place in blanks))
            writer.writerow([word, place, number])
    table = read_table(path, decimal=".")
    assert list(zip(table.y, table.note, strict=True)) == rows


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("table.parquet", CLEAN.to_parquet),
        ("indexed.parquet", CLEAN.set_index("id").to_parquet),
        ("polars.pq", pl.from_pandas(CLEAN).cast({"sex": pl.Categorical}).write_parquet),
        ("table.dta", lambda path: CLEAN.to_stata(path, write_index=False)),
        ("TABLE.DTA", lambda path: pyreadstat.write_dta(CLEAN, str(path))),
        ("five.xpt", lambda path: pyreadstat.write_xport(CLEAN, str(path), file_format_version=5)),
        ("eight.xpt", lambda path: pyreadstat.write_xport(CLEAN, str(path))),
        ("table.zsav", lambda path: pyreadstat.write_sav(CLEAN, str(path), compress=True)),
        ("table.sav", lambda path: pyreadstat.write_sav(CLEAN, str(path))),
    ],
)
def test_binary_formats(tmp_path, name, write):
    write(tmp_path / name)
    assert_clean(read_table(tmp_path / name)[list(CLEAN)])
    assert sorted(read_table(tmp_path / name, columns=["y", "id", "absent"])) == ["id", "y"]
    assert read_table(tmp_path / name, missing=[980]).y.isna().sum() == 2


@pytest.mark.parametrize(
    "ending", ["parquet", "xlsx", "dta", "xpt", "sas7bdat", "sav", "rds", "csv.gz", "zip"]
)
def test_damaged_files(read, ending):
    with pytest.raises(js.DataError, match=f"Cannot read .*table.{ending}"):
        read(CSV, f"table.{ending}")


@pytest.mark.parametrize("kind", ["float32", "float64"])
def test_a_code_for_missing_in_single_precision(tmp_path, kind):
    table = pd.DataFrame({"y": np.float32([99.9, 1.5]).astype(kind), "site": ["unknown", "a"]})
    table.to_parquet(tmp_path / "a.parquet")
    table.to_stata(tmp_path / "a.dta", write_index=False)
    for path in tmp_path.iterdir():
        found = read_table(path, missing=["99.9", "unknown"])
        assert found.isna().to_numpy().tolist() == [[True, True], [False, False]]


@pytest.mark.parametrize(
    ("ending", "display", "number"),
    [
        *(("dta", f, 366) for f in ("%td", "%tdDD/NN/CCYY", "%tdMon_dd,_CCYY", "%-td", "%dD_m_Y")),
        ("dta", "%tcDD/NN/CCYY_HH:MM", 366 * 86400_000),
        *(("xpt", f, 366) for f in ("DATE9.", "DATE11.", "DDMMYYS10.", "MONYY7.", "E8601DA10.")),
        *(("xpt", f, 366 * 86400) for f in ("DTDATE9.", "DATETIME22.3", "E8601DN10.")),
        *(("sav", f, (366 + 137775) * 86400) for f in ("ADATE10", "MOYR8", "DATETIME23.2")),
    ],
)
def test_dates_in_any_display_format(tmp_path, ending, display, number):
    write = getattr(pyreadstat, "write_xport" if ending == "xpt" else f"write_{ending}")
    path = tmp_path / f"a.{ending}"
    write(pd.DataFrame({"born": [float(number), np.nan]}), path, variable_format={"born": display})
    assert pd.to_datetime(read_table(path).born).tolist() == [pd.Timestamp("1961-01-01"), pd.NaT]


def test_the_files_of_a_parquet_folder_may_differ_in_type_but_not_in_kind(tmp_path):
    pd.DataFrame({"y": [1], "z": [None]}).to_parquet(tmp_path / "0.parquet")
    pd.DataFrame({"y": [2.5], "z": ["a"], "w": [1]}).to_parquet(tmp_path / "1.parquet")
    table = read_table(tmp_path)
    assert (table.y.tolist(), table.z[1], table.w[1]) == ([1, 2.5], "a", 1)
    pd.DataFrame({"y": ["1.204"]}).to_parquet(tmp_path / "2.parquet")
    with pytest.raises(js.DataError, match=r"store 'y' as double and as int64 and as .*string"):
        read_table(tmp_path)
    assert len(read_table(tmp_path, columns=["z"])) == 3


def test_stata_labels_make_a_factor_only_if_every_value_has_one(tmp_path):
    table = pd.DataFrame({"id": [1, 2, 3], "stage": [2, 1, 3], "age": [60, 999, 70]})
    table["born"] = pd.to_datetime(["1950-01-02", None, "1970-03-04"])
    labels = {"stage": {1: "mild", 2: "fair", 3: "bad", 4: "unused"}, "age": {999: "refused"}}
    path = tmp_path / "labelled.dta"
    table.to_stata(path, write_index=False, value_labels=labels, convert_dates={"born": "td"})
    with pytest.warns(UserWarning, match=r'999 \(refused\).*missing="999"'):
        found = read_table(path)
    np.testing.assert_array_equal(found.age, [60, np.nan, 70])
    assert read_table(path, not_missing=["999"]).age.tolist() == [60, 999, 70]
    assert found.stage.tolist() == ["fair", "mild", "bad"]
    assert found.stage.cat.categories.tolist() == ["mild", "fair", "bad"]
    assert pd.to_datetime(found.born).tolist() == table.born.tolist()
    np.testing.assert_array_equal(read_table(path, missing=["999"]).age, [60, np.nan, 70])


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_sheet_with_a_title_gaps_and_numbers_typed_as_text(tmp_path):
    rows = [["Export", 2024], [], [None, "id", "t ", "y"], [None, 1, 1.234, "2,5"], []]
    rows += [[None, "2", "0,5", "#DIV/0!"], [None, 3, "n/a", 4]]
    table = read_table(workbook(tmp_path / "a.xlsx", notes=[["Read me"]], data=rows))
    expected = pd.DataFrame({"id": [1, 2, 3], "t": [1.234, 0.5, np.nan], "y": [2.5, np.nan, 4]})
    pd.testing.assert_frame_equal(table, expected)


def test_a_sheet_must_be_named_when_several_could_be_meant(tmp_path):
    path = workbook(tmp_path / "a.xlsx", first=[["id"], [1]], second=[["id"], ["007"]])
    with pytest.raises(js.DataError, match=r"sheets first, second.*sheet="):
        read_table(path)
    with pytest.raises(js.DataError, match="no sheet 'third'"):
        read_table(path, sheet="third")
    assert read_table(path, sheet="second").id.tolist() == ["007"]
