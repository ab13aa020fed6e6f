"""Random projections, lattice buckets and their counts."""
