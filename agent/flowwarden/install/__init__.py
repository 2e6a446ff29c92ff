"""The systemd service: its files, and what it needs from the system."""
