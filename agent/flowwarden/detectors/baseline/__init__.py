"""Devices that deviate from their own baseline."""
