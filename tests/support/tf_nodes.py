"""Short ways to build and to run TensorFlow nodes."""

import numpy as np

from owl import tensorflow as tf


def node(op_name, *inputs, output_type=np.float32, **attributes):
    """Apply an operation. Anything but a node or a list of nodes becomes a 32-bit constant."""
    flat = [item for x in inputs for item in (x if isinstance(x, list) else [x])]
    graph = next(x.graph for x in flat if isinstance(x, tf.Node))

    def as_input(x):
        if isinstance(x, tf.Node | list):
            return x
        x = np.asarray(x)
        return graph.constant(x.astype({"f": "f4", "i": "i4"}.get(x.dtype.kind, x.dtype)))

    inputs = list(map(as_input, inputs))
    return tf.Node.create(graph, op_name.lower(), op_name, output_type, inputs, (), attributes)


def run(y, feeds=None):
    with tf.Session(y.graph) as session:
        return session.run([y], feeds)[0]


def numbers(*shape):
    """Distinct float32 numbers between 0.5 and 1.5."""
    evenly = np.linspace(0.5, 1.5, np.prod(shape, dtype=int) + 2, dtype=np.float32)[1:-1]
    return np.random.default_rng(shape).permutation(evenly).reshape(shape)
