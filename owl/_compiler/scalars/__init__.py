"""Code on registers, for single numbers and tiny arrays."""
