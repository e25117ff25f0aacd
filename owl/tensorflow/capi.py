"""TensorFlow's C functions, under their C names, through `ctypes`.

The library loads when a function is first looked up. Pointers are ints, and None for null.
These calls are as unchecked as they are in C: a bad argument can end the process.
"""

import ctypes
import importlib.util
import os
from ctypes import POINTER, c_char_p, c_float, c_int, c_int64, c_size_t, c_ubyte, c_void_p
from functools import cache
from pathlib import Path
from typing import Any


class TF_Output(ctypes.Structure):
    """One output of an operation: ``oper`` and ``index``."""

    _fields_ = (("oper", c_void_p), ("index", c_int))


class TF_Input(ctypes.Structure):
    """One input of an operation: ``oper`` and ``index``."""

    _fields_ = (("oper", c_void_p), ("index", c_int))


class TF_Buffer(ctypes.Structure):
    """A run of bytes: ``data``, ``length`` and ``data_deallocator``."""

    _fields_ = (("data", c_void_p), ("length", c_size_t), ("data_deallocator", c_void_p))


# Result, name and parameters. A capitalised type that is not in _C_TYPES is an opaque pointer.
_DECLARATIONS = """
    text      TF_Version

    Status    TF_NewStatus
    void      TF_DeleteStatus                 Status
    void      TF_SetStatus                    Status int text
    int       TF_GetCode                      Status
    text      TF_Message                      Status

    Buffer    TF_NewBuffer
    Buffer    TF_NewBufferFromString          Data size
    void      TF_DeleteBuffer                 Buffer

    Tensor    TF_NewTensor                    int int64* int Data size Deallocator Data
    Tensor    TF_AllocateTensor               int int64* int size
    void      TF_TensorFromProto              Buffer Tensor Status
    void      TF_DeleteTensor                 Tensor
    int       TF_TensorType                   Tensor
    int       TF_NumDims                      Tensor
    int64     TF_Dim                          Tensor int
    size      TF_TensorByteSize               Tensor
    Data      TF_TensorData                   Tensor

    void      TF_StringInit                   String
    void      TF_StringCopy                   String Data size
    Data      TF_StringGetDataPointer         String
    size      TF_StringGetSize                String
    void      TF_StringDealloc                String

    Graph     TF_NewGraph
    void      TF_DeleteGraph                  Graph
    Operation TF_GraphOperationByName         Graph text
    Operation TF_GraphNextOperation           Graph size*
    int       TF_GraphGetTensorNumDims        Graph Output Status
    void      TF_GraphGetTensorShape          Graph Output int64* int Status
    void      TF_GraphGetOpDef                Graph text Buffer Status
    void      TF_GraphVersions                Graph Buffer Status
    void      TF_GraphToGraphDef              Graph Buffer Status
    Options   TF_NewImportGraphDefOptions
    void      TF_DeleteImportGraphDefOptions  Options
    void      TF_GraphImportGraphDef          Graph Buffer Options Status
    void      TF_AddGradients                 Graph Output* int Output* int Output* Status Output*
    Buffer    TF_GetRegisteredKernelsForOp    text Status

    Function  TF_GraphToFunction              Graph text byte int Array int Output* int Output* \
                                              Array Options text Status
    void      TF_FunctionToFunctionDef        Function Buffer Status
    void      TF_DeleteFunction               Function

    Draft     TF_NewOperation                 Graph text text
    void      TF_AddInput                     Draft Output
    void      TF_AddInputList                 Draft Output* int
    void      TF_AddControlInput              Draft Operation
    void      TF_SetAttrString                Draft text Data size
    void      TF_SetAttrStringList            Draft text Array size* int
    void      TF_SetAttrInt                   Draft text int64
    void      TF_SetAttrIntList               Draft text int64* int
    void      TF_SetAttrFloat                 Draft text float
    void      TF_SetAttrFloatList             Draft text float* int
    void      TF_SetAttrBool                  Draft text byte
    void      TF_SetAttrBoolList              Draft text byte* int
    void      TF_SetAttrType                  Draft text int
    void      TF_SetAttrTypeList              Draft text int* int
    void      TF_SetAttrShape                 Draft text int64* int
    void      TF_SetAttrShapeList             Draft text Array int* int
    void      TF_SetAttrTensor                Draft text Tensor Status
    void      TF_SetAttrTensorList            Draft text Array int Status
    void      TF_SetAttrFuncName              Draft text Data size
    Operation TF_FinishOperation              Draft Status

    text      TF_OperationName                Operation
    text      TF_OperationOpType              Operation
    text      TF_OperationDevice              Operation
    int       TF_OperationNumOutputs          Operation
    int       TF_OperationOutputType          Output
    int       TF_OperationNumInputs           Operation
    Output    TF_OperationInput               Input
    int       TF_OperationInputListLength     Operation text Status
    int       TF_OperationNumControlInputs    Operation
    int       TF_OperationGetControlInputs    Operation Array int
    void      TF_OperationGetAttrValueProto   Operation text Buffer Status
    void      TF_OperationToNodeDef           Operation Buffer Status

    Options   TF_NewSessionOptions
    void      TF_SetTarget                    Options text
    void      TF_SetConfig                    Options Data size Status
    void      TF_DeleteSessionOptions         Options
    Session   TF_NewSession                   Graph Options Status
    void      TF_CloseSession                 Session Status
    void      TF_DeleteSession                Session Status
    void      TF_SessionRun                   Session Buffer Output* Array int Output* Array int \
                                              Array int Buffer Status
"""
_SIGNATURES = {
    words[1]: [words[0], *words[2:]] for words in map(str.split, _DECLARATIONS.split("\n")) if words
}

