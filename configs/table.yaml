# Cluster a table of mixed units (made-up customers), and write the model, each row's label, the
# centres in the table's own units and a report. The second step compares several k.
steps:
  - cluster:
      input: customers
      k: 3
      scale: standard
      output: [../out/table/model.zarr, ../out/table/labels.csv, ../out/table/report.html]
      centers: ../out/table/centers.csv
  - cluster:
      input: customers
      k: [2, 3, 5]
      scale: standard
      labels: false
      output: ../out/table/k{k}.zarr
