"""Write, read and display alerts, statistics and flows."""
