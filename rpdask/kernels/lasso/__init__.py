"""Solvers for one lasso problem after another, and the duality gap that judges them."""
