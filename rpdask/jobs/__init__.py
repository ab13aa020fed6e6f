"""Steps, the Dask cluster that they run on, and the runner that the command line and YAML share."""
