"""Values, levels, and how a call of a primitive finds the level or the backend that takes it."""
