"""Download and install signed bundles. The daemon does not import this package."""
