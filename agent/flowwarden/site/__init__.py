"""What the sensor knows about the network that it monitors."""
