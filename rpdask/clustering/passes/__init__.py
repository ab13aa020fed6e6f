"""The reads of the rows: a function for each block, a merge and a finish."""
