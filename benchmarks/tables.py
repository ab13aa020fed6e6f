"""Each table format's reader against its own library, on one thread, from the page cache.

Both open a table of ids and vectors, and give the vectors as NumPy blocks. Ours also searches the
ids for repeats, and has Dask schedule the pass. "Later passes" is the ratio once the table is open.
Memory is the peak growth of a fresh process that reads a quarter of the rows, and of one that reads
all.
"""

import os

# Before the libraries start their pools.
os.environ.update(
    POLARS_MAX_THREADS="1", LANCE_CPU_THREADS="1", HF_DATASETS_DISABLE_PROGRESS_BARS="1"
)

import shutil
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

from benchmarks.harness import arguments, best_time, hardware, print_table
from rpdask.graphs.blocks import map_rows, tree_reduce
from rpdask.graphs.run import compute
from rpdask.io import open_array
from rpdask.io.chunking import block_rows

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
        reader = pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(use_threads=False))
        to_numpy(map(reader.get_batch, range(reader.num_record_batches)))


def read_huggingface(data):
    to_numpy(data.with_format("arrow", ["e"]).iter(BLOCK))


def write_text(path, table):
    frame = pl.from_arrow(table)
    with pa.output_stream(path) as file:
        if path.endswith(".csv"):
            file.write(
                frame.with_columns(pl.col("e").arr.to_struct()).unnest("e").write_csv().encode()
            )
        else:
            file.write(frame.write_ndjson().encode())


def read_json(path):
    to_numpy(json.open_json(path, json.ReadOptions(use_threads=False, block_size=2**24)))


def read_csv(path):
    for batch in csv.open_csv(path, csv.ReadOptions(use_threads=False, block_size=2**24)):
        batch.drop_columns("id").to_tensor().to_numpy()


def read_delta(path):
    to_numpy(pa.RecordBatchReader.from_stream(deltalake.DeltaTable(path).scan(["e"])))


def write_parquet(path, table):
    pq.write_table(table, path, row_group_size=BLOCK, use_dictionary=False)


def write_huggingface(path, table):
    datasets.Dataset(table, fingerprint="benchmark").save_to_disk(path)


def shuffled(path):
    return datasets.load_from_disk(path).shuffle(seed=0, keep_in_memory=True)


def query(path):
    return duckdb.connect(config={"threads": 1}).read_parquet(path)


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
    "polars, lazy": (
        ".parquet",
        write_parquet,
        pl.scan_parquet,
        lambda f: to_numpy(b.to_arrow() for b in f.collect_batches()),
    ),
    "DuckDB": (".parquet", write_parquet, query, lambda r: to_numpy(r.to_arrow_reader(BLOCK))),
}


def read_with_rpdask(source, visit=lambda start, block: np.zeros(1)):
    with dask.config.set(scheduler="synchronous"):
        visits = tree_reduce("visit", map_rows("visit", visit, open_array(source)), np.concatenate)
        return compute("read", visits)[0].item()


def memory_growth(name, path):
    def resident(*_):
        return np.array([psutil.Process().memory_info().rss])

    before = resident()[0]
    return (read_with_rpdask(FORMS[name][2](path), resident).max() - before) / 2**20


def run(read, source, path):
    read(source(path))


def compare(folder, table, names, with_memory):
    for name in names:
        suffix, write, source, read = FORMS[name]
        rows = table[: int(len(table) * TEXT_SHARE)] if write is write_text else table
        (scratch := folder / "form").mkdir()
        write(path := f"{scratch}/all{suffix}", rows)
        times = [best_time(partial(run, way, source, path), 2) for way in (read, read_with_rpdask)]
        opened = open_array(source(path))
        again = best_time(partial(read_with_rpdask, opened), 2)
        growth = [None, None]
        if with_memory:
            write(quarter := f"{scratch}/quarter{suffix}", rows[: len(rows) // 4])
            with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
                growth = list(pool.map(partial(memory_growth, name), (quarter, path)))
        shutil.rmtree(scratch)
        speeds = (len(rows) * WIDTH * 4 / 1e6 / seconds for seconds in times)
        yield name, *speeds, f"{times[0] / times[1]:.0%}", f"{times[0] / again:.0%}", *growth


def main():
    parser = arguments(__doc__)
    parser.add_argument("--forms", nargs="+", default=list(FORMS), choices=FORMS, metavar="FORM")
    parser.add_argument("--blocks", type=int, default=32, help="the data's size, in 16 MiB blocks")
    parser.add_argument("--memory", action="store_true", help="also measure memory")
    args = parser.parse_args()
    count = 4096 if args.quick else args.blocks * BLOCK
    values = np.random.default_rng(0).standard_normal(count * WIDTH, np.float32)
    table = pa.table(
        {"id": np.arange(count), "e": pa.FixedSizeListArray.from_arrays(values, WIDTH)}
    )
    pa.set_cpu_count(1)
    print(f"{count:,} x {WIDTH} float32 on {hardware()}\n")
    header = ["Form", "Library, MB/s", "Reader, MB/s", "Ratio", "Later passes"]
    header += ["MiB at n / 4", "MiB at n"]
    with tempfile.TemporaryDirectory() as folder:
        print_table(header, compare(Path(folder), table, args.forms, args.memory))


if __name__ == "__main__":
    main()
