"""A TF_Graph and its operations: the untyped layer under `Graph` and `Node`."""

from __future__ import annotations

import ctypes
import itertools
import re
import threading
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

from owl._interchange.walking import flattened
from owl.tensorflow import capi
from owl.tensorflow._raw.attributes import decoded, normalised, setter
from owl.tensorflow._raw.calls import (
    Owned,
    buffer_of,
    c_array,
    c_text,
    checked,
    threads,
    written_by,
)
from owl.tensorflow._raw.signatures import Signature, parsed
from owl.tensorflow._raw.tensors import as_array
from owl.tensorflow._raw.types import REFERENCE, Sizes, Type
from owl.tensorflow._raw.wire import Message

_VALID_NAME = re.compile(r"[A-Za-z0-9.][A-Za-z0-9_./>-]*")

next_id = itertools.count().__next__


@cache
def _type_numbered(code: int) -> Type:
    return Type(code % REFERENCE)


class Output(NamedTuple):
    """One output of an operation. For an operation that has none, position 0."""

    operation: Operation
    position: int

    def __str__(self) -> str:
        return self.operation.name + (f":{self.position}" if self.position else "")

    @property
    def type(self) -> Type:
        """The type of the elements."""
        codes = self.operation.type_codes
        return _type_numbered(codes[self.position]) if codes else Type.UNIT

    @property
    def is_reference(self) -> bool:
        """Whether it is the storage of a variable, as a VariableV2's output is."""
        return self.operation.type_codes[self.position] > REFERENCE

    def as_c(self) -> capi.TF_Output:
        """Describe it to the C API, which may then assume that it exists."""
        if not self.operation.type_codes:
            raise TypeError(
                f"{str(self)!r} is a {self.operation.op_name}, which has no value; it can only be "
                "a target or a control input"
            )
        return capi.TF_Output(self.operation.address, self.position)

    def shape(self) -> Sizes:
        """Ask for the inferred shape."""
        graph, output = self.operation.graph._pointer(), self.as_c()
        rank = checked(capi.TF_GraphGetTensorNumDims, graph, output)
        if rank < 0:
            return None
        sizes = (ctypes.c_int64 * rank)()
        checked(capi.TF_GraphGetTensorShape, graph, output, sizes, rank)
        return tuple(None if n < 0 else n for n in sizes)


class Operation:
    """A TF_Operation. Whatever reads it must hold its graph's pointer meanwhile."""

    def __init__(self, graph: RawGraph, address: int) -> None:
        self.graph, self.address, self.id = graph, address, next_id()
        self.name: str = capi.TF_OperationName(address).decode()
        self.op_name: str = capi.TF_OperationOpType(address).decode()
        self.type_codes: list[int] = [
            capi.TF_OperationOutputType(capi.TF_Output(address, i))
            for i in range(capi.TF_OperationNumOutputs(address))
        ]
        # Whether it is known to give the same values in every run.
        self.is_constant = self.op_name == "Const"
        # Whether Python has seen values that follow from it, which a feed would not change.
        self.was_evaluated = False

    @property
    def signature(self) -> Signature:
        """What its kind takes and gives."""
        return self.graph._signature(self.op_name)

    @property
    def outputs(self) -> list[Output]:
        """Its outputs."""
        return [Output(self, position) for position in range(len(self.type_codes))]

    @cached_property
    def inputs(self) -> list[Output]:
        """Its inputs, with the lists among them flattened."""
        _held = self.graph._pointer()
        count = capi.TF_OperationNumInputs(self.address)
        sources = [capi.TF_OperationInput(capi.TF_Input(self.address, i)) for i in range(count)]
        return [Output(self.graph._at(source.oper), source.index) for source in sources]

    @cached_property
    def control_inputs(self) -> list[Operation]:
        """The operations that must run first."""
        _held = self.graph._pointer()
        addresses = (ctypes.c_void_p * capi.TF_OperationNumControlInputs(self.address))()
        capi.TF_OperationGetControlInputs(self.address, addresses, len(addresses))
        return [self.graph._at(address) for address in addresses]

    def grouped_inputs(self) -> list[Output | list[Output]]:
        """Return its inputs as its signature arranges them."""
        _held, remaining = self.graph._pointer(), iter(self.inputs)
        grouped: list[Output | list[Output]] = []
        for argument in self.signature.inputs:
            count = checked(capi.TF_OperationInputListLength, self.address, argument.name.encode())
            items = list(itertools.islice(remaining, count))
            grouped.append(items if argument.is_list else items[0])
        return grouped

    def attribute(self, name: str) -> Any:
        """Read an attribute of its signature, which may have been inferred or be a default."""
        _held = self.graph._pointer()
        value = written_by(capi.TF_OperationGetAttrValueProto, self.address, name.encode())
        return decoded(self.signature.kinds[name], Message(value))

    def attributes(self) -> dict[str, Any]:
        """Read all the attributes of its signature."""
        return {name: self.attribute(name) for name in self.signature.kinds}


