"""``scipy.signal``'s convolutions, filters and spectra. Importing this enters them in the table."""

from owl.scipy._signal import analysis, convolution, recursive  # noqa: F401
