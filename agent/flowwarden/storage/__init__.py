"""The SQLite store. Nothing here imports NumPy."""
