"""Scans of PLINK's and BGEN's files, against the same numbers in a table."""

import os
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pandas as pd
import pgenlib
import pytest
from bgen import BgenWriter
from distributed import Client
from genotype_files import WRITERS, described, write_bgen
from support import case, fitted, simulated

import jointsurv as js
from jointsurv.cli import main
from jointsurv.scans import candidates, scan

COUNT = 30


@pytest.fixture(scope="module")
def fit():
    return fitted("cohort")


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(candidates, "BLOCK_BYTES", 12_000)


@pytest.fixture(scope="module")
def calls():
    """Shuffled, with 40 subjects left out, 7 strangers, and some calls missing."""
    rng = np.random.default_rng(0)
    ids = rng.permutation([*simulated("cohort", 1000)[1].id[40:], *range(5000, 5007)])
    values = rng.binomial(2, np.geomspace(0.004, 0.9, COUNT), (len(ids), COUNT)).astype(np.int8)
    values[rng.random(values.shape) < 0.02] = -1
    values[:, 4] = 0
    values[:, 5] = -1
    return pd.DataFrame(values, ids, described(COUNT).ID)


def written(folder, ending, table):
    WRITERS[ending](path := folder / f"chr1.v2{ending}", table.to_numpy(), table.index)
    return path


def as_table(values):
    return values.where(values >= 0).reindex(simulated("cohort", 1000)[1].id).astype(float)


def assert_same_tests(found, expected, **tolerance):
    pd.testing.assert_frame_equal(
        found[expected.columns].reset_index(drop=True), expected.reset_index(drop=True), **tolerance
    )


@pytest.mark.parametrize("ending", WRITERS)
def test_a_file_gives_what_its_table_does(fit, calls, tmp_path, ending):
    found = fit.score_test(written(tmp_path, ending, calls), cause=1)
    table = as_table(calls)
    assert_same_tests(found, fit.score_test(table, cause=1), rtol=1e-4)
    assert found.index.tolist() == table.columns.tolist()
    assert found.attrs == {"unmatched_subjects": 40, "unmatched_rows": 7}
    assert found.method.iloc[4:6].tolist() == ["untested: constant", "untested: all missing"]
    np.testing.assert_allclose(found.effect_allele_frequency, table.mean() / 2)
    np.testing.assert_array_equal(found.effect_allele_count, table.sum(min_count=1))
    np.testing.assert_array_equal(found.n, table.count())
    assert set(found.effect_allele + found.other_allele) == {"GA"}
    if ending != ".raw":
        assert found.chromosome.tolist() == described(COUNT)["#CHROM"].tolist()
        assert found.base_pair_location.tolist() == described(COUNT).POS.tolist()


