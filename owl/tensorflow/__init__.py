"""TensorFlow's C API."""

__all__: list[str] = []
