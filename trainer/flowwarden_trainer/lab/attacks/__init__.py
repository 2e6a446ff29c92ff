"""Attack tools, run against the server host of the lab."""
