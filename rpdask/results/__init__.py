"""What rpdask writes: outputs that are complete or absent, and their stored layout."""
