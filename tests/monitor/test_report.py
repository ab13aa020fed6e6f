import json
import re
import shutil
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import pytest
from PIL import Image

from rpdask.cli import run
from rpdask.clustering.fit import fit
from rpdask.clustering.model import Model
from rpdask.clustering.passes.labels import assign
from rpdask.clustering.settings import Settings
from rpdask.io import open_dataset
from rpdask.monitor.report import write_report
from rpdask.results.clusters import Labelled, save_model, write_clustering

MARKUP = "</script><img src=x onerror=fail()>"


def model_of(centers, **facts):
    k = len(centers)
    return Model(
        Settings(k, on_invalid="skip"),
        np.asarray(centers, float),
        np.arange(1.0, k + 1),
        np.ones(k),
        **facts,
    )


@pytest.fixture
def show(page, tmp_path):
    """Opens the report of tmp_path/out.zarr, which may load nothing but itself."""

    def show(**options):
        write_report(tmp_path / "out.zarr", tmp_path / "report.html", **options)
        loaded = []
        page.on("request", lambda request: loaded.append(request.url))
        page.goto((tmp_path / "report.html").as_uri())
        assert [url for url in loaded if not url.startswith("data:")] == [page.url]
        return page

    return show


@pytest.fixture
def store(tmp_path):
    def store(source, centers, **options):
        dataset, model = open_dataset(source, **options), model_of(centers)
        assignment = assign(dataset.rows, model, dataset.weights)
        history = {"seconds": {"sketch": 1.5}}
        write_clustering([tmp_path / "out.zarr"], Labelled(model, dataset, assignment, run=history))

    return store


def cells(page, selector):
    return page.locator(selector).first.locator("td").all_inner_texts()


def figures(page, row="tbody tr"):
    return page.locator(f"#clusters {row}").first.locator("td:not(.about)").all_inner_texts()


def test_a_report_shows_what_was_found_and_keeps_names_as_text(show, store):
    pd = pytest.importorskip("pandas")
    rows = [[-1, 0], [1, 0], [10, -2], [10, 2], [10, 0], [10, 0], [0, 20], [0, 50]]
    table = pd.DataFrame(rows, columns=[MARKUP, "y"], dtype=float)
    table["id"] = [f"{MARKUP}, \u202eא{i}" for i in range(8)]
    table["text"] = [f"{MARKUP} {word}" for word in ["ant"] * 2 + ["bee"] * 4 + ["cat"] * 2]
    store(table, [[0, 0], [10, 0], [0, 20]], id_column="id", text_column="text")
    page = show()
    assert [page.inner_text(tile) for tile in ("#k", "#rows", "#error")] == ["3", "8", "113.8"]
    assert figures(page) == ["1", "4", "1.414", "0.988", "2"]
    assert cells(page, "#worst tbody tr") == [f"{table.id[7]}\n{table.text[7]}", "2", "30", "1.4"]
    assert cells(page, "#run tr") == ["sketch", "", "1.50 s"]
    assert "e8" in page.inner_text("#run") and MARKUP in page.text_content("#map")
    page.fill("#find", "CAT")
    assert page.locator("#clusters tbody tr").count() == 1 and figures(page)[0] == "2"
    assert page.locator("#typical bdi").all_inner_texts() == list(table.id[6:])
    assert page.locator("#detail blockquote").all_inner_texts() == [table.text[6]]
    assert cells(page, "#detail tr:has(td)") == ["▲ y", "35.0", "8.8"]
    assert cells(page, "#heatmap tbody tr:has-text('y')") in (
        ["y", "8.8", "35.0", "0.0", "0.0"],
        ["y", "8.8", "0.0", "0.0", "35.0"],
    )
    assert page.locator("img").count() == 0

    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.locator("#map text").first.bounding_box()["height"] > 11
    assert page.locator("#clusters td.about").bounding_box()["width"] > 250
    page.emulate_media(color_scheme="dark")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(18, 22, 28)"


@pytest.mark.parametrize(("width", "about"), [(2, "column 1"), (40, None)])
def test_a_column_of_vectors_has_numbers_for_its_features_if_they_are_few(
    show, store, width, about
):
    pa = pytest.importorskip("pyarrow")
    vectors = 9 * np.eye(width)[[0, 1, 1]]
    store(pa.table({"embedding": vectors.tolist()}), vectors[:2])
    page = show()
    assert about in page.inner_text("#detail") if about else not page.is_visible("#heatmap")


@pytest.mark.parametrize("is_from_0_2_0", [False, True])
def test_equal_weights_change_no_spread_and_no_error(show, store, tmp_path, is_from_0_2_0):
    store(np.array([[-3.0], [3], [19], [21], [20], [20]]), [[0], [20]], weights=np.full(6, 100))
    if is_from_0_2_0:
        shutil.rmtree(tmp_path / "out.zarr/cluster_weights")
        metadata = json.loads((file := tmp_path / "out.zarr/zarr.json").read_text())
        del metadata["attributes"]["weighted"], metadata["consolidated_metadata"]
        file.write_text(json.dumps(metadata))
    page = show()
    assert (page.inner_text("#error"), figures(page)[:3]) == ("3.333", ["1", "4", "0.7071"])


