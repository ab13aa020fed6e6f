"""The search for centres among weighted points that fit in memory. It knows no Dask."""
