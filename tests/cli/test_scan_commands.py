"""jointsurv scan and jointsurv fit-many."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from genotype_files import write_bed
from support import fitted, simulated

from jointsurv.cli import main

DATA = ["--visits", "visits.csv", "--subjects", "subjects.csv"]


@pytest.fixture
def candidates(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    visits, subjects = simulated("cohort", 1000)
    visits.assign(flat=1).to_csv("visits.csv", index=False)
    subjects.to_csv("subjects.csv", index=False)
    fitted("cohort").save("fit.json")
    values = np.random.default_rng(0).integers(3, size=len(subjects))
    return pd.DataFrame({"id": subjects.id, "=1+1": values, "same": 1})[::-1]


@pytest.mark.parametrize("name", ["g.csv", "g.parquet"])
def test_scan(candidates, name, capsys):
    candidates.to_csv("g.csv", index=False)
    candidates.to_parquet("g.parquet")
    assert main(["scan", "fit.json", *DATA, "--candidates", name, "--cause", "2"]) == 0
    printed = capsys.readouterr()
    table = pd.read_csv(io.StringIO(printed.out))
    expected = fitted("cohort").score_test(candidates, cause=2)
    np.testing.assert_allclose(table.p_value, expected.p_value, rtol=1e-6)
    assert table.candidate.tolist() == ["'=1+1", "same"]
    assert "1 of 2 could not be tested" in printed.err


@pytest.mark.parametrize("name", ["g.csv", "g.parquet"])
def test_scan_needs_ids(candidates, name, capsys):
    nameless = candidates.drop(columns="id").reset_index(drop=True)
    nameless.to_csv("g.csv", index=False)
    nameless.to_parquet("g.parquet")
    assert main(["scan", "fit.json", *DATA, "--candidates", name, "--cause", "1"]) == 2
    assert "column 'id'" in capsys.readouterr().err


def test_scan_of_genotypes_to_tables_and_figures(candidates, capsys):
    calls = np.random.default_rng(0).integers(3, size=(990, 12), dtype=np.int8)
    write_bed("g.bed", calls, candidates.id[:990])
    files = ["-o", "all.csv", "--summary-statistics", "ssf.tsv.gz", "--checkpoint", "scan.db"]
    figures = ["--manhattan", "m.svg", "--qq", "q.pdf"]
    scan = ["scan", "fit.json", *DATA, "--cause", "1", *files]
    assert main([*scan, "--candidates", "g.bed", *figures]) == 0
    expected = fitted("cohort").score_test("g.bed", cause=1)
    for table in (pd.read_csv("all.csv"), pd.read_csv("ssf.tsv.gz", sep="\t")):
        np.testing.assert_allclose(table.p_value, expected.p_value, rtol=1e-6)
    assert "Chromosome" in Path("m.svg").read_text()
    assert Path("q.pdf").read_bytes().startswith(b"%PDF")
    assert "10 of 1,000 subjects have no genotypes" in capsys.readouterr().err
    candidates.to_csv("g.csv", index=False)
    assert main([*scan, "--candidates", "g.csv"]) == 2
    assert "--summary-statistics needs a .bed" in capsys.readouterr().err


@pytest.mark.usefixtures("candidates")
def test_fit_many(capsys):
    model = ["--marker", "m ~ t + (1 | id)", "--event", "Surv(entry, exit, status) ~ value(m)"]
    rest = ["--time", "t", "--baseline", "weibull", "--each", "y", "flat", "-o", "out.csv"]
    assert main(["fit-many", *DATA, *model, *rest]) == 3
    table = pd.read_csv("out.csv")
    assert table.groupby("marker").converged.all().to_dict() == {"flat": False, "y": True}
    assert "1 of the fits failed" in capsys.readouterr().err
