"""The handle, which user code holds in place of an array: its operators, views and writes."""

from owl._handle import arithmetic  # noqa: F401
