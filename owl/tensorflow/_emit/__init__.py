"""The backend, which makes TensorFlow's operations of owl's primitives."""
