"""The standard's own cases for each operator: eagerly, compiled, and differentiated."""

import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

import owl
from owl.onnx._read.creation import RANDOM
from owl.onnx._read.table import TRANSLATIONS

NATIVE = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64".split()
# Floats decide their shapes or their bits.
UNTRACEABLE = {"BitCast", "NonMaxSuppression", "Unique", "Upsample"}


def is_native(x):
    if isinstance(x, list):
        return all(map(is_native, x))
    return x is None or (isinstance(x, np.ndarray | np.generic) and x.dtype.name in NATIVE)


def agree(actual, expected, rtol, atol):
    if expected is None or actual is None:
        return actual is expected
    if isinstance(expected, list):
        pairs = zip(actual, expected, strict=True)
        return all(agree(a, b, rtol, atol) for a, b in pairs)
    is_alike = (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    return is_alike and np.allclose(actual, expected, rtol, atol, equal_nan=True)


@pytest.fixture(scope="module")
def cases():
    """All but those that draw, and those that spell out a definition which another case runs."""
    with warnings.catch_warnings(action="ignore"):
        found = load_model_tests(kind="node")
    skipped = ("bernoulli", "random", "training_dropout", "_expanded")
    return [
        case
        for case in found
        if is_native(list(map(list, case.data_sets[0])))
        and not any(word in case.name for word in skipped)
    ]


@pytest.fixture(scope="module")
def samples(cases):
    """The first case of each translated operator."""
    firsts = {case.model.graph.node[-1].op_type: case for case in reversed(cases)}
    return {kind: case for kind, case in firsts.items() if kind in TRANSLATIONS}


def test_each_case_is_right_or_refused_by_name(cases):
    right, wrong = 0, []
    for case in cases:
        inputs, expected = case.data_sets[0]
        try:
            outputs = owl.onnx.import_graph(case.model.SerializeToString())(*inputs)
        except NotImplementedError as error:
            assert any(node.op_type in str(error) for node in case.model.graph.node), case.name
        else:
            is_right = agree(outputs, list(expected), case.rtol, max(case.atol, 1e-6))
            right, wrong = right + is_right, wrong + [case.name] * (not is_right)
    assert wrong == []
    assert right >= 0.95 * len(cases)


def test_compiling_changes_nothing(samples):
    assert len(samples) > 0.8 * len(TRANSLATIONS.keys() - RANDOM)
    for kind, case in samples.items():
        inputs, expected = case.data_sets[0]
        has_float_sizes = kind == "Resize" and inputs[-1].dtype.kind == "f"
        if kind not in UNTRACEABLE and not has_float_sizes:
            run = owl.compile(owl.onnx.import_graph(case.model.SerializeToString()))
            assert agree(run(*inputs), list(expected), case.rtol, 1e-4), case.name


def slopes_of(case, rng):
    """Take a slope near a case's first input, in float64: in both modes, and by differences."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    model.graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.DOUBLE
    run, (x, *others) = owl.onnx.import_graph(model.SerializeToString()), case.data_sets[0][0]
    x, direction = x + rng.uniform(0.01, 0.02, x.shape), rng.normal(size=x.shape)

    def f(x):
        y = run(x, *others)[0]
        return np.sum(np.cos(np.arange(y.size)).reshape(y.shape) * y)

    differences = (f(x + 1e-6 * direction) - f(x - 1e-6 * direction)) / 2e-6
    return np.sum(owl.grad(f)(x) * direction), owl.jacobianv(f)(x, direction), differences


def test_derivatives_match_differences(samples, rng):
    checked = 0
    for kind, case in samples.items():
        inputs, outputs = case.data_sets[0]
        ends = [*inputs[:1], outputs[0]]
        are_floats = [
            getattr(x, "dtype", None) == np.float32 and np.isfinite(x).all() for x in ends
        ]
        if are_floats == [True, True] and kind != "Cast":
            reverse, forward, differences = slopes_of(case, rng)
            np.testing.assert_allclose([reverse, forward], differences, 1e-5, 1e-6, err_msg=kind)
            checked += 1
    assert checked > 100
