"""What the translators to and from other formats share."""
