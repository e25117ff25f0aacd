"""The C functions themselves, called as C would call them."""

import ctypes
from ctypes import c_char_p, c_float, c_int, c_int64, c_size_t, c_ubyte, c_void_p

import numpy as np
import pytest
from support.processes import output_of, run_python

from owl import tensorflow as tf
from owl.tensorflow import capi as c

FLOAT, INT32 = 1, 3


def array(kind, *items):
    return (kind * len(items))(*items)


@pytest.fixture
def status():
    status = c.TF_NewStatus()
    yield status
    assert c.TF_GetCode(status) == 0, c.TF_Message(status)
    c.TF_DeleteStatus(status)


@pytest.fixture
def graph():
    graph = c.TF_NewGraph()
    yield graph
    c.TF_DeleteGraph(graph)


def vector(*values):
    tensor = c.TF_AllocateTensor(FLOAT, array(c_int64, len(values)), 1, 4 * len(values))
    ctypes.memmove(c.TF_TensorData(tensor), array(c_float, *values), 4 * len(values))
    return tensor


def written(function, *arguments, status):
    buffer = c.TF_NewBuffer()
    function(*arguments, buffer, status)
    fields = c.TF_Buffer.from_address(buffer)
    data = ctypes.string_at(fields.data, fields.length)
    c.TF_DeleteBuffer(buffer)
    return data


def test_status(status):
    c.TF_SetStatus(status, 3, b"no")
    assert (c.TF_GetCode(status), c.TF_Message(status)) == (3, b"no")
    c.TF_SetStatus(status, 0, b"")
    assert c.TF_Version().startswith(b"2.")


def test_a_tensor_on_the_callers_memory():
    data, freed = np.arange(6, dtype=np.float32), []
    free = ctypes.CFUNCTYPE(None, c_void_p, c_size_t, c_void_p)(lambda *args: freed.append(args))
    tensor = c.TF_NewTensor(FLOAT, array(c_int64, 2, 3), 2, data.ctypes.data, 24, free, None)
    assert (c.TF_TensorType(tensor), c.TF_NumDims(tensor), c.TF_Dim(tensor, 1)) == (FLOAT, 2, 3)
    assert ctypes.string_at(c.TF_TensorData(tensor), c.TF_TensorByteSize(tensor)) == data.tobytes()
    c.TF_DeleteTensor(tensor)
    assert freed == [(data.ctypes.data, 24, None)]


def test_a_string_cell():
    cell, text = array(c_int64, 0, 0, 0), b"long enough to need memory of its own\0"
    c.TF_StringInit(cell)
    c.TF_StringCopy(cell, text, len(text))
    assert ctypes.string_at(c.TF_StringGetDataPointer(cell), c.TF_StringGetSize(cell)) == text
    c.TF_StringDealloc(cell)


def test_each_setter(graph, status):
    draft, tensor = c.TF_NewOperation(graph, b"NoOp", b"bare"), vector(1.0)
    sizes = array(c_int64, 7)
    c.TF_SetAttrString(draft, b"_s", b"ab", 2)
    c.TF_SetAttrStringList(draft, b"_ss", array(c_char_p, b"ab"), array(c_size_t, 1), 1)
    c.TF_SetAttrInt(draft, b"_i", 2**35)
    c.TF_SetAttrIntList(draft, b"_is", sizes, 1)
    c.TF_SetAttrFloat(draft, b"_f", 1.0)
    c.TF_SetAttrFloatList(draft, b"_fs", array(c_float, 1.0), 1)
    c.TF_SetAttrBool(draft, b"_b", 1)
    c.TF_SetAttrBoolList(draft, b"_bs", array(c_ubyte, 1, 0), 2)
    c.TF_SetAttrType(draft, b"_t", INT32)
    c.TF_SetAttrTypeList(draft, b"_ts", array(c_int, INT32), 1)
    c.TF_SetAttrShape(draft, b"_h", sizes, 1)
    c.TF_SetAttrShapeList(
        draft, b"_hs", array(c_void_p, ctypes.addressof(sizes)), array(c_int, 1), 1
    )
    c.TF_SetAttrTensor(draft, b"_x", tensor, status)
    c.TF_SetAttrTensorList(draft, b"_xs", array(c_void_p, tensor), 1, status)
    c.TF_DeleteTensor(tensor)
    operation = c.TF_FinishOperation(draft, status)
    one = "0000803f"
    endings = {  # of each AttrValue, on the wire
        "_s": "12026162", "_ss": "120161", "_i": "18808080808001", "_is": "1a0107",
        "_f": "25" + one, "_fs": "2204" + one, "_b": "2801", "_bs": "2a020100", "_t": "3003",
        "_ts": "320103", "_h": "3a0412020807", "_hs": "3a0412020807", "_x": one, "_xs": one,
    }  # fmt: skip
    for name, ending in endings.items():
        value = written(c.TF_OperationGetAttrValueProto, operation, name.encode(), status=status)
        assert value.hex().endswith(ending), name


