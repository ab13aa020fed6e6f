"""RPHash: the work on one block, the search on the summary, and the fit that orders them."""
