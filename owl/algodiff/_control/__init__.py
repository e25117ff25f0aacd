"""`scan`, `while_loop` and `cond`, which turn the user's functions into the bodies of loops."""
