"""Cluster and code made rows with the installed rpdask: in Python and by its command, on threads
and on worker processes."""

import subprocess
import sys
from contextlib import chdir
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from distributed import Client

import rpdask

SIZES = [4000] * 5


def command(line):
    subprocess.run([Path(sys.executable).with_name("rpdask"), *line.split(), "--quiet"], check=True)


def check(labels):
    """Made rows are sorted by cluster."""
    clusters = np.asarray(labels).reshape(len(SIZES), -1)
    assert (clusters == clusters[:, :1]).all() and len(set(clusters[:, 0])) == len(SIZES)


def main():
    command(f"generate -o rows.zarr --rows {sum(SIZES)} --columns 256 -k {len(SIZES)}")
    for name, flags in {"processes": "--workers 2", "threads": ""}.items():
        command(f"cluster rows.zarr -k {len(SIZES)} -o {name}.zarr {flags}")
        check(rpdask.load(f"{name}.zarr").labels_)
    command("report threads.zarr")

    model = rpdask.RPHash(len(SIZES), random_state=0)
    check(model.fit("rows.zarr").labels_)
    with Client(n_workers=2, threads_per_worker=1, dashboard_address="127.0.0.1:0"):
        check(model.fit("rows.zarr").labels_)

    centres = model.cluster_centers_
    codes = rpdask.SparseCoder(centres, alpha=0.01).fit().transform(centres)
    assert (codes.argmax(axis=1).ravel() == np.arange(len(SIZES))).all()


if __name__ == "__main__":
    assert Path(rpdask.__file__).is_relative_to(sys.prefix), "this is not the installed package"
    with TemporaryDirectory() as folder, chdir(folder):
        main()
    versions = (f"{name} {version(name)}" for name in ("dask", "numba", "numpy", "zarr"))
    print("The main job ran on Python", sys.version.split()[0], "with", ", ".join(versions))
