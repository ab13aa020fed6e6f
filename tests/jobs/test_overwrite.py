"""--overwrite replaces what rpdask wrote, and no table that a user wrote or edited."""

import os
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rpdask import RPHash
from rpdask.clustering.passes.labels import assign
from rpdask.io import open_dataset
from rpdask.results.clusters import Labelled, write_clustering
from rpdask.results.staging import claim

ROWS = np.arange(40.0).reshape(20, 2)


@pytest.fixture(scope="module")
def write():
    model, data = RPHash(2, random_state=0).fit(ROWS).model_, open_dataset(ROWS)

    def write(path, **options):
        with claim(path, overwrite=True) as output:
            write_clustering([output], Labelled(model, data, assign(data.rows, model), **options))
        return path

    return write


def refuses(write, path, **options):
    files = [path] if path.is_file() else [file for file in path.rglob("*") if file.is_file()]
    before = [file.read_bytes() for file in files]
    with pytest.raises(FileExistsError, match="edited"):
        write(path, **options)
    return [file.read_bytes() for file in files] == before


@pytest.mark.parametrize("partition", [False, True])
@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_an_untouched_result_is_replaced_also_in_a_copied_folder(tmp_path, write, name, partition):
    write(write(tmp_path / "a" / name, partition=partition), partition=partition)
    shutil.copytree(tmp_path / "a", tmp_path / "b", copy_function=shutil.copy)
    assert write(tmp_path / "b" / name).is_file()


@pytest.mark.parametrize("text", ["id,label,distance_km\n1,a,3\n", "id,label,distance\n0,1,0.5\n"])
def test_a_users_csv_is_kept(tmp_path, write, text):
    (path := tmp_path / "mine.csv").write_text(text)
    assert refuses(write, path)
    os.remove(path)
    write(path).write_text(text)
    assert refuses(write, path)


@pytest.mark.parametrize(
    "edit",
    [
        lambda table: table.append_column("checked", pa.array([True] * len(table))),
        lambda table: table.set_column(1, table.column_names[1], table[1][::-1]),
        lambda table: table[:3],
    ],
)
@pytest.mark.parametrize("partition", [False, True])
def test_an_edited_parquet_result_is_kept(tmp_path, write, edit, partition):
    path = write(tmp_path / "out.parquet", partition=partition)
    file = path / "label=0/part-0.parquet" if partition else path
    pq.write_table(edit(pq.ParquetFile(pa.BufferReader(file.read_bytes())).read()), file)
    assert refuses(write, path, partition=partition)


def test_a_batch_run_does_not_take_a_commands_csv_for_its_own(rpdask, refusal, blobs):
    rpdask("cluster data.zarr -k 2 -o out.csv")
    Path("job.yaml").write_text("steps:\n- cluster: {input: data.zarr, k: 3, output: out.csv}")
    assert "set overwrite" in refusal("run job.yaml")
    assert rpdask("run job.yaml --overwrite")["clusters"] == 3
