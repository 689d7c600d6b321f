"""Whole experiments: sweeps, training runs, their folders and their processes."""
