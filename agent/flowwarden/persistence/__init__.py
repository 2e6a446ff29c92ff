"""Connect a sensor with the store: `live` for the daemon, and `offline` for `--save`."""
