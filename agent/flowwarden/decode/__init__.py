"""Frames in, decoded packets out."""
