# Add one night's rows to a model whose cluster numbers last, and label them.
#   rpdask run configs/nightly.yaml --set DAY=monday
#   DAY=tuesday rpdask run configs/nightly.yaml
steps:
  - stream:
      input: customers/${DAY}.csv
      k: 3
      scale: standard
      half_life: 100000
      model: ../out/nightly/model.zarr
      output:
        - ../out/nightly/model.zarr
        - ../out/nightly/${DAY}/labels.csv
        - ../out/nightly/${DAY}/report.html
