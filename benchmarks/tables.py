"""Each table format's reader against its own library, on one thread, from the page cache.

Both open a table of ids and vectors, and give the vectors as NumPy blocks. Ours also searches the
ids for repeats, and has Dask schedule the pass. Some libraries take a second thread whatever they
are told, and so do we for queries and gzip: "By CPU time" counts all threads. "Later passes" is
the ratio once the table is open. With --all-cores, both sides have every core.
Memory is the peak growth of a fresh process that reads a quarter of the rows, and of one that reads
all.
"""

import os
import sys

# Before the libraries start their pools.
os.environ.update(HF_DATASETS_DISABLE_PROGRESS_BARS="1")
if "--all-cores" not in sys.argv:
    os.environ.update(POLARS_MAX_THREADS="1", LANCE_CPU_THREADS="1")

import gzip
import resource
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import dask
import datasets
import deltalake
import duckdb
import lance
import numpy as np
import polars as pl
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import csv, feather, json

from benchmarks.harness import arguments, best_times, hardware, print_table
from rpdask.graphs.blocks import map_rows, tree_reduce
from rpdask.graphs.run import compute
from rpdask.io import open_array
from rpdask.io.chunking import block_rows

ALL_CORES = "--all-cores" in sys.argv
WIDTH = 128
BLOCK = block_rows(WIDTH)
# Text is many times slower to read, so it gets this share of the rows.
TEXT_SHARE = 1 / 8


def to_numpy(batches):
    for batch in batches:
        column = batch["e"]
        column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
        column.flatten().to_numpy().reshape(-1, WIDTH)


def read_arrow(path):
    with pa.OSFile(path) as file:
        reader = pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(use_threads=ALL_CORES))
        to_numpy(map(reader.get_batch, range(reader.num_record_batches)))


def read_huggingface(data):
    to_numpy(data.with_format("arrow", ["e"]).iter(BLOCK))


def write_text(path, table):
    frame = pl.from_arrow(table)
    with gzip.open(path, "wb", 1) if path.endswith(".gz") else Path(path).open("wb") as file:
        if path.endswith(".csv"):
            file.write(
                frame.with_columns(pl.col("e").arr.to_struct()).unnest("e").write_csv().encode()
            )
        else:
            file.write(frame.write_ndjson().encode())


def read_json(path):
    to_numpy(json.open_json(path, json.ReadOptions(use_threads=ALL_CORES, block_size=2**24)))


def read_csv(path):
    for batch in csv.open_csv(path, csv.ReadOptions(use_threads=ALL_CORES, block_size=2**24)):
        batch.drop_columns("id").to_tensor().to_numpy()


def read_delta(path):
    to_numpy(pa.RecordBatchReader.from_stream(deltalake.DeltaTable(path).scan(["e"])))


def write_parquet(path, table):
    pq.write_table(table, path, row_group_size=BLOCK, use_dictionary=False)


def write_huggingface(path, table):
    datasets.Dataset(table, fingerprint="benchmark").save_to_disk(path)


def shuffled(path):
    return datasets.load_from_disk(path).shuffle(seed=0, keep_in_memory=True)


def read_polars(frame):
    to_numpy(batch.to_arrow() for batch in frame.collect_batches())


def query(path):
    connection = duckdb.connect(config={} if ALL_CORES else {"threads": 1})
    connection.sql("set enable_progress_bar = false")
    return connection.read_parquet(path)


