"""A fit to Dask dataframes is the local fit."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import Client, LocalCluster
from histories import RECURRENT, UNSEEN, cohort_of, fit_of
from support import assert_same_fit, case, simulated

import jointsurv as js
from jointsurv.cli.cluster import read_parquet
from jointsurv.data import partitions
from jointsurv.data.census import take_census
from jointsurv.data.options import DataOptions
from jointsurv.data.remote import Held, RemoteShards
from jointsurv.data.sample import ShardedSample
from jointsurv.io.readers import read_table

MODEL = case("cohort").model


def local_cluster(processes):
    return LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        processes=processes,
        host="127.0.0.1",
        protocol="tcp",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )


@pytest.fixture(scope="module")
def cluster():
    with local_cluster(processes=False) as running:
        yield running


@pytest.fixture
def client(cluster):
    with Client(cluster) as connected:
        yield connected


@pytest.fixture(autouse=True)
def small_shards(monkeypatch):
    monkeypatch.setattr(partitions, "SHARD_SIZE", 350)


@pytest.fixture(scope="module")
def tables():
    return simulated("cohort", 1000)


def scattered(table, count=3):
    """Rows in a random order, and an empty partition."""
    if table is None:
        return None
    table = table.sample(frac=1, random_state=0).reset_index(drop=True)
    return dd.concat([dd.from_pandas(table[:0], 1), dd.from_pandas(table, count)])


def assert_same_on_cluster(model, visits, subjects, **options):
    local = model.fit(visits, subjects, threads=1, **options)
    remote = model.fit(scattered(visits), scattered(subjects, 2), **options)
    assert remote.params.index.equals(local.params.index)
    assert_same_fit(local, remote, within=0.01)
    assert remote.loglik == pytest.approx(local.loglik, abs=0.01)
    for count in ("subjects", "visits", "events", "dropped"):
        assert getattr(remote.counts, count) == getattr(local.counts, count)
    return remote


def test_knots_levels_and_counts_are_those_of_the_whole_cohort(client, tables):
    visits, subjects = tables
    site = np.where(subjects.id % 2, "south", "north").astype(object)
    site[np.flatnonzero(subjects.status == 1)[:1]] = site[:1] = "east"
    subjects = subjects.assign(site=site, w=subjects.w.mask(subjects.id % 50 == 7))
    visits = pd.concat([visits, visits[:4].assign(id=10**6)]).astype({"id": float})
    model = MODEL.replace(
        markers="y ~ bs(t, df=4) + site + (1 | id)",
        event="Surv(entry, exit, status) ~ scale(w) + value(y)",
        baseline="spline",
    )
    fit = assert_same_on_cluster(
        model, visits, subjects, drop=["missing_covariates", "unknown_ids"]
    )
    with pytest.raises(js.ModelError, match="holds no data"):
        fit.random_effects()


def test_latent_classes(client):
    model, data = case("latent-classes").model, simulated("latent-classes", 500)
    model = model.replace(event="Surv(entry, exit, status) ~ latent")
    fit = assert_same_on_cluster(model, *data, n_starts=2)
    np.testing.assert_allclose(fit.class_shares(), fit.class_shares(*data), atol=1e-4)


def test_a_model_of_variability(client):
    assert_same_on_cluster(case("variability").model, *simulated("variability", 400))


def test_one_long_table_with_text_ids_weights_and_clusters(client, tables):
    long = tables[0].merge(tables[1])
    long = long.assign(id="s" + long.id.astype(str), k=1 + long.id % 3, home=long.id // 4)
    assert_same_on_cluster(MODEL, long, None, weights="k", cluster="home")


def test_a_cause_that_most_shards_lack_and_no_markers(client, tables):
    subjects = tables[1].copy()
    subjects["status"] = subjects.status.map({0: "alive", 1: "ill", 2: "dead"})
    subjects.loc[5, "status"] = "moved"
    model = js.JointModel(
        None, "Surv(entry, exit, status) ~ 1", time="t", baseline="exponential", censored="alive"
    )
    assert assert_same_on_cluster(model, None, subjects).causes == ["dead", "ill", "moved"]


def shards_of(visits, subjects, **options):
    return partitions.shards_of_partitions(MODEL, visits, subjects, DataOptions(**options))


def described(cohort):
    return len(cohort), len(cohort.visits.time), cohort.dropped.total()


@pytest.mark.parametrize("kind", ["int32", "Int64", "category", "uint16", "str"])
def test_ids_meet_whatever_their_types(client, tables, kind):
    visits, subjects = tables
    indexed = dd.from_pandas(visits.astype({"id": kind}), 3)
    shards = shards_of(indexed, dd.from_pandas(subjects.set_index("id"), 2))
    assert np.sum(shards.map(described), axis=0).tolist() == [1000, len(visits), 0]


def test_a_shard_with_no_one_left_still_counts(client, tables):
    visits, subjects = tables
    subjects = subjects.assign(w=subjects.w.where(subjects.index == 3))
    shards = shards_of(scattered(visits), subjects, drop="missing_covariates")
    assert [found[::2] for found in shards.map(described)] == [(1, 999)]


def test_the_shards_that_the_client_hears_from_are_bounded(client, tables, monkeypatch):
    monkeypatch.setattr(partitions, "SHARD_SIZE", 10)
    monkeypatch.setattr(partitions, "MOST_SHARDS", 9)
    sizes = shards_of(*map(scattered, tables)).map(len)
    assert (len(sizes), sum(sizes)) == (9, 1000)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda s: s.assign(exit=s.exit.mask(s.id == 17, 0)), r"not after 'entry'.*id 17"),
        (lambda s: s.assign(id=s.id.mask(s.id == 17)), "is missing in 1 row|not in the subj"),
        (lambda s: s[s.id != 17], r"not in the subjects table.*id 17"),
        (lambda s: s.rename(columns={"exit": "exits"}), "Did you mean 'exits'"),
        (lambda s: s.drop(columns="id"), "no column 'id' in subjects"),
        (lambda s: s[:0], "no rows"),
    ],
)
def test_bad_data_are_refused_quietly(client, tables, spoil, message, caplog):
    with pytest.raises(js.DataError, match=message):
        MODEL.fit(scattered(tables[0]), scattered(spoil(tables[1])))
    assert "Compute Failed" not in caplog.text


@pytest.mark.parametrize("connected", [True, False])
@pytest.mark.parametrize("written", ["{:.3f}".format, lambda w: f"{w:.3f}".replace(".", ",")])
def test_a_column_whose_kind_differs_between_partitions(request, tables, connected, written):
    if connected:
        request.getfixturevalue("client")
    visits, subjects = tables
    parts = [subjects[:500], subjects[500:].assign(w=subjects.w.map(written))]
    mixed = dd.from_map(lambda k: parts[k], range(2), enforce_metadata=False)
    with pytest.raises(js.DataError, match=r"subjects differ in 'w', which holds numbers .* text"):
        MODEL.fit(visits, mixed)


def test_only_sums_reach_the_client(client, tables, monkeypatch):
    """With a cluster for each pair, and a knot placed among as many values as there are visits."""
    gather = RemoteShards._gather
    sizes = []

    def measured(shards, futures, call):
        results = gather(shards, futures, call)
        if len(futures) > 1 and call._function.__name__ != "_histogram":  # Its size is fixed.
            sizes.extend(len(pickle.dumps(result)) for result in results)
        return results

    monkeypatch.setattr(RemoteShards, "_gather", measured)
    visits, subjects = tables
    model = MODEL.replace(markers="y ~ cr(t, df=3) - 1 + (1 | id)")
    fit = assert_same_on_cluster(model, visits, subjects.assign(k=subjects.id // 2), cluster="k")
    assert fit.estimate.cluster_df == pytest.approx(499, abs=1)
    assert max(sizes) < 12_000


def test_distinct_values_over_shards(client):
    pieces = [np.array([-0.0, 1, 1, 5]), np.array([0.0, 5, 7]), np.array([7.0, 9])]
    held = [client.submit(Held, piece.copy, pure=False) for piece in pieces]
    sample = ShardedSample(RemoteShards(client, held), lambda x: (x, np.full(len(x), 3.0)))
    levels = np.linspace(0, 1, 7)
    expected = np.quantile([0, 1, 5, 7, 9], levels)
    np.testing.assert_allclose(sample.distinct().quantiles(levels), expected)


@pytest.mark.parametrize("kind", [RECURRENT, UNSEEN], ids=["recurrent", "unseen"])
def test_events_are_partitioned_with_their_subjects(client, kind):
    visits, subjects, events = cohort_of(kind)
    remote = kind.model.fit(scattered(visits), subjects, events=scattered(events, 2))
    local = fit_of(kind)
    assert remote.counts.events == local.counts.events
    assert_same_fit(local, remote, within=0.01)
    with pytest.raises(js.DataError, match="Pass events= with these data too"):
        remote.flags(scattered(visits), subjects)


@pytest.mark.parametrize("on_cluster", [True, False])
def test_every_form_of_events_in_partitions(request, on_cluster):
    """Only one subject has any, so that a shard has none."""
    if on_cluster:
        request.getfixturevalue("client")
    _, subjects, events = cohort_of(RECURRENT)
    one = events[:1]
    dated = subjects.merge(one[["id", "t"]].rename(columns={"t": "date"}), how="left")
    whole = subjects[subjects.id == one.id.item()]
    halves = [whole.assign(exit=one.t.item(), status="admission"), whole.assign(entry=one.t.item())]
    rows = pd.concat([subjects.drop(whole.index), *halves])
    model = js.JointModel(
        None, "Surv(entry, exit, status) ~ x", recurrent={"admission": "~ x"}, time="t"
    )
    for table, given in (
        (subjects, {"admission": scattered(one)}),
        (scattered(subjects), one),
        (scattered(dated), "date"),
        (scattered(rows), None),
    ):
        assert partitions.is_partitioned(table, given)
        shards = partitions.shards_of_partitions(model, None, table, DataOptions(), given)
        assert take_census(model, shards, DataOptions()).events["admission"] == 1


def test_without_a_client(tables):
    assert_same_on_cluster(MODEL, *tables)


def test_files_on_a_cluster(client, tables, tmp_path):
    visits, subjects = tables
    subjects = subjects.assign(x=pd.Categorical.from_codes(subjects.x, ["z", "a"], ordered=True))
    dd.from_pandas(visits, 3).to_parquet(tmp_path / "visits")
    # The first file has whole numbers, whose type must not be imposed on the rest.
    first = dd.from_pandas(visits[:0].astype({"y": int}), 1)
    first.to_parquet(tmp_path / "visits", name_function="a{}.parquet".format)
    subjects.to_parquet(tmp_path / "subjects.parquet")
    paths = (tmp_path / "visits", tmp_path / "subjects.parquet")
    fit = MODEL.fit(*map(read_parquet, paths))
    assert ("1", "x[T.a]") in fit.params
    assert_same_fit(MODEL.fit(visits, subjects), fit, within=0.01)
    coded = pa.DictionaryArray.from_arrays(tables[1].x.astype("int32"), ["z", "a"])
    pq.write_table(pa.table({**tables[1], "x": coded}), paths[1])
    remote = MODEL.fit(*map(read_parquet, paths))
    assert remote.params.index.equals(MODEL.fit(*map(read_table, paths)).params.index)
    for name, message in (("visits.csv", "only Parquet"), ("text.parquet", "Cannot read")):
        (tmp_path / name).write_text("id,t,y\n1,0,0\n")
        with pytest.raises(js.DataError, match=message):
            read_parquet(tmp_path / name)


def test_a_worker_killed_in_the_middle_of_a_fit(tables, monkeypatch):
    plain_map, steps = RemoteShards.map, []

    def killing_map(shards, function, *arguments):
        steps.append(function.__name__)
        if steps.count("_sums") == 2 and steps[-1] == "_sums":
            holders = client.who_has(shards.futures[:1])[shards.futures[0].key]
            [victim] = [n for n in cluster.workers.values() if n.worker_address == holders[0]]
            victim.process.process._process.kill()
            steps.append("killed")
        return plain_map(shards, function, *arguments)

    monkeypatch.setattr(RemoteShards, "map", killing_map)
    with local_cluster(processes=True) as cluster, Client(cluster) as client:
        assert_same_on_cluster(MODEL, *tables)
    assert "killed" in steps


def test_clocks_and_moving_covariates_are_checked_on_the_workers(client, tables):
    visits, subjects = tables
    model = MODEL.replace(markers="y ~ t + z + (1 | id)")
    product = visits.t * visits.id.map(subjects.set_index("id").x)
    with pytest.raises(js.DataError, match=r"write I\(x \* t\)"):
        model.fit(scattered(visits.assign(z=product)), scattered(subjects))
    in_days = subjects.assign(entry=subjects.entry * 365.25, exit=subjects.exit * 365.25)
    with pytest.raises(js.DataError, match="in years and 'exit' in days"):
        MODEL.fit(scattered(visits), scattered(in_days))
    dosed = visits.assign(z=np.random.default_rng(0).normal(size=len(visits)))
    changing = assert_same_on_cluster(
        model, dosed, subjects[subjects.id.isin(visits.id)]
    ).counts.changing
    assert changing == {"z": (visits.groupby("id").size() > 1).sum()}


def test_guarded_estimates_are_the_same_on_a_cluster(client, tables):
    model = case("cohort").model
    remote = model.fit(*map(scattered, tables), estimator="guarded")
    assert remote.estimator == "guarded"
    assert_same_fit(model.fit(*tables, estimator="guarded"), remote, within=0.01)
    assert remote.entry_check().df.iloc[0] > 0
