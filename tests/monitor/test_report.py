import numpy as np
import pytest

from rpdask.clustering.fit import fit
from rpdask.clustering.model import Model
from rpdask.clustering.passes.labels import assign
from rpdask.clustering.settings import Settings
from rpdask.io import open_dataset
from rpdask.monitor.report import write_report
from rpdask.results.clusters import save_model, write_clustering

MARKUP = "</script><img src=x onerror=fail()>"


def model_of(centers, **facts):
    k = len(centers)
    return Model(
        Settings(k), np.asarray(centers, float), np.arange(1.0, k + 1), np.ones(k), **facts
    )


@pytest.fixture
def show(page, tmp_path):
    """Opens the report of tmp_path/out.zarr, which may load nothing but itself."""

    def show():
        write_report(tmp_path / "out.zarr", tmp_path / "report.html")
        loaded = []
        page.on("request", lambda request: loaded.append(request.url))
        page.goto((tmp_path / "report.html").as_uri())
        assert loaded == [page.url]
        return page

    return show


def cells(page, selector):
    return page.locator(selector).first.locator("td").all_inner_texts()


def test_a_report_shows_what_was_found_and_keeps_names_as_text(show, tmp_path):
    pd = pytest.importorskip("pandas")
    rows = [[-1, 0], [1, 0], [10, -2], [10, 2], [10, 0], [10, 0], [0, 20], [0, 50]]
    table = pd.DataFrame(rows, columns=[MARKUP, "y"], dtype=float)
    table["id"] = [f"{MARKUP}{i}" for i in range(8)]
    dataset, model = open_dataset(table, id_column="id"), model_of([[0, 0], [10, 0], [0, 20]])
    run = {"seconds": {"sketch": 1.5}}
    write_clustering(tmp_path / "out.zarr", model, dataset, assign(dataset.rows, model), run=run)
    page = show()
    assert [page.inner_text(tile) for tile in ("#k", "#rows", "#error")] == ["3", "8", "113.8"]
    assert cells(page, "#clusters tbody tr") == ["1", "4", "1.414", "10", "0, 2"]
    assert cells(page, "#worst tbody tr") == [f"{MARKUP}7", "2", "30", "1.4"]
    assert cells(page, "#run tr") == ["sketch", "", "1.50 s"]
    assert "e8" in page.inner_text("#run") and MARKUP in page.text_content("#map")
    page.click("#c2")
    assert page.inner_text("#detail") == (
        f"Cluster 2. Nearest clusters: 0 at 20, 1 at 22.36. Typical rows: {MARKUP}6, {MARKUP}7."
    )
    assert page.locator("img").count() == 0


def test_rows_of_an_image_are_named_by_position(show, tmp_path):
    image = np.zeros((4, 5, 3))
    image[2, 3] = 9
    dataset, model = open_dataset(image, feature_dim=2), model_of([[0, 0, 0]])
    write_clustering(tmp_path / "out.zarr", model, dataset, assign(dataset.rows, model))
    assert cells(show(), "#worst tbody tr")[0] == "(2, 3)"


@pytest.mark.slow
def test_ten_thousand_clusters_fit_a_short_page_that_can_be_searched(show, tmp_path):
    save_model(tmp_path / "out.zarr", model_of(np.random.default_rng(0).normal(size=(10_000, 3))))
    page = show()
    assert (tmp_path / "report.html").stat().st_size < 2e6
    assert page.evaluate("document.body.scrollHeight") < 2000
    assert page.locator("#map circle").count() == 10_000
    assert cells(page, "#clusters tbody tr")[:2] == ["9999", "10,000"]
    page.click("th[data-by=size]")
    page.click("#next")
    assert cells(page, "#clusters tbody tr")[:2] == ["12", "13"]
    page.fill("#find", "4321")
    assert cells(page, "#clusters .chosen")[:2] == ["4321", "4,322"]


@pytest.mark.parametrize("clear_k", [True, False])
def test_an_automatic_k_shows_its_curve_and_says_if_it_is_unclear(show, tmp_path, clear_k):
    curve = np.array([9.0, 4, 3, 2.5])
    save_model(tmp_path / "out.zarr", model_of([[0], [1]], error_curve=curve, clear_k=clear_k))
    page = show()
    assert page.locator("#curve circle").count() == 4
    assert ("no clear k" in page.inner_text("body")) != clear_k


def test_a_report_replaces_only_a_report_and_only_when_asked(tmp_path):
    result, report, other = (tmp_path / name for name in ("out.zarr", "a.html", "mine.html"))
    save_model(result, fit(open_dataset(np.eye(4)).rows, Settings(2)))
    other.write_text("mine")
    write_report(result, report)
    write_report(result, report, overwrite=True)
    for refused in ((result, report), (result, other, True), (result, tmp_path / "a.txt")):
        with pytest.raises((ValueError, FileExistsError), match=refused[1].name):
            write_report(*refused)
    assert other.read_text() == "mine"
    assert sorted(tmp_path.iterdir()) == [report, other, result]
