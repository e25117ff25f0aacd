"""A TF_Session: the untyped layer under `Session`, and the values of constant nodes."""

import ctypes
from collections.abc import Callable, Mapping, Sequence

from owl._interchange.walking import in_order
from owl.tensorflow import capi
from owl.tensorflow._raw.calls import Owned, c_array, c_text, checked, threads, written_by
from owl.tensorflow._raw.operations import (
    Operation,
    Output,
    RawGraph,
    c_outputs,
    prerequisites,
)
from owl.tensorflow._raw.tensors import Array, to_array, to_tensor
from owl.tensorflow._raw.wire import NODE, VERSIONS, encoded

# Parts of a ConfigProto. Without the first, one operation that has no kernel fails every run.
_PLACE_PRUNED_GRAPH = encoded(10, encoded(6, 1))
_ON_THE_CALLING_THREAD = encoded(5, -1)  # inter_op_parallelism_threads
_NO_META_OPTIMISER = encoded(10, encoded(10, encoded(19, 1)))
_NO_FOLDING = encoded(10, encoded(3, encoded(3, -1)))  # opt_level L0


class RawSession:
    """Owns a TF_Session, which keeps its TF_Graph alive."""

    def __init__(self, graph: RawGraph, config: bytes, target: str) -> None:
        pointer, config = graph._pointer(), _PLACE_PRUNED_GRAPH + config
        options = Owned(capi.TF_NewSessionOptions(), capi.TF_DeleteSessionOptions)
        capi.TF_SetTarget(options, c_text(target, "target"))
        checked(capi.TF_SetConfig, options, config, len(config))
        threads.have_started = True
        self._owned = Owned(checked(capi.TF_NewSession, pointer, options), _deleter())

    def run(
        self, fetches: Sequence[Output], feeds: Mapping[Output, Array], targets: Sequence[Operation]
    ) -> list[Array]:
        """Run on this graph's outputs, and on arrays that fit them."""
        fed = list(map(to_tensor, feeds.values()))
        fetched = (ctypes.c_void_p * len(fetches))()
        checked(
            capi.TF_SessionRun,
            self._owned,
            None,
            *(c_outputs(feeds), c_array(ctypes.c_void_p, [x.address for x in fed]), len(fed)),
            *(c_outputs(fetches), fetched, len(fetches)),
            *(c_array(ctypes.c_void_p, [x.address for x in targets]), len(targets)),
            None,
        )
        tensors = [Owned(address, capi.TF_DeleteTensor) for address in fetched]
        return list(map(to_array, tensors))

    def close(self) -> None:
        """Cancel the runs in progress, and refuse further ones."""
        if self._owned.address and not threads.are_lost:
            checked(capi.TF_CloseSession, self._owned)


def _deleter() -> Callable[[int], object]:
    """Make a function that needs no globals, which may be gone when it is called at exit."""
    new_status, delete_status = capi.TF_NewStatus, capi.TF_DeleteStatus
    delete_session = capi.TF_DeleteSession

    def delete(session: int) -> None:
        delete_session(session, status := new_status())
        delete_status(status)

    return delete


def value_of(output: Output) -> Array:
    """Compute an output that is the same in every run."""
    operation = output.operation
    if not operation.is_constant:
        raise TypeError(
            f"the node {str(output)!r} has no value until a session runs it. Fetch it with "
            "Session.run, or choose with owl.maths.where in place of a branch"
        )
    value = peek(output)
    for needed in in_order([operation], prerequisites):
        needed.was_evaluated = True
    return value


def peek(output: Output) -> Array:
    """Compute a constant output for a purpose that a later feed would not defeat."""
    operation = output.operation
    if operation.op_name == "Const":
        value: Array = operation.attribute("value")
        return value
    # A session first copies its whole graph, so it gets one with only what is needed.
    graph = operation.graph._pointer()
    parts = [encoded(VERSIONS, written_by(capi.TF_GraphVersions, graph))]
    parts += operation.graph._functions.values()
    for needed in in_order([operation], prerequisites):
        parts.append(encoded(NODE, written_by(capi.TF_OperationToNodeDef, needed.address)))
    excerpt = RawGraph()
    try:
        excerpt._import(b"".join(parts))
        copy = excerpt._named(operation.name)
        assert copy is not None
        session = RawSession(excerpt, _ON_THE_CALLING_THREAD + _NO_META_OPTIMISER + _NO_FOLDING, "")
        return session.run([Output(copy, output.position)], {}, [])[0]
    finally:
        excerpt._owned = None
