"""Event batches in, findings out. Each module is one detector; `core` holds what they share."""
