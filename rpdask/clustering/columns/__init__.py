"""Columns of mixed units: how widely each varies, and a fit to rows divided by that."""
