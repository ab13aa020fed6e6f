"""Learn atoms from photographs, denoise and fill in another with them, and save a picture.

python pipelines/denoise_photograph.py denoised.png --learn-from a.jpg b.jpg --photograph c.jpg
"""

import argparse
from pathlib import Path

import dask.array as da
import numpy as np
from distributed import Client
from matplotlib.figure import Figure
from PIL import Image
from sklearn.datasets import load_sample_images
from sklearn.feature_extraction.image import reconstruct_from_patches_2d

import rpdask

SIDE = 8
# The lasso drops what noise alone would give: correlations up to this many deviations.
THRESHOLD = 1.7
# Without noise, the pixels that are left can be fitted closely.
FILLING_ALPHA = 0.02


def grey(path: str) -> np.ndarray:
    return np.asarray(Image.open(path).convert("L"), np.float32) / 255


def patches(image: np.ndarray) -> tuple[da.Array, da.Array]:
    """Every patch less its mean, one a row, and the means. NaN marks a missing pixel."""
    bands = da.from_array(image, (128, -1))
    rows = da.lib.stride_tricks.sliding_window_view(bands, (SIDE, SIDE)).reshape(-1, SIDE**2)
    seen = (~da.isnan(rows)).sum(axis=1, keepdims=True, dtype=image.dtype)
    means = da.nansum(rows, axis=1, keepdims=True) / da.maximum(seen, 1)
    return rows - means, means


def mosaic(atoms: np.ndarray) -> np.ndarray:
    across = int(np.ceil(np.sqrt(len(atoms))))
    tiles = atoms.reshape(-1, SIDE, SIDE) / abs(atoms).max(axis=1)[:, None, None]
    tiles = np.pad(tiles, [(0, across**2 - len(atoms)), (0, 1), (0, 1)], constant_values=1)
    return np.block([list(row) for row in np.split(tiles, across)])


def psnr(image: np.ndarray, clean: np.ndarray) -> float:
    return -10 * np.log10(np.mean((image - clean) ** 2))


def restored(image: np.ndarray, coder: rpdask.SparseCoder) -> np.ndarray:
    """The mean of the rebuilt patches that cover each pixel."""
    rows, means = patches(image)
    codes = coder.transform(rows, mask=~da.isnan(rows))
    rebuilt = (coder.inverse_transform(codes) + means).compute()
    return reconstruct_from_patches_2d(rebuilt.reshape(-1, SIDE, SIDE), image.shape)


def restore(
    output: Path,
    training: list[np.ndarray],
    clean: np.ndarray,
    n_atoms: int,
    noise: float,
    missing: float,
) -> None:
    if output.exists():
        raise FileExistsError(f"{output} exists")
    model = rpdask.DictionaryLearning(n_atoms, alpha=THRESHOLD * noise, random_state=0)
    model.fit(da.concatenate([patches(image)[0] for image in training]))

    rng = np.random.default_rng(0)
    noisy = clean + noise * rng.standard_normal(clean.shape, np.float32)
    seen = rng.random(clean.shape) >= missing
    filled = restored(np.where(seen, clean, np.nan), rpdask.SparseCoder(model, FILLING_ALPHA))
    images = {
        "noisy": noisy,
        "denoised": restored(noisy, rpdask.SparseCoder(model, model.alpha)),
        f"{missing:.0%} missing": clean * seen,
        "filled in": np.where(seen, clean, filled),
    }

    figure = Figure((15, 7.6), layout="constrained")
    names = list(images)
    panels = figure.subplot_mosaic([["atoms", *names[:2]], ["atoms", *names[2:]]])
    panels["atoms"].imshow(mosaic(model.components_), cmap="gray")
    panels["atoms"].set(title=f"{n_atoms} atoms", xticks=[], yticks=[])
    for name, image in images.items():
        title = f"{name}: {psnr(image, clean):.1f} dB"
        print(title)
        panels[name].imshow(image, cmap="gray", vmin=0, vmax=1)
        panels[name].set(title=title, xticks=[], yticks=[])
    figure.savefig(output)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("output", type=Path, help="a new picture")
    parser.add_argument("--learn-from", nargs="+", help="by default, a scikit-learn sample")
    parser.add_argument("--photograph", help="gets damaged; by default, the other sample")
    parser.add_argument("--atoms", type=int, default=256)
    parser.add_argument("--noise", type=float, default=0.1, help="its deviation; white is 1")
    parser.add_argument("--missing", type=float, default=0.5, help="the share of pixels to fill in")
    parser.add_argument("--scheduler", help="a scheduler's address; by default, a local cluster")
    args = parser.parse_args()
    temple, flower = load_sample_images().filenames
    training = [grey(path) for path in args.learn_from or [temple]]
    clean, address = grey(args.photograph or flower), args.scheduler
    with Client(address) if address else Client(host="127.0.0.1", dashboard_address="127.0.0.1:0"):
        restore(args.output, training, clean, args.atoms, args.noise, args.missing)
