"""Attacks on ARP, neighbour discovery and DHCP."""
