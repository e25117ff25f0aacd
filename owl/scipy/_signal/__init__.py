"""``scipy.signal``'s convolutions, filters and spectra. Importing this enters them in the table."""

from owl.scipy._signal import analysis, convolution, recursive  # noqa: F401

# SciPy would take a traced numerator for several of one coefficient each, and raise no error.
REFUSED = "cont2discrete lp2bp lp2bs lp2hp lp2lp normalize tf2sos tf2ss tf2zpk zpk2ss".split()