def test_scaled_columns_are_described_in_their_own_units(show, tmp_path):
    pytest.importorskip("pyarrow")
    rows = ["20,49000", "22,51000"] * 3 + ["60,49000", "62,51000"] * 2
    (tmp_path / "in.csv").write_text("\n".join(["age,income", *rows]))
    np.save(tmp_path / "init.npy", [[21.0, 50_000], [61, 50_000]])
    files = [tmp_path / "in.csv", "--init", tmp_path / "init.npy", "-o", tmp_path / "out.zarr"]
    assert run(["cluster", *map(str, files), "-k", "2", "--scale", "standard", "--quiet"]) == 0
    page = show()
    assert cells(page, "#detail tr:has(td)") == ["▼ age", "21.0", "37.0"]
    assert float(figures(page)[2]) == pytest.approx(1, rel=0.1)
    assert "income, scaled" in page.text_content("#map")


def test_a_model_is_explored_by_keyboard_on_a_map_to_scale(show, tmp_path):
    # The closest centres, 0 and 1, are tight; 2 and 3 are far apart and yet overlap.
    centers = np.outer([0, 1, 50, 70, *range(200, 1000, 50)], [1, 0, 0]) + np.eye(20, 3) * 1e-3
    radii = np.array([0.01, 0.01, 20, 20] + [1] * 16)
    model = Model(Settings(20), centers, np.arange(1.0, 21), radii, round_errors=np.array([0.5]))
    save_model(tmp_path / "out.zarr", model)
    page = show()
    assert page.inner_text(".tiles div:has(#rows)") == "Weight\n210"
    assert re.search(r"0\.5\. It sees a sample.* 14\.29 ", page.inner_text("#rounds"))
    heights = [page.locator(f"#c{i}").evaluate("c => c.cy.baseVal.value") for i in range(3)]
    assert np.ptp(heights) < 1

    page.focus("#find")
    for key in ["Tab"] * 4 + ["Enter", "Tab", "Enter"]:
        page.keyboard.press(key)
    assert figures(page, ".chosen") == ["2", "3", "20", "0.500", "3"]
    page.keyboard.press("ArrowDown")
    assert page.inner_text("#detail h2") == "Cluster 3"
    page.focus("#map circle[tabindex='0']")
    page.keyboard.press("ArrowRight")
    assert figures(page, ".chosen")[0] in ("2", "4")
    assert page.evaluate("document.activeElement.id") == "c" + figures(page, ".chosen")[0]

    page.locator("#find").press_sequentially("20")
    assert page.inner_text("#shown") == "No such cluster" and not figures(page)
    assert "Cluster" not in page.inner_text("#detail")


def test_the_clusters_that_changed_are_named_and_can_be_chosen(show, tmp_path):
    changes = {"moved": list(range(25)), "grew": [0, 27], "emptied": [30], "new": []}
    save_model(tmp_path / "out.zarr", model_of(np.eye(30), changes=changes))
    page = show()
    moved, *rest = (text.strip() for text in page.locator("#changes dd").all_inner_texts())
    assert moved.endswith("19 and 5 more") and rest == ["0 27", "30", "none"]
    page.click("#changes button:text-is('0')")
    assert "Since the model before: moved, grew." in page.inner_text("#detail")
    page.click("#changes button:has-text('more')")
    assert page.inner_text("#shown") == "1 to 12 of 25"


def pixels(page, selector):
    with urlopen(page.locator(selector).first.get_attribute("src")) as file:
        return np.asarray(Image.open(file))


def test_a_raster_gets_its_map_of_labels_and_rows_named_by_position(show, store):
    image = np.zeros((4, 5, 3))
    image[2, 3], image[0, 0] = 9, np.nan
    store(image, [[0, 0, 0], [8, 8, 8]], feature_dim=2)
    page = show()
    assert cells(page, "#worst tbody tr")[0] == "(2, 3)"
    colours = pixels(page, "#raster img")
    assert colours.shape == (4, 5, 4) and colours[0, 0, 3] == 0
    assert (colours == colours[1, 1]).all(axis=2).sum() == 18
    box = page.locator("#raster canvas").bounding_box()
    page.click("#raster canvas", position={"x": 0.7 * box["width"], "y": 0.6 * box["height"]})
    assert page.inner_text("#detail h2") == "Cluster 1"


