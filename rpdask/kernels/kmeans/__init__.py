"""The loops of k-means."""
