"""Exported models, checked and then run by ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime

import owl


def session(model):
    """Make a function of a model's inputs, in order."""
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    loaded = onnxruntime.InferenceSession(model, options)
    names = [x.name for x in loaded.get_inputs()]
    return lambda *xs: loaded.run(None, dict(zip(names, map(np.asarray, xs), strict=True)))


def exported(f, *args):
    return owl.onnx.export_graph(owl.compile(f).graph(*args))


def run_elsewhere(f, *args):
    return session(exported(f, *args))(*args)


def operators(model):
    """List the types of the nodes in a model's main graph."""
    return [node.op_type for node in onnx.load_from_string(model).graph.node]
