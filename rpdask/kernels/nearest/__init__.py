"""The loops that find nearest centres."""
