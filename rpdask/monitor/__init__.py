"""Displays of a run: terminal, notebook, dashboard page, metrics and the report."""
