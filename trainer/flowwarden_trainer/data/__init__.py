"""Read, clean and split flow tables and captures."""
