"""Model bundles: their format, and the store of installed bundles."""
