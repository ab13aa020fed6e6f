# Clusters of very unequal size: compare three k from one fit, let rpdask choose, and write each
# row's label to a table.
steps:
  - generate:
      rows: 10000
      columns: 16
      k: 20
      skew: 1
      output: ../out/choose_k/data.zarr
  - cluster:
      input: ../out/choose_k/data.zarr
      k: [10, 20, 40]
      output: ../out/choose_k/k{k}.zarr
  - cluster:
      input: ../out/choose_k/data.zarr
      k: auto
      output: ../out/choose_k/auto.zarr
  - predict:
      model: ../out/choose_k/auto.zarr
      input: ../out/choose_k/data.zarr
      output: ../out/choose_k/labels.csv
