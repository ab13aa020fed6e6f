"""CSV and its kin, as people and spreadsheets write them."""
