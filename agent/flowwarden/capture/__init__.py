"""Capture files and live interfaces in, batches of decoded packets out."""
