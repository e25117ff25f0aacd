"""``scipy.ndimage``'s linear filters and resampling. Importing this enters them in the table."""

from owl.scipy._ndimage import filters, gaussians, transforms  # noqa: F401
