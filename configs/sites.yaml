# Two sites with different clusters share only summaries, and label their rows with one model.
steps:
  - generate: {rows: 20000, columns: 24, k: 6, seed: 1, output: ../out/sites/north.zarr}
  - generate: {rows: 30000, columns: 24, k: 4, seed: 2, output: ../out/sites/south.zarr}
  - summarize: {input: ../out/sites/north.zarr, k: 10, output: ../out/sites/north-summary.zarr}
  - summarize: {input: ../out/sites/south.zarr, k: 10, output: ../out/sites/south-summary.zarr}
  - merge:
      summaries: [../out/sites/*-summary.zarr]
      k: 10
      output: ../out/sites/model.zarr
  - predict:
      model: ../out/sites/model.zarr
      input: ../out/sites/north.zarr
      output: ../out/sites/north-labels.zarr
