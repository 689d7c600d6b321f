"""What runs a definition: buffers, compilation, checkpoints. No algorithm imports from here."""
