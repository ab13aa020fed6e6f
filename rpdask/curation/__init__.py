"""Curating a data set: near-duplicates, and diverse subsets."""
