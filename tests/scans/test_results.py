"""What is made from a scan's table: summary statistics, the inflation factor and figures."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

import jointsurv as js


@pytest.fixture
def table():
    """Statistics 1.2 times too large, with one hit whose p-value underflows and one untested."""
    statistic = 1.2 * stats.chi2.ppf((np.arange(3000) + 0.5) / 3000, 1)
    statistic[[0, -1]] = np.nan, 2000
    columns = {
        "chromosome": np.resize(["chrX", "chr10", "chr2"], 3000),
        "base_pair_location": np.arange(3000) + 1,
        "effect_allele": "G",
        "other_allele": "A",
        "effect_allele_frequency": 0.2,
        "n": 500,
        "statistic": statistic,
        "p_value": stats.chi2.sf(statistic, 1),
        "effect": -0.1 * np.sqrt(statistic),
        "std_error": 0.1,
        "method": "chi-squared",
    }
    return pd.DataFrame(columns, [f"$v{k % 2000}$" for k in range(3000)])


def test_the_inflation_factor(table):
    assert js.inflation_factor(table) == pytest.approx(1.2, abs=0.002)
    [caption] = js.plots.qq(table, ax=Figure().subplots()).texts
    assert caption.get_text().endswith("= 1.201\n2,999 tests")


def test_summary_statistics_give_their_own_p_values(table):
    table.iloc[5, table.columns.get_indexer(["p_value", "method"])] = 0.3, "saddlepoint"
    found = js.summary_statistics(table)
    assert " ".join(found.columns[:8]) == (
        "chromosome base_pair_location effect_allele other_allele beta standard_error "
        "effect_allele_frequency p_value"
    )
    assert found.chromosome[:3].tolist() == ["10", "2", "23"]
    z = (found.beta / found.standard_error).to_numpy(float)
    np.testing.assert_allclose(2 * stats.norm.cdf(z), table.p_value[1:], atol=1e-12)


def test_a_manhattan_plot_is_in_the_genome_s_order(table):
    ax = js.plots.manhattan(table, ax=Figure().subplots())
    assert [label.get_text() for label in ax.get_xticklabels()] == ["2", "10", "X"]
    [peak] = ax.texts
    assert peak.get_text() == r"\$v999\$"
    assert peak.xy[0] < ax.get_xticks()[1]
    assert peak.xy[1] == pytest.approx(-(stats.norm.logsf(2000**0.5) + np.log(2)) / np.log(10))


def test_tables_without_places_or_tests(table):
    plain = table.drop(columns="chromosome")
    assert js.plots.manhattan(plain, ax=Figure().subplots()).get_xlabel() == "Candidate"
    with pytest.raises(js.DataError, match="chromosome"):
        js.summary_statistics(plain)
    with pytest.raises(js.DataError, match="No candidate"):
        js.inflation_factor(table[:1])
    with pytest.raises(js.DataError, match="table from score_test"):
        js.inflation_factor(table.p_value)
    with pytest.raises(js.ModelError, match="threshold"):
        js.plots.manhattan(table, threshold=7.3, ax=Figure().subplots())
