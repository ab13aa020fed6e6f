"""RPHash centres to a faiss IVF index, with its recall beside that of faiss's own training.

python pipelines/faiss_index.py vectors.fbin vectors.index --lists 1024
"""

import argparse
import time
from pathlib import Path

import faiss
import numpy as np
from distributed import Client

import rpdask

NEIGHBOURS = 10
QUERIES = 500


def build_index(source: str, output: Path, lists: int) -> None:
    if output.exists():
        raise FileExistsError(f"{output} exists")
    rows = rpdask.open_array(source)
    start = time.perf_counter()
    centres = rpdask.RPHash(lists, random_state=0).fit(rows).cluster_centers_
    our_seconds = time.perf_counter() - start
    quantizer = faiss.IndexFlatL2(rows.shape[1])
    quantizer.add(centres)
    # Given a quantizer that holds its centres, the index needs no training.
    ours = faiss.IndexIVFFlat(quantizer, rows.shape[1], len(centres))

    # An IVF index holds every vector in memory anyway.
    vectors = np.ascontiguousarray(rows, np.float32)
    theirs = faiss.index_factory(rows.shape[1], f"IVF{lists},Flat")
    start = time.perf_counter()
    theirs.train(vectors)
    their_seconds = time.perf_counter() - start

    # Each query is a stored vector, so its first neighbour, itself, does not count.
    queries = vectors[np.random.default_rng(0).choice(len(vectors), QUERIES)]
    truth = faiss.knn(queries, vectors, NEIGHBOURS + 1)[1][:, 1:]
    print(f"| Centres | Seconds | Lists probed | Recall at {NEIGHBOURS} | Vectors scanned |")
    print("|---|---|---|---|---|")
    for name, index, seconds in (("rpdask", ours, our_seconds), ("faiss", theirs, their_seconds)):
        index.add(vectors)
        for probes in (1, 4, 16):
            recall, scanned = search(index, queries, truth, probes)
            print(f"| {name} | {seconds:.2f} | {probes} | {recall:.3f} | {scanned:,.0f} |")
    faiss.write_index(ours, str(output))


def search(index, queries: np.ndarray, truth: np.ndarray, probes: int) -> tuple[float, float]:
    """The share of true neighbours found, and the vectors that a query scans."""
    faiss.cvar.indexIVF_stats.reset()
    params = faiss.SearchParametersIVF(nprobe=probes)
    found = index.search(queries, NEIGHBOURS + 1, params=params)[1]
    recall = (truth[:, :, None] == found[:, None, :]).any(axis=2).mean()
    return recall, faiss.cvar.indexIVF_stats.ndis / len(queries)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", help="dense vectors in any format that rpdask reads")
    parser.add_argument("output", type=Path, help="a new index file")
    parser.add_argument("--lists", type=int, required=True)
    parser.add_argument("--scheduler", help="a scheduler's address; by default, a local cluster")
    args = vars(parser.parse_args())
    address = args.pop("scheduler")
    with Client(address) if address else Client(host="127.0.0.1", dashboard_address="127.0.0.1:0"):
        build_index(**args)
