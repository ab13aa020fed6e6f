"""Embeddings in Parquet to a table of id and cluster, and a few ids from each large cluster.

python pipelines/cluster_embeddings.py embeddings/ clusters/ -k 1000
"""

import argparse
from pathlib import Path

import dask.dataframe as dd
from distributed import Client

import rpdask


def cluster_embeddings(source: str, output: Path, k: int, column: str | None = None) -> None:
    if output.exists():
        raise FileExistsError(f"{output} exists")
    data = rpdask.open_dataset(source, columns=column and [column])
    if data.ids is None:
        raise ValueError(f"{source} has no id column")
    # A null or all-zero embedding gets the label -1.
    model = rpdask.RPHash(k, metric="cosine", on_invalid="skip", random_state=0).fit(data)

    table = dd.from_dask_array(data.ids, columns="id").to_frame().assign(cluster=model.labels_)
    table.to_parquet(output, write_index=False)

    for cluster in model.cluster_sizes_.argsort()[::-1][:5]:
        members = dd.read_parquet(output, filters=[("cluster", "==", cluster)])["id"]
        examples = members.head(3, npartitions=-1).tolist()
        print(f"cluster {cluster}: {model.cluster_sizes_[cluster]:,} rows, such as {examples}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", help="a Parquet file, folder or glob")
    parser.add_argument("output", type=Path, help="a new folder of Parquet files")
    parser.add_argument("-k", type=int, required=True)
    parser.add_argument("--column", help="the list column, if there are several")
    parser.add_argument("--scheduler", help="a scheduler's address; by default, a local cluster")
    args = vars(parser.parse_args())
    address = args.pop("scheduler")
    with Client(address) if address else Client(host="127.0.0.1", dashboard_address="127.0.0.1:0"):
        cluster_embeddings(**args)
