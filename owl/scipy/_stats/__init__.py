"""Probability distributions that take traced values.

Each family is declared as a function from its shapes to a `Law`, in standard form. `methods`
derives SciPy's methods from that, and `stand_ins` puts them on objects that pass for SciPy's.
These modules import SciPy, so they load only with ``owl.scipy.stats``.
"""
