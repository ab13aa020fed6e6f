# From embeddings to a curated subset: drop near-duplicates, cluster the rest, and take the most
# typical rows of each cluster. For your own data, delete the first step and name it in the second.
steps:
  - generate:
      rows: 10000
      columns: 32
      k: 20
      sd: 0.15
      skew: 1
      output: ../out/curate/embeddings.zarr
  - dedup:
      input: ../out/curate/embeddings.zarr
      threshold: 0.97
      output: ../out/curate/duplicates.zarr
      survivors: ../out/curate/distinct.zarr
  - cluster:
      input: ../out/curate/distinct.zarr
      k: 20
      metric: cosine
      output: ../out/curate/clusters.zarr
  - select:
      input: ../out/curate/distinct.zarr
      size: 500
      clusters: ../out/curate/clusters.zarr
      take: typical
      output: ../out/curate/subset.zarr
      survivors: ../out/curate/curated.zarr
  - report:
      result: ../out/curate/duplicates.zarr
  - report:
      result: ../out/curate/clusters.zarr
  - report:
      result: ../out/curate/subset.zarr
