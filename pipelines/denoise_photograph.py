"""Learn atoms from photographs, denoise another with them, and save a picture of both.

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


def grey(path: str) -> np.ndarray:
    return np.asarray(Image.open(path).convert("L"), np.float32) / 255


def patches(image: np.ndarray) -> tuple[da.Array, da.Array]:
    """Every patch less its mean, one a row, and the means."""
    bands = da.from_array(image, (128, -1))
    rows = da.lib.stride_tricks.sliding_window_view(bands, (SIDE, SIDE)).reshape(-1, SIDE**2)
    means = rows.mean(axis=1, keepdims=True)
    return rows - means, means


def mosaic(atoms: np.ndarray) -> np.ndarray:
    across = int(np.ceil(np.sqrt(len(atoms))))
    tiles = atoms.reshape(-1, SIDE, SIDE) / abs(atoms).max(axis=1)[:, None, None]
    tiles = np.pad(tiles, [(0, across**2 - len(atoms)), (0, 1), (0, 1)], constant_values=1)
    return np.block([list(row) for row in np.split(tiles, across)])


def psnr(image: np.ndarray, clean: np.ndarray) -> float:
    return -10 * np.log10(np.mean((image - clean) ** 2))


def denoise(
    output: Path, training: list[np.ndarray], clean: np.ndarray, n_atoms: int, noise: float
) -> None:
    if output.exists():
        raise FileExistsError(f"{output} exists")
    model = rpdask.DictionaryLearning(n_atoms, alpha=THRESHOLD * noise, random_state=0)
    model.fit(da.concatenate([patches(image)[0] for image in training]))

    noisy = clean + noise * np.random.default_rng(0).standard_normal(clean.shape, np.float32)
    rows, means = patches(noisy)
    rebuilt = (model.inverse_transform(model.transform(rows)) + means).compute()
    denoised = reconstruct_from_patches_2d(rebuilt.reshape(-1, SIDE, SIDE), clean.shape)

    figure = Figure((15, 4.5), layout="constrained")
    left, *panels = figure.subplots(1, 3, width_ratios=[len(clean) / clean.shape[1], 1, 1])
    left.imshow(mosaic(model.components_), cmap="gray")
    left.set(title=f"{n_atoms} atoms", xticks=[], yticks=[])
    for panel, (name, image) in zip(
        panels, [("noisy", noisy), ("denoised", denoised)], strict=True
    ):
        title = f"{name}: {psnr(image, clean):.1f} dB"
        print(title)
        panel.imshow(image, cmap="gray", vmin=0, vmax=1)
        panel.set(title=title, xticks=[], yticks=[])
    figure.savefig(output)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("output", type=Path, help="a new picture")
    parser.add_argument("--learn-from", nargs="+", help="by default, a scikit-learn sample")
    parser.add_argument("--photograph", help="gets noise added; by default, the other sample")
    parser.add_argument("--atoms", type=int, default=256)
    parser.add_argument("--noise", type=float, default=0.1, help="its deviation; white is 1")
    parser.add_argument("--scheduler", help="a scheduler's address; by default, a local cluster")
    args = parser.parse_args()
    temple, flower = load_sample_images().filenames
    training = [grey(path) for path in args.learn_from or [temple]]
    clean, address = grey(args.photograph or flower), args.scheduler
    with Client(address) if address else Client(host="127.0.0.1", dashboard_address="127.0.0.1:0"):
        denoise(args.output, training, clean, args.atoms, args.noise)
