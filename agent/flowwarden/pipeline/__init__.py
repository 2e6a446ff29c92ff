"""Connect the stages, from decoded packets to alerts."""
