"""Zarr stores, their arrays and their chunks."""
