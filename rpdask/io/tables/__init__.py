"""Tables, as Arrow sees them: columns of features, ids and weights."""