def test_import_build_differentiate_and_run(graph, status, tf_graph):
    tf_graph.placeholder("x", [2], tf.Type.FLOAT)
    data = tf_graph.to_graph_def()
    buffer, options = c.TF_NewBufferFromString(data, len(data)), c.TF_NewImportGraphDefOptions()
    c.TF_GraphImportGraphDef(graph, buffer, options, status)
    c.TF_DeleteImportGraphDefOptions(options)
    c.TF_DeleteBuffer(buffer)
    assert c.TF_GraphOperationByName(graph, b"y") is None
    x = c.TF_Output(c.TF_GraphOperationByName(graph, b"x"), 0)

    draft = c.TF_NewOperation(graph, b"Square", b"square")
    c.TF_AddInput(draft, x)
    square = c.TF_Output(c.TF_FinishOperation(draft, status), 0)
    draft = c.TF_NewOperation(graph, b"AddN", b"y")
    c.TF_AddInputList(draft, array(c.TF_Output, square, x), 2)
    c.TF_AddControlInput(draft, square.oper)
    y = c.TF_Output(c.TF_FinishOperation(draft, status), 0)
    about = c.TF_OperationName, c.TF_OperationOpType, c.TF_OperationDevice
    assert [ask(y.oper) for ask in about] == [b"y", b"AddN", b""]
    assert (c.TF_OperationNumInputs(y.oper), c.TF_OperationNumOutputs(y.oper)) == (2, 1)
    sizes = array(c_int64, 0)
    c.TF_GraphGetTensorShape(graph, y, sizes, c.TF_GraphGetTensorNumDims(graph, y, status), status)
    assert list(sizes) == [2]

    slope = c.TF_Output()
    c.TF_AddGradients(graph, y, 1, x, 1, None, status, slope)
    options = c.TF_NewSessionOptions()
    c.TF_SetTarget(options, b"")
    c.TF_SetConfig(options, b"\x10\x01", 2, status)
    session = c.TF_NewSession(graph, options, status)
    c.TF_DeleteSessionOptions(options)
    fed, fetched = array(c_void_p, vector(1.0, 3.0)), array(c_void_p, None)
    c.TF_SessionRun(session, None, x, fed, 1, slope, fetched, 1, None, 0, None, status)
    assert list((c_float * 2).from_address(c.TF_TensorData(fetched[0]))) == [3, 7]
    for tensor in (fed[0], fetched[0]):
        c.TF_DeleteTensor(tensor)
    c.TF_CloseSession(session, status)
    c.TF_DeleteSession(session, status)


def test_every_declared_function_is_in_the_library():
    assert all(callable(getattr(c, name)) for name in dir(c))
    assert not hasattr(c, "TF_Nothing")


def test_tensorflow_is_never_imported_and_the_setting_names_a_library():
    script = """
        import sys, owl
        graph = owl.tensorflow.Graph()
        session = owl.tensorflow.Session(graph)  # left open at exit
        print(session.run([graph.constant(2) * 3])[0], "tensorflow" in sys.modules)
    """
    assert output_of(script, OWL_TENSORFLOW_LIBRARY=c._path()) == "6 False"


@pytest.mark.parametrize(
    ("library", "message"),
    [
        ("", "Install the extra `tensorflow`"),
        ("/nowhere/libtensorflow.so", "can't be loaded from /nowhere"),
        (np._core._multiarray_umath.__file__, "not a recent TensorFlow"),
    ],
    ids=["absent", "missing", "other"],
)
def test_without_the_library(library, message):
    script = """
        import sys
        sys.modules["tensorflow"] = None
        import owl.tensorflow
        print(owl.grad(owl.maths.sqr)(1.0))
        owl.tensorflow.Graph()
    """
    process = run_python(script, OWL_TENSORFLOW_LIBRARY=library)
    assert process.stdout == "2.0\n"
    assert message in process.stderr.partition("ImportError: ")[2]