@pytest.mark.parametrize("shape", [(6, 5), (2, 5, 3), (3, 2, 5)])
def test_centres_are_drawn_in_the_shape_of_a_row(show, tmp_path, shape):
    image = np.linspace(0, 255, 30).round()
    save_model(tmp_path / "out.zarr", model_of([image / 2, image]))
    image = image.reshape(shape)
    expected = np.moveaxis(image, 0, -1) if shape[0] == 3 else image
    assert np.array_equal(pixels(show(image_shape=shape), "#gallery img"), expected)


def test_a_shape_that_is_not_a_rows_is_refused(tmp_path):
    save_model(tmp_path / "out.zarr", model_of(np.eye(2, 30)))
    for shape, message in (((5, 5), "makes 25 values, but a row has 30"), ((5, 3, 2), "channels")):
        with pytest.raises(ValueError, match=message):
            write_report(tmp_path / "out.zarr", tmp_path / "out.html", image_shape=shape)
    assert [path.name for path in tmp_path.iterdir()] == ["out.zarr"]


def test_a_result_of_format_1_gets_a_report(show, tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "results/format_1.zip", tmp_path / "out.zarr")
    assert figures(show())[1:3] == ["3", "1.633"]


@pytest.mark.slow
def test_a_hundred_thousand_clusters_fit_a_short_page_that_can_be_searched(show, tmp_path):
    centers = np.random.default_rng(0).normal(size=(100_000, 3))
    save_model(tmp_path / "out.zarr", model_of(centers, columns=["a", "b", "c"]))
    page = show()
    assert (tmp_path / "report.html").stat().st_size < 6e6
    assert page.evaluate("document.body.scrollHeight") < 3000
    assert figures(page)[:2] == ["99999", "100,000"]
    page.click("th[data-by=size]")
    page.click("#next")
    assert figures(page)[:2] == ["12", "13"]
    page.fill("#find", "4321")
    assert figures(page, ".chosen")[:2] == ["4321", "4,322"]


@pytest.mark.parametrize("clear_k", [True, False])
def test_an_automatic_k_shows_its_curve_and_says_if_it_is_unclear(show, tmp_path, clear_k):
    curve = np.array([9.0, 4, 3, 2.5])
    save_model(tmp_path / "out.zarr", model_of([[0], [1]], error_curve=curve, clear_k=clear_k))
    page = show()
    assert page.locator("#curve circle").count() == 4
    assert ("no clear k" in page.inner_text("body")) != clear_k


def test_a_report_replaces_only_a_report_and_only_when_asked(tmp_path, capsys):
    result, report, other = (tmp_path / name for name in ("out.zarr", "a.html", "mine.html"))
    save_model(result, fit(open_dataset(np.eye(4)).rows, Settings(2)))
    other.write_text("mine")
    command = ["report", str(result), "-o"]
    assert run([*command, str(report)]) == run([*command, str(report), "--overwrite"]) == 0
    for output, flags, cause in (
        (report, [], "a.html exists; set overwrite"),
        (other, ["--overwrite"], "mine.html exists and is not an rpdask result"),
        (tmp_path / "a.txt", [], "output must end in .html"),
    ):
        assert run([*command, str(output), *flags]) == 1
        assert cause in capsys.readouterr().err
    assert other.read_text() == "mine"
    assert sorted(tmp_path.iterdir()) == [report, other, result]


def curated(show, tmp_path, step, *flags):
    """Rows 0 to 97 are equal, and the last two stand apart."""
    pd = pytest.importorskip("pandas")
    table = pd.DataFrame([[1.0, 0]] * 98 + [[0, 1], [-1, 0]], columns=["x", "y"])
    table["id"], table["text"] = [f"row{i}" for i in range(100)], MARKUP
    table.to_parquet(source := tmp_path / "in.parquet")
    named = ["--id-column", "id", "--text-column", "text", "--quiet"]
    assert run([step, str(source), "-o", str(tmp_path / "out.zarr"), *named, *flags]) == 0
    page = show()
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    return page


def test_duplicates_are_reported_with_pairs_and_the_most_repeated_rows(show, tmp_path):
    page = curated(show, tmp_path, "dedup", "--threshold", "0.9")
    assert (page.inner_text("#dropped"), page.inner_text("#recall")) == ("97", "exact")
    assert page.inner_text("[open] summary").startswith("0.9 drops 97.0%")
    assert cells(page, "[open] tbody tr") == [f"row1\n{MARKUP}", f"row0\n{MARKUP}", "1"]
    assert cells(page, "#copied tbody tr") == [f"row0\n{MARKUP}", "", "97"]
    assert cells(page, "#bins tbody tr") == ["1 to 0.99", "", "97"]


def test_a_subset_is_reported_beside_its_input(show, tmp_path):
    page = curated(show, tmp_path, "select", "--size", "100")
    assert page.inner_text("#picked") == "100"
    assert cells(page, "#bands tbody tr") == ["1 of 1 row", "", "1.0%", "1.0%"]
    assert page.locator("#bands td").first.bounding_box()["width"] > 80
    assert cells(page, "#shown tr") == [f"row0\n{MARKUP}"]
