"""Sign bundles, and write the static TUF repository that sensors sync from."""
