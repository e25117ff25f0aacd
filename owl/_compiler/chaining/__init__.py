"""From elementwise vertices to chains."""
