"""Training: batches, losses, steps, checkpoints and ranks."""
