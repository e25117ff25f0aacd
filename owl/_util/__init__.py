"""Small tools that know nothing of derivatives."""
