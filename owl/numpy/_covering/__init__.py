"""How a function of owl's is entered as the version of one of NumPy's or SciPy's."""
