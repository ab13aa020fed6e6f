"""What every pass over row blocks shares: graph building, running and events."""
