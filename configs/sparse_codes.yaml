# Learn a dictionary and code every row with it, in a worker process with a memory limit.
dask:
  workers: 1
  memory_limit: 2GB
steps:
  - generate:
      rows: 10000
      columns: 32
      k: 48
      sd: 0.05
      output: ../out/sparse_codes/signals.zarr
  - learn:
      input: ../out/sparse_codes/signals.zarr
      atoms: 48
      alpha: 0.2
      max_iter: 10
      output: ../out/sparse_codes/dictionary.zarr
  - encode:
      input: ../out/sparse_codes/signals.zarr
      dictionary: ../out/sparse_codes/dictionary.zarr
      alpha: 0.2
      output: ../out/sparse_codes/codes.zarr