class RawGraph:
    """Owns a TF_Graph. Its members are private because the public `Graph` inherits them."""

    def __init__(self) -> None:
        threads.require()
        self._owned: Owned | None = Owned(capi.TF_NewGraph(), capi.TF_DeleteGraph)
        self._lock = threading.RLock()
        self._operations: dict[int, Operation] = {}
        self._signatures: dict[str, Signature] = {}
        self._functions: dict[str, bytes] = {}  # those that owl added, each as a GraphDef

    def _pointer(self) -> Owned:
        """Return the TF_Graph, which stays valid while the result is held."""
        threads.require()
        if (owned := self._owned) is None or not owned.address:
            raise ValueError("the graph is closed")
        return owned

    def _signature(self, op_name: str) -> Signature:
        if op_name not in self._signatures:
            name = c_text(op_name, "op_name")
            self._signatures[op_name] = parsed(
                written_by(capi.TF_GraphGetOpDef, self._pointer(), name)
            )
        return self._signatures[op_name]

    def _at(self, address: int) -> Operation:
        """Wrap an address that TensorFlow gave for this graph."""
        known = self._operations.get(address)
        return known or self._operations.setdefault(address, Operation(self, address))

    def _named(self, name: str) -> Operation | None:
        graph = self._pointer()
        address = capi.TF_GraphOperationByName(graph, c_text(name, "a node's name"))
        return self._at(address) if address else None

    def _all(self) -> list[Operation]:
        graph, position = self._pointer(), ctypes.c_size_t()
        with self._lock:
            addresses = iter(lambda: capi.TF_GraphNextOperation(graph, position), None)
            return list(map(self._at, addresses))

    def _import(self, graph_def: bytes) -> None:
        options = Owned(capi.TF_NewImportGraphDefOptions(), capi.TF_DeleteImportGraphDefOptions)
        checked(capi.TF_GraphImportGraphDef, self._pointer(), buffer_of(graph_def), options)

    def _add(
        self,
        name: str,
        op_name: str,
        inputs: Sequence[Output | list[Output]],
        control_inputs: Sequence[Operation],
        attributes: Mapping[str, Any],
    ) -> Operation:
        """Add an operation of this graph's outputs and of normalised attributes.

        Everything is prepared first, since the C API can't abandon an unfinished operation.
        """
        graph, signature = self._pointer(), self._signature(op_name)
        signature.require_kernel(signature.resolved(types_of(inputs), attributes))
        setters = {key: setter(signature.kinds[key], value) for key, value in attributes.items()}
        sources = [c_outputs(x) if isinstance(x, list) else x.as_c() for x in inputs]
        with self._lock:
            name = self._unused(name)
            if op_name == "VarHandleOp" and not attributes.get("shared_name"):
                setters["shared_name"] = setter("string", name)  # or all would be one variable
            draft = capi.TF_NewOperation(graph, op_name.encode(), name.encode())
            for source in sources:
                if isinstance(source, capi.TF_Output):
                    capi.TF_AddInput(draft, source)
                else:
                    capi.TF_AddInputList(draft, source, len(source))
            for earlier in control_inputs:
                capi.TF_AddControlInput(draft, earlier.address)
            for key, set_attribute in setters.items():
                set_attribute(draft, key.encode())
            operation = self._at(checked(capi.TF_FinishOperation, draft))
        operation.inputs, operation.control_inputs = flattened(inputs), list(control_inputs)
        operation.is_constant = (
            not signature.is_stateful
            and not op_name.startswith("Placeholder")
            and all(x.is_constant for x in prerequisites(operation))
        )
        return operation

    def _unused(self, name: str) -> str:
        if not _VALID_NAME.fullmatch(c_text(name, "a node's name").decode()):
            raise ValueError(
                f"{name!r} can't name a node: use letters, digits and '.' and, after the first, "
                "'_', '-' and '/'"
            )
        unique = name
        while self._named(unique):
            unique = f"{name}-{next_id()}"
        return unique


def checked_attributes(signature: Signature, given: Mapping[str, Any]) -> dict[str, Any]:
    """Normalise attributes. TensorFlow would ignore one with a misspelt name."""
    attributes = {}
    for name, value in given.items():
        if name not in signature.kinds:
            raise TypeError(
                f"{signature.name} has no attribute {name!r}, only {list(signature.kinds)}"
            )
        try:
            if (signature.name, name) == ("Const", "value") and "dtype" in given:
                value = as_array(value, Type(given["dtype"]))  # shape inference trusts the dtype
            attributes[name] = normalised(signature.kinds[name], value)
        except (TypeError, ValueError, OverflowError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"the attribute {name!r} of {signature.name}: {error}") from None
    return attributes


def types_of(inputs: Iterable[Output | list[Output]]) -> list[Type | list[Type]]:
    """List the types of some inputs, grouped as they are."""
    return [[item.type for item in x] if isinstance(x, list) else x.type for x in inputs]


def c_outputs(outputs: Iterable[Output]) -> Any:
    """Make a C array of outputs."""
    return c_array(capi.TF_Output, [output.as_c() for output in outputs])


def prerequisites(operation: Operation) -> list[Operation]:
    """List the operations that run just before one."""
    return [*(x.operation for x in operation.inputs), *operation.control_inputs]
