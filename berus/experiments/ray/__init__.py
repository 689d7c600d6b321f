"""Sweeps and training runs on Ray."""
