"""Draws the pictures of method.md from real fits: python docs/figures.py [FOLDER]"""

import sys
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from rpdask import RPHash

K, SIDE = 12, 10
GREY, INK, RED, BLUE = "#b4bac2", "#1c2330", "#d6402b", "#2463b4"
COLOURS = np.delete(colormaps["tab20"].colors, [14, 15], axis=0)[np.r_[0:18:2, 1:18:2]]
CENTRES = np.reshape(
    [1.6, 1.7, 4.4, 2.0, 7.8, 1.6, 2.0, 4.9, 5.2, 5.0, 8.2, 4.6,
     1.5, 8.2, 4.0, 7.6, 6.4, 8.4, 8.7, 8.9, 7.6, 6.9, 6.3, 3.2],
    (K, 2),
)  # fmt: skip
SIZES = [1500, 700, 1100, 500, 1300, 400, 300, 250, 200, 40, 60, 50]


def blobs(rng):
    centres = np.repeat(CENTRES, SIZES, axis=0)
    return centres + rng.normal(0, 0.27, centres.shape)


def panels(*titles):
    figure = Figure((3.3 * len(titles), 3.6), dpi=110, layout="constrained")
    for axes, title in zip(figure.subplots(1, len(titles)), titles, strict=True):
        axes.set_title(title, loc="left", fontsize=11, color=INK)
        axes.set(xlim=(0, SIDE), ylim=(0, SIDE), xticks=[], yticks=[], box_aspect=1)
        axes.spines[:].set_color(GREY)
    return figure, figure.axes


def draw_rows(axes, rows, labels=None):
    axes.scatter(*rows.T, s=3, lw=0, color=GREY if labels is None else COLOURS[labels % 18])


def draw_centres(axes, centres):
    axes.scatter(*centres.T, s=55, marker="X", color=INK, edgecolor="white", lw=0.8)


def hashing(rng):
    rows = blobs(rng)
    model = RPHash(K, random_state=0).fit(rows)
    figure, (cells, heavy, final) = panels(
        "1. Lattice cells are the buckets",
        "2. Seeds favour low density",
        f"3. The search ends with {K} centres",
    )
    ticks = np.linspace(0, SIDE, 700)
    grid = model.bucket_codes(np.dstack(np.meshgrid(ticks, ticks)).reshape(-1, 2))[:, 0]
    shades = rng.uniform(0, 0.4, model.model_.hash_slots)[grid].reshape(700, -1)
    cells.imshow(shades, "Blues", vmin=0, vmax=1, extent=(0, SIDE, 0, SIDE), origin="lower")
    cells.scatter(*rows.T, s=1.2, lw=0, color=INK)

    density = model.density(rows)
    heavy.scatter(*rows.T, s=3, lw=0, c=np.log(density), cmap="Blues", vmin=-2)
    seeds = rng.choice(rows, 5 * K, replace=False, p=1 / density / (1 / density).sum())
    heavy.scatter(*seeds.T, s=16, color=RED, edgecolor="white", lw=0.5)

    draw_rows(final, rows, model.labels_)
    draw_centres(final, model.cluster_centers_)
    return figure


def unknown_k(rng):
    rows = blobs(rng)
    model = RPHash("auto", random_state=0).fit(rows)
    k = model.n_clusters_
    figure, (curve, final) = panels("Error added by merging at k", f'"auto" chooses k = {k}')
    errors = model.model_.error_curve[:30]
    ks = np.arange(2, len(errors) + 1)
    curve.bar(ks, -np.diff(errors), color=np.where(ks <= k, BLUE, GREY), log=True)
    curve.set(xlabel="k", xticks=[2, k, 20, 30])
    curve.autoscale()
    draw_rows(final, rows, model.labels_)
    draw_centres(final, model.cluster_centers_)
    return figure


def outliers(rng):
    rows = np.vstack([blobs(rng), rng.uniform(0, SIDE, (400, 2))])
    figure, both = panels("outliers=False", "outliers=True: grey rows get -1")
    for axes, wanted in zip(both, (False, True), strict=True):
        model = RPHash(K, outliers=wanted, random_state=0).fit(rows)
        inside = model.labels_ >= 0
        draw_rows(axes, rows[inside], model.labels_[inside])
        axes.scatter(*rows[~inside].T, s=7, lw=0, color=GREY)
        draw_centres(axes, model.cluster_centers_)
    return figure


def sites(rng):
    rows = blobs(rng)
    is_west = rows[:, 0] + rng.normal(0, 0.5, len(rows)) < SIDE / 2
    figure, (west, east, merged) = panels(
        "One site's rows and groups", "Another site's", "Merged from the groups alone"
    )
    summaries = []
    for axes, own, colour in (west, rows[is_west], BLUE), (east, rows[~is_west], RED):
        summaries.append(summary := RPHash(K, random_state=0).summarize(own))
        draw_rows(axes, own)
        for target in axes, merged:
            target.scatter(*summary.means.T, s=summary.masses / 4, lw=0, color=colour, alpha=0.7)
    draw_centres(merged, RPHash(K, random_state=0).merge(summaries).cluster_centers_)
    return figure


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent / "images"
    for draw in hashing, unknown_k, outliers, sites:
        figure = draw(np.random.default_rng(0))
        figure.savefig(folder / f"{draw.__name__}.png", bbox_inches="tight")
