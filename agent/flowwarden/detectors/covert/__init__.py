"""Tunnels, generated domains and botnet traffic."""
