"""The functions in a GraphDef's library, each as a graph of its own."""

from collections.abc import Sequence
from functools import cached_property

from owl.tensorflow._graph import Graph
from owl.tensorflow._raw.types import Type
from owl.tensorflow._raw.wire import (
    FUNCTION,
    INPUT,
    LIBRARY,
    NAME,
    NODE,
    SIGNATURE,
    VERSIONS,
    Message,
    encoded,
)

_BODY, _RETURNS = 3, 4  # in a FunctionDef
_ARGUMENTS, _RESULTS = 2, 3  # in an OpDef
_OP, _ATTRIBUTE = 2, 5  # in a NodeDef
_KEY, _VALUE = 1, 2  # in an entry of a map
_LIST, _TYPE, _FUNC = 1, 6, 10  # in an AttrValue
_FUNCS = 9  # in its list


class Library:
    """Reads a GraphDef that TensorFlow has accepted, once a function is asked for."""

    def __init__(self, graph_def: bytes) -> None:
        self._graph_def = graph_def

    @cached_property
    def _contents(self) -> tuple[dict[str, Message], bytes]:
        fields = Message(self._graph_def).fields
        functions = Message(b"".join(fields[LIBRARY])).messages(FUNCTION)
        named = {x.text(NAME): f for f in functions for x in f.messages(SIGNATURE)}
        return named, encoded(VERSIONS, b"".join(fields[VERSIONS]))

    def has_assertions(self, name: str) -> bool:
        """Tell whether a function, or one that it calls, has an assertion."""
        functions, _ = self._contents
        unvisited = [name]
        for function in unvisited:
            nodes = functions[function].messages(_BODY) if function in functions else []
            if any(node.text(_OP) == "Assert" for node in nodes):
                return True
            unvisited += {x for node in nodes for x in _called_by(node)}.difference(unvisited)
        return False

    def body(self, name: str, types: Sequence[Type]) -> tuple[Graph, list[str], list[str]]:
        """Return a function's graph for these types, and the names of its inputs and outputs."""
        functions, versions = self._contents
        if name not in functions:
            raise ValueError(f"import_graph: the graph calls {name!r}, which its library lacks")
        signature, nodes = functions[name].messages(SIGNATURE)[0], functions[name].messages(_BODY)
        op_names, graph = {node.text(NAME): node.text(_OP) for node in nodes}, Graph()

        def renamed(source: str) -> str:
            """Turn ``node:result:index`` into ``node:position``."""
            if ":" not in source:
                return source
            node, result, index = source.split(":")
            # Of the operations that are translated, none has an output after a list of them.
            results = [output.name for output in graph._signature(op_names[node]).outputs]
            return f"{node}:{results.index(result) + int(index)}"

        inputs = [argument.text(NAME) for argument in signature.messages(_ARGUMENTS)]
        parts = [versions, *map(_placeholder, inputs, types)]
        for node in nodes:
            sources = [renamed(source.decode()) for source in node.fields[INPUT]]
            parts.append(_node(node.text(NAME), node.text(_OP), sources, node.fields[_ATTRIBUTE]))
        graph._import(b"".join(parts))
        returns = {x.text(_KEY): x.text(_VALUE) for x in functions[name].messages(_RETURNS)}
        outputs = [renamed(returns[result.text(NAME)]) for result in signature.messages(_RESULTS)]
        return graph, inputs, outputs


def _called_by(node: Message) -> list[str]:
    values = [value for x in node.messages(_ATTRIBUTE) for value in x.messages(_VALUE)]
    listed = [f for value in values for x in value.messages(_LIST) for f in x.messages(_FUNCS)]
    return [f.text(NAME) for f in (*listed, *(f for x in values for f in x.messages(_FUNC)))]


def _placeholder(name: str, element: Type) -> bytes:
    dtype = encoded(_KEY, b"dtype") + encoded(_VALUE, encoded(_TYPE, element.value))
    return _node(name, "Placeholder", [], [dtype])


def _node(name: str, op_name: str, inputs: Sequence[str], attributes: Sequence[bytes]) -> bytes:
    fields = [encoded(NAME, name.encode()), encoded(_OP, op_name.encode())]
    fields += [encoded(INPUT, source.encode()) for source in inputs]
    fields += [encoded(_ATTRIBUTE, attribute) for attribute in attributes]
    return encoded(NODE, b"".join(fields))
