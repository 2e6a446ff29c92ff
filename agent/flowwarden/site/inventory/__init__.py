"""The local devices, and which addresses each one has."""