def test_subjects_with_no_genotype_count_as_missing_in_any_model(calls, tmp_path):
    """Without an intercept they add to the score. With clusters, they are in them."""
    visits, subjects = simulated("cohort", 1000)
    model = case("cohort").model.replace(markers="y ~ 0 + t + (1 | id)")
    fit = model.fit(visits, subjects.assign(home=subjects.id // 3), cluster="home")
    expected = fit.score_test(as_table(calls), marker="y", refit=1)
    for ending in (".bed", ".raw"):
        found = fit.score_test(written(tmp_path, ending, calls), marker="y", refit=1)
        assert_same_tests(found, expected, rtol=1e-3)


@pytest.mark.parametrize("ending", [".pgen", ".bgen"])
def test_dosages_are_not_rounded(fit, calls, tmp_path, ending):
    dosages = calls.astype(np.float32)
    dosages.iloc[:, 7::2] = dosages.iloc[:, 7::2].replace({0: 0.2, 1: 1.4})
    found = fit.score_test(written(tmp_path, ending, dosages), cause=1)
    assert_same_tests(found, fit.score_test(as_table(dosages), cause=1), rtol=0.002, atol=1e-4)


def test_each_alternative_allele_is_tested_and_named(fit, calls, tmp_path):
    path = written(tmp_path, ".pgen", calls.iloc[:, :2])
    alleles = np.random.default_rng(0).integers(3, size=(len(calls), 2), dtype=np.int32)
    with pgenlib.PgenWriter(os.fsencode(path), len(calls), 2, allele_ct_limit=3) as file:
        file.append_alleles(np.sort(alleles).ravel(), allele_ct=3)
        file.append_alleles(np.sort(alleles % 2).ravel(), allele_ct=2)
    lines = [
        "##fileformat=VCFv4.2",
        "#CHROM\tPOS\tID\tREF\tALT",
        "7\t5\t.\tA\tC,GT",
        "7\t9\tv\tT\tC",
    ]
    path.with_suffix(".pvar").write_text("\n".join(lines) + "\n")
    samples = "".join(f"0 {name} 1\n" for name in calls.index)
    path.with_suffix(".psam").write_text(f"##made by hand\n#FID IID SEX\n{samples}")
    found = fit.score_test(path, cause=1)
    assert found.index.tolist() == ["7:5:A:C", "7:5:A:GT", "v"]
    counts = [(alleles == 1).sum(axis=1), (alleles == 2).sum(axis=1), (alleles % 2).sum(axis=1)]
    table = as_table(pd.DataFrame(np.transpose(counts), calls.index))
    assert_same_tests(found, fit.score_test(table, cause=1), rtol=1e-4)


def test_a_bgen_variant_with_three_alleles_is_listed_as_untested(fit, calls, tmp_path):
    with BgenWriter(path := tmp_path / "g.bgen", len(calls), list(map(str, calls.index))) as file:
        file.add_variant("a", "same", "1", 1, list("ACG"), np.eye(6)[calls.index % 6])
        file.add_variant("b", "same", "1", 2, list("AC"), np.eye(3)[calls.index % 3])
    found = fit.score_test(path, cause=1)
    assert found.p_value.notna().tolist() == [False, True]
    assert found.method.iloc[0] == "untested: multiallelic"


def test_a_bgen_file_takes_ids_from_its_sample_file_and_needs_no_index(fit, calls, tmp_path):
    expected = fit.score_test(written(tmp_path, ".bgen", calls), cause=1)
    write_bgen(path := tmp_path / "g.bgen", calls.to_numpy(), calls.index, with_ids=False)
    (tmp_path / "g.bgen.bgi").unlink()
    with pytest.raises(FileNotFoundError, match=r"needs 'g\.sample'"):
        fit.score_test(path, cause=1)
    samples = "".join(f"family {name} 0\n" for name in calls.index)
    path.with_suffix(".sample").write_text(f"ID_1 ID_2 missing\n0 0 0\n{samples}")
    pd.testing.assert_frame_equal(fit.score_test(path, cause=1), expected)


@pytest.mark.parametrize("ending", WRITERS)
def test_spoilt_files_are_refused(fit, calls, tmp_path, ending):
    with pytest.raises(js.DataError, match=r"no row for 1,000 subjects.*matched on IID"):
        fit.score_test(written(tmp_path, ending, calls.rename(index="s{}".format)), cause=1)
    with pytest.raises(js.DataError, match="more than one row for 1 subject"):
        fit.score_test(written(tmp_path, ending, calls.rename(index={100: 101})), cause=1)
    path = written(tmp_path, ending, calls)
    whole = path.read_bytes()
    for spoilt in (whole[:-25], b"Not genotypes at all, but text.\n" * 9, b""):
        path.write_bytes(spoilt)
        with pytest.raises(js.DataError, match=path.name):
            fit.score_test(path, cause=1)


@pytest.mark.parametrize("companion", [".bim", ".fam", ".pvar", ".psam"])
def test_companions_must_be_there_and_fit(fit, calls, tmp_path, companion):
    path = written(tmp_path, ".bed" if companion in (".bim", ".fam") else ".pgen", calls)
    beside = path.with_suffix(companion)
    with pytest.raises(js.DataError, match="Genotypes must be in a"):
        fit.score_test(beside, cause=1)
    beside.write_text("".join(beside.read_text().splitlines(keepends=True)[:-4]))
    with pytest.raises(js.DataError, match="Cannot read"):
        fit.score_test(path, cause=1)
    beside.unlink()
    with pytest.raises(FileNotFoundError, match=beside.name):
        fit.score_test(path, cause=1)


def test_a_scan_resumes_where_it_stopped(fit, calls, tmp_path, monkeypatch):
    path = written(tmp_path, ".bed", calls)
    expected = fit.score_test(path, cause=1)
    options = {"cause": 1, "checkpoint": tmp_path / "scan.db"}
    fit.score_test(path, **options)
    with closing(sqlite3.connect(options["checkpoint"])) as file, file:
        [(name,)] = file.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        file.execute(f"DELETE FROM {name} WHERE task = '12'")
    tested = []
    test_block = scan._test_block
    monkeypatch.setattr(scan, "_test_block", lambda s, t: tested.append(t) or test_block(s, t))
    pd.testing.assert_frame_equal(fit.score_test(path, **options), expected)
    assert tested == [range(12, 24)]
    with pytest.raises(js.ModelError, match="not a checkpoint"):
        fit.score_test(path, **options | {"cause": 2})
    with pytest.raises(js.ModelError, match="not a checkpoint"):
        fit.score_test(written(tmp_path, ".bed", 2 - calls.abs()), **options)
    with pytest.raises(js.ModelError, match="checkpoint= needs"):
        fit.score_test(as_table(calls), **options)


def test_any_executor_gives_the_same_table(fit, calls, tmp_path, capsys, monkeypatch):
    cluster = Client(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None)
    with cluster, ThreadPoolExecutor(3) as pool:
        for ending in WRITERS:
            expected = fit.score_test(path := written(tmp_path, ending, calls), cause=1)
            for executor in (cluster, pool):
                found = fit.score_test(path, cause=1, executor=executor, progress=True)
                pd.testing.assert_frame_equal(found, expected)
        monkeypatch.chdir(tmp_path)
        fit.save("fit.json")
        for name, table in zip(("visits", "subjects"), simulated("cohort", 1000), strict=True):
            table.to_csv(f"{name}.csv", index=False)
        command = "scan fit.json --visits visits.csv --subjects subjects.csv --cause 1 -o out.csv"
        flags = ["--candidates", path.name, "--scheduler", cluster.scheduler.address]
        assert main([*command.split(), *flags]) == 0
    np.testing.assert_allclose(pd.read_csv("out.csv").p_value, expected.p_value, rtol=1e-5)
    assert "Scanning 30 candidates" in capsys.readouterr().err
