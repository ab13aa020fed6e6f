# Make 20 clusters, find them again, and describe the result in out/demo/clusters.html.
#   rpdask run configs/demo.yaml
steps:
  - generate:
      workload: million
      rows: 200000
      output: ../out/demo/data.zarr
  - cluster:
      input: ../out/demo/data.zarr
      k: 20
      output: ../out/demo/clusters.zarr
  - report:
      result: ../out/demo/clusters.zarr
