"""Sparse coding: the solvers for one block, lazy passes, and dictionary learning."""
