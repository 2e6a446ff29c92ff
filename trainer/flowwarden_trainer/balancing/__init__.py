"""Class balancing: synthetic training rows for the minority classes."""
