"""The one way to find nearest centres, for dense and sparse rows."""
