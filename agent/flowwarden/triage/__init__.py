"""The queries and actions that the commands and the web page share. Nothing here imports NumPy."""
