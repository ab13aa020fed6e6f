import dask.array as da
import numpy as np
import pytest
from scipy import sparse

from rpdask.clustering.model import Model
from rpdask.clustering.passes.labels import assign
from rpdask.clustering.settings import Settings
from rpdask.graphs.run import compute
from rpdask.io import Dataset, open_dataset
from rpdask.results import texts
from rpdask.results.clusters import descriptions


def describe(dataset, centers, **settings):
    k = len(centers)
    model = Model(Settings(k, on_invalid="skip", **settings), centers, np.ones(k), np.ones(k))
    assignment = assign(dataset.rows, model, dataset.weights)
    labels, records = compute("labels", assignment.labels, descriptions(dataset, assignment, model))
    return labels, [record.item() for record in records]


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_means_are_weighted_and_in_the_inputs_units_under_cosine(form):
    random = np.random.default_rng(0)
    rows = np.repeat([[1000.0, 0, 7], [0, 1000, 7]], 500, axis=0)
    rows += random.normal(size=(1000, 3)) * [10, 20, 0]
    rows[3], weights = np.nan, random.uniform(0, 2, 1000)
    blocks = da.from_array(rows, (300, 3)).map_blocks(form)
    dataset = Dataset(blocks, da.from_array(weights, 300), columns=["a", "b", "c"])
    labels, (profile,) = describe(dataset, np.eye(3), metric="cosine")
    for cluster in (0, 1):
        own = labels == cluster
        assert profile.cluster_weights[cluster] == pytest.approx(weights[own].sum())
        assert np.allclose(profile.column_means[cluster], np.average(rows[own], 0, weights[own]))
    assert np.isnan(profile.column_means[2]).all()
    assert np.allclose(profile.column_spreads, [10, 20, 0], rtol=0.1, atol=1e-9)


def test_an_array_without_names_or_weights_costs_no_task():
    assert describe(open_dataset(np.eye(3)), np.eye(3))[1] == []


def with_texts(places, words, **options):
    pa = pytest.importorskip("pyarrow")
    table = pa.table({"x": np.asarray(places, float), "text": pa.array(words, pa.string())})
    return open_dataset(table, text_column="text", **options)


def test_keywords_are_what_sets_a_cluster_apart_in_any_script_and_any_blocks(monkeypatch):
    topics = ["Glacier, and its", "हिन्दी", "我们北京", "Ärger."]
    places = np.arange(4000) % 4
    words = [f"The {topics[place]} of 2024 item{i}" for i, place in enumerate(places)]
    words[4], words[5] = None, ""
    monkeypatch.setattr(texts, "_CLUSTER_CHARACTERS", (2000, 2000))
    found = []
    for block_values in (10**6, 500):
        monkeypatch.setattr("rpdask.io.chunking.BLOCK_VALUES", block_values)
        dataset = with_texts(places + np.linspace(0, 0.1, 4000), words)
        found.append(describe(dataset, np.arange(5.0)[:, None])[1][-1])
    assert dataset.rows.numblocks[0] > 1
    assert [set(own.split()) for own in found[0].keywords] == [
        {"glacier"},
        {"हिन्दी"},
        {"我们", "北京"},
        {"ärger"},
    ]
    assert found[0].described.tolist() == [0, 1, 2, 3] and found[0].worst_texts[0] == words[-1]
    assert all(
        np.array_equal(a, b) for a, b in zip(*(vars(f).values() for f in found), strict=True)
    )
    named = texts.named_texts(dataset, [3999, 4, 0, 0])
    assert named == {"0": words[0], "4": "", "3999": words[3999]}


def test_typical_texts_are_distinct_under_a_flood_of_copies_and_long_ones_are_cut():
    words = [f"the GNU compiler for arch{i}" for i in range(300)] + ["a linker", "word " * 10**4]
    (*_, found) = describe(with_texts(np.arange(302), words), np.zeros((1, 1)))[1]
    first, second, third = found.typical_texts[0]
    assert (first, second) == (words[0], "a linker")
    assert len(third) <= texts.LONGEST + 1 and third.endswith("word…")


@pytest.mark.parametrize("text", [None, "", "?!"])
def test_a_column_without_words_gives_no_keywords(text):
    (*_, found) = describe(with_texts([0, 1], [text] * 2), np.array([[0.0], [1]]))[1]
    assert not any(found.keywords)