# Form: its suffix, what writes it, what makes the source from the path, and the library's read.
FORMS = {
    "Feather, LZ4": (".feather", lambda p, t: feather.write_feather(t, p), str, read_arrow),
    "Arrow, uncompressed": (
        ".arrow",
        lambda p, t: feather.write_feather(t, p, "uncompressed"),
        str,
        read_arrow,
    ),
    "Hugging Face, saved": (
        "",
        write_huggingface,
        str,
        lambda p: read_huggingface(datasets.load_from_disk(p)),
    ),
    "Hugging Face, shuffled": ("", write_huggingface, shuffled, read_huggingface),
    "JSON Lines": (".jsonl", write_text, str, read_json),
    "JSON Lines, gzip": (".jsonl.gz", write_text, str, read_json),
    "CSV": (".csv", write_text, str, read_csv),
    "Lance": (
        ".lance",
        lambda p, t: lance.write_dataset(t, p),
        str,
        lambda p: to_numpy(lance.dataset(p).to_batches(["e"], batch_size=BLOCK)),
    ),
    "Delta Lake": ("", deltalake.write_deltalake, str, read_delta),
    "polars, lazy": (".parquet", write_parquet, pl.scan_parquet, read_polars),
    "polars, lazy, of its own file": (
        ".parquet",
        lambda p, t: pl.from_arrow(t).write_parquet(p),
        pl.scan_parquet,
        read_polars,
    ),
    "DuckDB": (".parquet", write_parquet, query, lambda r: to_numpy(r.to_arrow_reader(BLOCK))),
}


def read_with_rpdask(source, visit=lambda start, block: np.zeros(1)):
    with dask.config.set(scheduler="threads" if ALL_CORES else "synchronous"):
        visits = tree_reduce("visit", map_rows("visit", visit, open_array(source)), np.concatenate)
        compute("read", visits)


def touch(start, block):
    return np.array([block.sum()])


def memory_growth(name, path):
    before = psutil.Process().memory_info().rss
    read_with_rpdask(FORMS[name][2](path), touch)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10 - before / 2**20


def run(read, source, path):
    read(source(path))


def speed(name, rows, path):
    _, write, source, read = FORMS[name]
    write(path, rows)
    theirs, ours = best_times([partial(run, w, source, path) for w in (read, read_with_rpdask)])
    (again,) = best_times([partial(read_with_rpdask, open_array(source(path)))], 2)
    speeds = (len(rows) * WIDTH * 4 / 1e6 / seconds for seconds in (theirs[0], ours[0]))
    return *speeds, *(f"{ratio:.0%}" for ratio in (*theirs / ours, theirs[0] / again[0]))


def memory(name, rows, path):
    paths = [path.replace("/all", "/quarter"), path]
    for each, part in zip(paths, (rows[: len(rows) // 4], rows), strict=True):
        FORMS[name][1](each, part)
    with ProcessPoolExecutor(1, get_context("forkserver"), max_tasks_per_child=1) as pool:
        return list(pool.map(partial(memory_growth, name), paths))


def compare(measure, table, names):
    for name in names:
        suffix, write, *_ = FORMS[name]
        rows = table[: int(len(table) * TEXT_SHARE)] if write is write_text else table
        with tempfile.TemporaryDirectory() as folder:
            yield name, *measure(name, rows, f"{folder}/all{suffix}")


def main():
    parser = arguments(__doc__)
    parser.add_argument("--forms", nargs="+", default=list(FORMS), choices=FORMS, metavar="FORM")
    parser.add_argument("--blocks", type=int, default=32, help="the data's size, in 16 MiB blocks")
    parser.add_argument("--memory", action="store_true", help="measure memory, and not speed")
    parser.add_argument("--all-cores", action="store_true", help="in place of one thread")
    args = parser.parse_args()
    count = 4096 if args.quick else args.blocks * BLOCK
    values = np.random.default_rng(0).standard_normal(count * WIDTH, np.float32)
    table = pa.table(
        {"id": np.arange(count), "e": pa.FixedSizeListArray.from_arrays(values, WIDTH)}
    )
    if not args.all_cores:
        pa.set_cpu_count(1)
    print(f"{count:,} x {WIDTH} float32 on {hardware()}\n")
    if args.memory:
        get_context("forkserver").set_forkserver_preload(["datasets", "rpdask.io.opening"])
        print_table(["Form", "MiB at n / 4", "MiB at n"], compare(memory, table, args.forms))
        return
    header = ["Form", "Library, MB/s", "Reader, MB/s", "Ratio", "By CPU time", "Later passes"]
    print_table(header, compare(speed, table, args.forms))


if __name__ == "__main__":
    main()
