"""Packets in, batches of flow records, connection events and connection records out."""
