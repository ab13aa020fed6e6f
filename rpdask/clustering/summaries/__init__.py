"""Clustering by way of summaries: separate sites, and streams."""
