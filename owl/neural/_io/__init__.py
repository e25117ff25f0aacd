"""Files of networks and of data."""
