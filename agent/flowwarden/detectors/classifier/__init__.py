"""The detector that runs the bundle's models."""
