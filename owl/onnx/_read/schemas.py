"""What the standard says about each operator: its signature, its types and its definition."""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from onnx import AttributeProto, defs, helper

from owl._interchange.steps import Step
from owl.backends._protocol import DType, Shape

Type = tuple[DType, Shape] | None  # of an input, which may be left out

_SINGLE = defs.OpSchema.FormalParameterOption.Single
_OPTIONAL = defs.OpSchema.FormalParameterOption.Optional


def domain_of(holder: Any) -> str:
    """Name the domain of a node or an opset. The standard one is the empty string."""
    return "" if holder.domain == "ai.onnx" else str(holder.domain)


def schema_of(kind: str, domain: str, opsets: Mapping[str, int]) -> defs.OpSchema | None:
    """Find the form that an operator has in a model, if the package onnx knows it."""
    if not isinstance(kind, str) or not defs.has(kind, domain):
        return None
    if not 0 < opsets.get(domain, 0) < 2**31:
        raise ValueError(f"the model uses {kind}, but names no opset of the domain {domain!r}")
    if not domain and opsets[domain] > defs.onnx_opset_version():
        raise NotImplementedError(
            f"import_graph: the model has {kind} of opset {opsets[domain]}, but the package onnx "
            f"knows only {defs.onnx_opset_version()}; upgrade that, or export an older opset"
        )
    try:
        return defs.get_schema(kind, opsets[domain], domain)
    except defs.SchemaError:
        return None


def check(
    node: onnx.NodeProto, given: Mapping[str, AttributeProto], schema: Any, name: str
) -> None:
    """Refuse a node that doesn't fit its operator's signature."""
    where, attributes = f"{node.op_type} {name!r}", schema.attributes
    if not schema.min_input <= len(node.input) <= schema.max_input:
        raise ValueError(f"{where} can't have {len(node.input)} inputs")
    if not schema.min_output <= len(node.output) <= schema.max_output:
        raise ValueError(f"{where} can't have {len(node.output)} outputs")
    formals = schema.inputs
    for i, x in enumerate(node.input):
        if not x and (formal := formals[min(i, len(formals) - 1)]).option != _OPTIONAL:
            raise ValueError(f"{where} lacks its input {formal.name}")
    for key, x in given.items():
        if key not in attributes or x.type != attributes[key].type.value:
            raise ValueError(f"{where} has an attribute {key!r} that is unknown or of a wrong type")
    if missing := [key for key, x in attributes.items() if x.required and key not in given]:
        raise ValueError(f"{where} lacks the attributes {missing}")


def defaults(schema: defs.OpSchema) -> dict[str, AttributeProto]:
    """List the attributes that have a default."""
    return {key: x.default_value for key, x in schema.attributes.items() if x.default_value.type}


def changed(schema: defs.OpSchema, given: Mapping[str, AttributeProto]) -> set[str]:
    """Name the attributes that differ from their defaults."""
    usual, value = defaults(schema), helper.get_attribute_value
    return {key for key, x in given.items() if key not in usual or value(x) != value(usual[key])}


def likes(schema: defs.OpSchema) -> list[int | None]:
    """For each output, find an input that must have its type, if both are sure to be tensors."""
    tensors = {
        constraint.type_param_str
        for constraint in schema.type_constraints
        if all(x.startswith("tensor") for x in constraint.allowed_type_strs)
    }
    types = [x.type_str if x.option == _SINGLE else None for x in schema.inputs]
    return [
        types.index(y.type_str) if y.type_str in tensors and y.type_str in types else None
        for y in schema.outputs
    ]


def is_function(schema: defs.OpSchema) -> bool:
    """Tell whether the standard defines an operator by others."""
    return bool(schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]


def serialised(step: Step, given: Mapping[str, AttributeProto]) -> bytes:
    """Write a node with all its attributes spelt out."""
    inputs, outputs = ([str(x or "") for x in names] for names in (step.inputs, step.outputs))
    call = onnx.NodeProto(op_type=step.kind, input=inputs, output=outputs)
    for key, x in given.items():
        call.attribute.append(x)
        call.attribute[-1].name = key
    return bytes(call.SerializeToString())


def definition(schema: Any, opset: int, call: bytes, types: Sequence[Type]) -> Any:
    """Fetch the function that defines an operator, for a serialised node and its inputs."""
    fixed = schema.function_opset_versions
    versions = fixed or schema.context_dependent_function_opset_versions
    version = max((x for x in versions if x <= opset), default=min(versions))
    if fixed:
        return onnx.FunctionProto.FromString(schema.get_function_with_opset_version(version))
    protos = [_type_proto(x).SerializeToString() for x in types]
    try:
        data = schema.get_context_dependent_function_with_opset_version(version, call, protos)
    except (RuntimeError, onnx.shape_inference.InferenceError) as error:
        raise ValueError(str(error)) from None
    if not (function := onnx.FunctionProto.FromString(data)).node:
        raise ValueError("the standard doesn't define it for these attributes and inputs")
    return function


def _type_proto(x: Type) -> onnx.TypeProto:
    if x is None:
        return onnx.TypeProto()
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x[0]), x[1])
