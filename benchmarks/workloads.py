"""The clustering workloads, fetched or made once and kept as Zarr arrays.

`python -m benchmarks.workloads [NAME ...]` builds them ahead of a run. They go to the folder that
RPDASK_BENCH_DATA names, else to ~/.cache/rpdask/benchmarks.
"""

import argparse
import gzip
import os
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import zarr

from rpdask.jobs.mixture import WORKLOADS as MIXTURES
from rpdask.jobs.mixture import Mixture

CHUNK_VALUES = 2**22
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")


def blobs(mixture: Mixture) -> np.ndarray:
    from rpdask.jobs.made import made_rows  # Peers' processes are measured without Dask.

    return made_rows(mixture).compute()


def fashion_mnist() -> np.ndarray:
    if not FASHION_MNIST.is_dir():
        raise FileNotFoundError(f"{FASHION_MNIST}: install Debian's dataset-fashion-mnist")
    files = [FASHION_MNIST / f"{part}-images-idx3-ubyte.gz" for part in ("train", "t10k")]
    pixels = [np.frombuffer(gzip.decompress(f.read_bytes()), np.uint8, offset=16) for f in files]
    return np.concatenate(pixels).reshape(-1, 28 * 28)


def fashion_crops() -> np.ndarray:
    """Every 12 x 12 crop at a stride of 3, less those that are nearly flat."""
    images, kept = fashion_mnist().reshape(-1, 28, 28), []
    for some in np.array_split(images, 70):
        windows = np.lib.stride_tricks.sliding_window_view(some, (12, 12), axis=(1, 2))
        crops = windows[:, ::3, ::3].reshape(-1, 144).astype(np.float32)
        kept.append(crops[crops.std(axis=1) > 20])
    return np.concatenate(kept)


def model_weights(model: str, tensor: str) -> np.ndarray:
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    with safe_open(hf_hub_download(model, "model.safetensors"), framework="numpy") as weights:
        return weights.get_tensor(tensor)


def package_descriptions(count: int = 30_000) -> np.ndarray:
    """Debian's one-line descriptions of packages, embedded by all-MiniLM-L6-v2."""
    from huggingface_hub import hf_hub_download
    from onnxruntime import InferenceSession
    from tokenizers import Tokenizer

    listing = subprocess.check_output(["apt-cache", "dumpavail"], text=True).splitlines()
    lines = [line.partition(": ")[2] for line in listing if line.startswith("Description: ")]
    model = "Xenova/all-MiniLM-L6-v2"
    tokenizer = Tokenizer.from_file(hf_hub_download(model, "tokenizer.json"))
    tokenizer.padding = None
    session = InferenceSession(hf_hub_download(model, "onnx/model.onnx"))
    tokens = [encoding.ids for encoding in tokenizer.compile().encode_batch(lines[:count])]
    lengths, rows = np.array(list(map(len, tokens))), np.empty((len(tokens), 384), np.float32)
    # Texts of one length need no padding, and so no mask in the mean.
    for length in np.unique(lengths):
        alike = np.flatnonzero(lengths == length)
        for batch in np.array_split(alike, -(-len(alike) // 64)):
            ids = np.array([tokens[i] for i in batch])
            inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
            rows[batch] = session.run(None, inputs)[0].mean(axis=1)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def health_insurance() -> np.ndarray:
    """The RAND Health Insurance Experiment, whose counts of visits have a heavy tail."""
    from statsmodels.datasets import randhie

    return randhie.load_pandas().data.to_numpy(np.float32)


def photograph_pixels() -> np.ndarray:
    from sklearn.datasets import load_sample_images

    return np.concatenate(load_sample_images().images).reshape(-1, 3)


def photograph_patches() -> np.ndarray:
    from sklearn.datasets import load_sample_images
    from sklearn.feature_extraction.image import extract_patches_2d

    cut = partial(extract_patches_2d, patch_size=(8, 8), max_patches=50_000, random_state=0)
    patches = np.concatenate([cut(image) for image in load_sample_images().images])
    return patches.reshape(len(patches), -1)


@dataclass(frozen=True)
class Workload:
    name: str
    k: int
    make: Callable[[], np.ndarray]
    mixture: Mixture | None = None

    @property
    def true_centers(self) -> np.ndarray | None:
        from rpdask.jobs.made import true_centers

        return true_centers(self.mixture) if self.mixture else None

    def path(self) -> Path:
        """Where the rows lie, after building them if this is their first use."""
        folder = Path(os.environ.get("RPDASK_BENCH_DATA", "~/.cache/rpdask/benchmarks"))
        path = folder.expanduser().resolve() / f"{self.name}.zarr"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            rows = self.make()
            chunks = (min(len(rows), CHUNK_VALUES // rows.shape[1]), rows.shape[1])
            # An interrupted build must not pass for a finished one.
            with TemporaryDirectory(dir=path.parent) as scratch:
                draft = Path(scratch) / path.name
                zarr.create_array(draft, data=rows, chunks=chunks)
                draft.rename(path)
        return path

    def rows(self) -> np.ndarray:
        return zarr.open_array(self.path(), mode="r")[:]


def made(name: str, mixture: Mixture) -> Workload:
    return Workload(name, mixture.k, partial(blobs, mixture), mixture)


def embeddings(name: str, k: int, model: str, tensor: str) -> Workload:
    return Workload(name, k, partial(model_weights, model, tensor))


_WORDS = "embeddings.word_embeddings.weight"
WORKLOADS = {
    workload.name: workload
    for workload in (
        *(made(name, mixture) for name, mixture in MIXTURES.items()),
        made("rarest", Mixture(2_000_000, 64, 200, sd=0.25, skew=2.0)),
        Workload("fashion", 100, fashion_mnist),
        Workload("crops", 65_536, fashion_crops),
        embeddings("gpt2", 256, "openai-community/gpt2", "wte.weight"),
        embeddings("xlmr", 1000, "FacebookAI/xlm-roberta-base", f"roberta.{_WORDS}"),
        embeddings("minilm", 200, "sentence-transformers/all-MiniLM-L6-v2", _WORDS),
        Workload("packages", 200, package_descriptions),
        Workload("randhie", 50, health_insurance),
        Workload("pixels", 64, photograph_pixels),
        Workload("patches", 256, photograph_patches),
    )
}

# Most peers would take hours on `crops`, which has a benchmark of its own.
EVERYDAY = [name for name in WORKLOADS if name != "crops"]

# Small enough to check in seconds that a benchmark runs.
QUICK = made("quick", Mixture(5000, 32, 8, sd=0.283))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    for name in parser.parse_args().names:
        print(WORKLOADS[name].path(), flush=True)
