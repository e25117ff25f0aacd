"""Add a graph to another's library, as a function."""

from collections.abc import Sequence

from owl.tensorflow import capi
from owl.tensorflow._raw.calls import Owned, checked, written_by
from owl.tensorflow._raw.operations import Output, RawGraph, c_outputs
from owl.tensorflow._raw.wire import FUNCTION, LIBRARY, NAME, SIGNATURE, Message, encoded

_EVERY_OPERATION = -1


def add_function(
    graph: RawGraph, body: RawGraph, inputs: Sequence[Output], outputs: Sequence[Output]
) -> str:
    """Add a function, and those that it calls. Return its name, which is a hash of what it does."""
    address = checked(
        capi.TF_GraphToFunction,
        *(body._pointer(), b"owl", True, _EVERY_OPERATION, None),
        *(len(inputs), c_outputs(inputs), len(outputs), c_outputs(outputs)),
        *(None, None, None),  # the outputs' names, options and a description
    )
    definition = written_by(capi.TF_FunctionToFunctionDef, Owned(address, capi.TF_DeleteFunction))
    name = Message(definition).messages(SIGNATURE)[0].text(NAME)
    functions = body._functions | {name: encoded(LIBRARY, encoded(FUNCTION, definition))}
    with graph._lock:
        graph._import(b"".join(x for key, x in functions.items() if key not in graph._functions))
        graph._functions = functions | graph._functions
    return name
