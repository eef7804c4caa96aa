"""The results table, and tables as documents."""

import html
import re
from functools import cache

import markdown
import numpy as np
import openpyxl
import pandas as pd
import pytest
from support import pbc

import jointsurv as js

LABELS = [
    "=1+1",
    "#N/A",
    "<b>a</b> &amp; b",
    "a|b *c* _d_ `e` [f](g)",
    r"50% $x^2$ \input{y} ~",
    "µ",
]
TABLE = pd.DataFrame({"=name": LABELS, "estimate": -1.23456, "p_value": 1e-9})


@cache
def fit_of(terms):
    marker = "log(bili) ~ year + (1 | id)"
    return js.JointModel(
        marker, f"Surv(exit, death) ~ {terms}", time="year", baseline="weibull"
    ).fit(*pbc())


def cells(page):
    found = re.findall(r"<td[^>]*>(.*?)</td>", page)
    assert not any("<" in cell for cell in found)
    return np.reshape([*map(html.unescape, found)], (-1, 3))


def test_fits_stand_side_by_side():
    large = fit_of("age + value(bili)")
    table = js.results_table(
        {"Small": fit_of("value(bili)"), "Large": large}, per={"age": 10}, level=0.9
    )
    assert list(table) == ["Small (90% CI)", "Small p", "Large (90% CI)", "Large p"]
    ratio, lower, upper = np.exp(
        10 * large.table(0.9).loc[("1", "age"), ["estimate", "lower", "upper"]]
    )
    row = table.loc["Hazard ratios, cause 1", "age, per 10"]
    assert row.tolist() == ["", "", f"{ratio:.2f} ({lower:.2f} to {upper:.2f})", "<0.0001"]
    assert table.loc["Data", "Events, cause 1"].tolist() == ["140", "", "140", ""]
    assert list(js.results_table(large)) == ["Estimate (95% CI)", "p"]
    with pytest.raises(js.ModelError, match="no term height"):
        js.results_table([large], per={"height": 10})


def test_text_stays_text_in_markdown_and_html():
    rendered = markdown.markdown(js.format_table(TABLE), extensions=["tables"])
    for page in (rendered, js.format_table(TABLE, "html")):
        assert cells(page).tolist() == [[label, "-1.23", "<0.0001"] for label in LABELS]


def test_text_stays_text_in_latex():
    lines = js.format_table(TABLE, "latex").splitlines()
    assert lines[0] == r"\begin{tabular}{lrr}"
    assert lines[8] == (
        r"50\% \$x\textasciicircum{}2\$ \textbackslash{}input\{y\} \textasciitilde{} & $-$1.23 & "
        r"\textless{}0.0001 \\"
    )
    assert "{[}f{]}" in lines[7]


def test_text_stays_text_in_a_workbook(tmp_path):
    js.write_table(TABLE, tmp_path / "table.xlsx")
    labels, estimates, _ = openpyxl.load_workbook(tmp_path / "table.xlsx").active.columns
    assert [(cell.value, cell.data_type) for cell in labels] == [
        (v, "s") for v in ["=name", *LABELS]
    ]
    assert estimates[1].value == -1.23456


def test_the_ending_picks_the_kind(tmp_path):
    table = js.results_table(fit_of("age + value(bili)"))
    for ending, kind in [("md", "markdown"), ("tex", "latex"), ("html", "html")]:
        js.write_table(table, tmp_path / f"a.{ending}")
        assert (tmp_path / f"a.{ending}").read_text() == js.format_table(table, kind)
    js.write_table(table.replace("<0.0001", "-0.5 (-1 to 2)"), tmp_path / "a.csv")
    assert "'" not in (tmp_path / "a.csv").read_text()
    assert pd.read_csv(tmp_path / "a.csv").Term.tolist() == [term for _, term in table.index]
    with pytest.raises(js.ModelError, match=r"\.docx"):
        js.write_table(table, tmp_path / "a.docx")
