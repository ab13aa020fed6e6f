"""Arrays whose dimensions have names and coordinates, by way of xarray."""
