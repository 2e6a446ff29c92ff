"""An intrusion-detection sensor for small Linux devices."""

__version__ = "0.2.0"
