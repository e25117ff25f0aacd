"""ONNX models, written in the standard's text format."""

import onnx.parser


def model_of(text, opset=20):
    """Parse a graph and any functions after it, which are in the domain ``own``."""
    return onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}, "own": 1]> model {text}'
    )


def bytes_of(text, opset=20):
    return model_of(text, opset).SerializeToString()
