"""The solvers. Each is a `Solver`, and codes one tile of signals in its own way."""