__all__ = ["TF_Buffer", "TF_Input", "TF_Output", *_SIGNATURES]

_C_TYPES: dict[str, Any] = {
    "void": None,
    "byte": c_ubyte,
    "int": c_int,
    "int64": c_int64,
    "size": c_size_t,
    "float": c_float,
    "text": c_char_p,
    "Input": TF_Input,
    "Output": TF_Output,
}

_SETTING = "OWL_TENSORFLOW_LIBRARY"
_IN_THE_WHEEL = ("libtensorflow_cc.so.2", "libtensorflow_cc.2.dylib")


def _c_type(name: str) -> Any:
    return POINTER(_C_TYPES[name[:-1]]) if name.endswith("*") else _C_TYPES.get(name, c_void_p)


def _path() -> str:
    if chosen := os.environ.get(_SETTING):
        return chosen
    wheel = importlib.util.find_spec("tensorflow")  # which doesn't import it
    for folder in (wheel and wheel.submodule_search_locations) or ():
        for name in _IN_THE_WHEEL:
            if (path := Path(folder, name)).exists():
                return str(path)
    raise ImportError(
        "owl.tensorflow needs TensorFlow's library. Install the extra `tensorflow`, or set "
        f"{_SETTING} to the path of a libtensorflow"
    )


@cache
def _library() -> ctypes.CDLL:
    path = _path()
    try:
        # If its symbols were global, they would crash PyTorch and JAX.
        return ctypes.CDLL(path, ctypes.RTLD_LOCAL)
    except OSError as error:
        raise ImportError(
            f"TensorFlow's library can't be loaded from {path}: {error}. Install TensorFlow, "
            f"and leave {_SETTING} unset or set it to the path of a working libtensorflow"
        ) from None


def __getattr__(name: str) -> Any:
    if name not in _SIGNATURES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    function = getattr(_library(), name, None)
    if function is None:
        raise ImportError(f"{_path()} lacks {name}, so it is not a recent TensorFlow 2 library")
    function.restype, *function.argtypes = map(_c_type, _SIGNATURES[name])
    globals()[name] = function
    return function


def __dir__() -> list[str]:
    return __all__
