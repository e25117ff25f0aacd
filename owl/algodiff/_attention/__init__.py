"""Attention. Its rules are here because they loop, and differentiate a formula."""
