"""The detector interface, the engine that runs detectors, and their shared helpers."""
