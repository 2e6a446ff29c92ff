"""Changes in the inventory."""
