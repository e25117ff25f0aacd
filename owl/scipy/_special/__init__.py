"""``scipy.special``. `functions` enters in the tables what the other modules declare."""

from owl.scipy._special import functions  # noqa: F401
