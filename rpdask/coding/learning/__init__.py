"""Dictionary learning: batches of rows, and the updates that they give."""
