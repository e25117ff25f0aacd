"""What TensorFlow's registry says of a kind of operation, and of its kernels."""

from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

from owl.tensorflow import capi
from owl.tensorflow._raw.attributes import decoded
from owl.tensorflow._raw.calls import Owned, checked, contents
from owl.tensorflow._raw.types import Type
from owl.tensorflow._raw.wire import Message


class NoKernelError(NotImplementedError):
    """TensorFlow would accept an operation, and then be unable to run it."""


class Argument(NamedTuple):
    """An input or an output. Its type is fixed, or is held by the attribute that is named."""

    name: str
    type: int
    type_attribute: str
    count_attribute: str
    types_attribute: str

    @property
    def is_list(self) -> bool:
        """Whether it stands for any number of tensors."""
        return bool(self.count_attribute or self.types_attribute)


class Signature(NamedTuple):
    """An OpDef. `kinds` has every attribute, and `defaults` those that decide types."""

    name: str
    inputs: list[Argument]
    outputs: list[Argument]
    kinds: dict[str, str]
    defaults: dict[str, Any]
    is_stateful: bool

    def resolved(
        self, types: Sequence[Type | list[Type]], given: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Check the form of the inputs, and add the attributes that follow from their types."""
        if [isinstance(x, list) for x in types] != [x.is_list for x in self.inputs]:
            listed = ", ".join(f"[{x.name}, ...]" if x.is_list else x.name for x in self.inputs)
            raise TypeError(f"{self.name} takes the inputs [{listed}]")
        found: dict[str, Any] = {}
        for argument, element in zip(self.inputs, types, strict=True):
            elements = element if isinstance(element, list) else [element]
            found.setdefault(argument.count_attribute, len(elements))
            found.setdefault(argument.types_attribute, tuple(elements))
            if elements:
                found.setdefault(argument.type_attribute, elements[0])
        return {**self.defaults, **found, **given}

    def output_type(self, index: int, attributes: Mapping[str, Any]) -> Type | None:
        """Foretell the type of an output: UNIT if there are none, None past the last."""
        position = 0
        try:
            for output in self.outputs:
                if output.types_attribute:
                    count = len(attributes[output.types_attribute])
                else:
                    count = attributes[output.count_attribute] if output.count_attribute else 1
                if position <= index < position + count:
                    if output.types_attribute:
                        return Type(attributes[output.types_attribute][index - position])
                    return Type(output.type or attributes[output.type_attribute])
                position += count
        except KeyError as missing:
            raise TypeError(f"{self.name} needs the attribute {missing}") from None
        return Type.UNIT if position == index == 0 else None

    def require_kernel(self, attributes: Mapping[str, Any]) -> None:
        """Refuse types that no CPU kernel takes."""
        chosen = tuple(
            (name, attributes[name])
            for name, kind in self.kinds.items()
            if kind in ("type", "list(type)") and name in attributes
        )
        if not _has_kernel(self.name, chosen):
            listed = ", ".join(f"{name}={element}" for name, element in chosen)
            raise NoKernelError(
                f"TensorFlow has no CPU kernel for {self.name}" + (listed and f" with {listed}")
            )


@lru_cache(maxsize=2048)
def parsed(op_def: bytes) -> Signature:
    """Read an OpDef."""
    message = Message(op_def)
    inputs, outputs = (
        [Argument(x.text(1), x.number(3), x.text(4), x.text(5), x.text(6)) for x in arguments]
        for arguments in (message.messages(2), message.messages(3))
    )
    kinds = {attribute.text(1): attribute.text(2) for attribute in message.messages(4)}
    defaults = {
        attribute.text(1): decoded(attribute.text(2), default)
        for attribute in message.messages(4)
        for default in attribute.messages(3)
        if attribute.text(2) in ("int", "type", "list(type)")
    }
    return Signature(message.text(1), inputs, outputs, kinds, defaults, bool(message.number(17)))


@cache
def _has_kernel(op_name: str, chosen: tuple[tuple[str, Any], ...]) -> bool:
    wanted = {
        name: {element.value for element in (types if isinstance(types, tuple) else [types])}
        for name, types in chosen
    }
    return any(
        all(wanted.get(name, allowed) <= allowed for name, allowed in constraints)
        for constraints in _cpu_kernels(op_name)
    )


@cache
def _cpu_kernels(op_name: str) -> list[list[tuple[str, set[int]]]]:
    """List, for each KernelDef, the types that it allows in each attribute."""
    address = checked(capi.TF_GetRegisteredKernelsForOp, op_name.encode())
    return [
        [
            (constraint.text(1), set(listed.numbers(6)))
            for constraint in kernel.messages(3)
            for listed in constraint.messages(2)[0].messages(1)
        ]
        for kernel in Message(contents(Owned(address, capi.TF_DeleteBuffer))).messages(1)
        if kernel.text(2) in ("CPU", "DEFAULT") and not kernel.text(5)  # the device; no label
    ]
