"""owl's graphs and networks as ONNX models."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from owl._handle.object_arrays import ObjectArrayWarning
from owl._interchange.exporting import output_names, require_a_pure_function
from owl.graph import Graph
from owl.neural import Sequential
from owl.neural._model.ports import Ports
from owl.onnx._emit import guards, windows
from owl.onnx._emit.fitting import FreeSizes, Misfit, generalise, outline
from owl.onnx._emit.graphs import emitted
from owl.onnx._emit.guards import Question
from owl.onnx._emit.nodes import Body, in_order
from owl.onnx._emit.writing import serialised
from owl.onnx._read.importing import import_graph
from owl.onnx._trials import Sizes, Trials

_TOLERANCE = 1e-3  # of an output's largest element; a model that takes other steps is far beyond it


def export_graph(graph: Graph) -> bytes:
    """Turn an owl graph into an ONNX model, which other runtimes run without owl.

    Parameters
    ----------
    graph : owl.graph.Graph
        Variables that are not inputs are stored as constants, with their present values.

    Returns
    -------
    bytes
        A model with an input under each input's name, and the outputs ``output_0``, ``output_1``
        and so on. Its shapes are the graph's.

    Raises
    ------
    NotImplementedError
        If the graph has updates, unseeded random draws, a `~owl.custom_op`, complex inputs or
        outputs, 2 GB of constants, or a primitive that ONNX can't express.

    Examples
    --------
    >>> graph = owl.compile(owl.grad(maths.l2norm)).graph(np.ones(2))
    >>> model = owl.onnx.export_graph(graph)
    >>> owl.onnx.import_graph(model)(np.array([3.0, 4.0]))
    [array([0.6, 0.8])]
    """
    outputs = output_names(graph)
    with _refusing("export_graph"):
        main = emitted(graph)
        for node in in_order(main.results):
            if "window" in node.attributes:
                windows.settle([node])
        return serialised(main, [x.name for x in graph.inputs], outputs)


def export_network(net: Sequential) -> bytes:
    """Turn a network's prediction into an ONNX model, which takes a batch of any size.

    Each None in the network's ``input_shape`` is a free size too.

    Parameters
    ----------
    net : owl.neural.Sequential
        Its present weights are stored in the model.

    Returns
    -------
    bytes
        A model from ``input`` to ``output``. The arrays of a tuple are numbered, as in ``input_0``,
        and those of a dict are named by their keys. Tokens for an `~owl.neural.Embedding` are
        int64, and other inputs have the network's dtype.

    Raises
    ------
    NotImplementedError
        As `export_graph` does, and if a layer of yours branches on its input or on a free size.

    Examples
    --------
    >>> net = owl.neural.Sequential([owl.neural.GRU(4)], input_shape=(None, 3))
    >>> run = owl.onnx.import_graph(owl.onnx.export_network(net))
    >>> run(np.ones((2, 10, 3), np.float32))[0].shape
    (2, 4)
    """
    if not isinstance(net, Sequential):
        raise TypeError(
            f"export_network: expected an owl.neural.Sequential, but got {type(net).__name__}; for "
            "a function, pass owl.compile(f).graph(*args) to export_graph"
        )
    inputs, outputs = _names(net._model.inputs, net._model.outputs)
    with _refusing("export_network"):
        trials = Trials(net)
        bodies, questions = _alike(trials)
        main, sizes = bodies[0], generalise(bodies)
        _declare(main, sizes, trials)
        model = serialised(main, inputs, outputs)
        if not net._model.users_code:
            return model
        run, harmless = import_graph(model), set[int]()
        for special in trials.special():
            if _is_verified(run, trials, special) and questions[0]:
                harmless.update(guards.crossed(questions[0], trials.questions(special)))
        is_guarded = guards.guard(main, sizes, questions, harmless)
        return serialised(main, inputs, outputs) if is_guarded else model


def _names(inputs: Ports, outputs: Ports) -> tuple[list[str], list[str]]:
    """Name the arrays by their keys alone, unless two would share a name."""

    def listed(ports: Ports, stem: str, by_key: bool) -> list[str]:
        if ports.is_single:
            return [stem]
        is_bare = by_key and isinstance(ports.nest, dict) and all(ports.names)
        return [name if is_bare else f"{stem}_{name}" for name in ports.names]

    for by_key in (True, False):
        names = listed(inputs, "input", by_key), listed(outputs, "output", by_key)
        if len({*names[0], *names[1]}) == sum(map(len, names)):
            return names
    raise ValueError(f"export_network: inputs and outputs need distinct names, unlike {names}")


def _declare(main: Body, sizes: FreeSizes, trials: Trials) -> None:
    """Put names in the tensors' shapes for the free sizes. Those that must be equal share one."""
    numbers = {i: number for number, group in enumerate(sorted(trials.groups)) for i in group}
    labels = ["batch", *(f"size_{numbers[i]}" for i in sorted(numbers))]
    by_series = {
        series: label
        for x, shape in zip(main.arguments, trials.shapes(labels), strict=True)
        for series, label in zip(sizes.of_tensors[x], shape, strict=True)
    }
    for x, shape in sizes.of_tensors.items():
        x.shape = tuple(n[0] if len(set(n)) == 1 else by_series.get(n) for n in shape)


def _alike(trials: Trials) -> tuple[list[Body], list[list[Question]]]:
    """List each trial's nodes and questions, but stop at the first that takes other steps."""
    bodies: list[Body] = []
    questions: list[list[Question]] = []
    steps = None
    for sizes, graph in trials:
        require_a_pure_function(graph)
        bodies.append(emitted(graph, trials.weights, has_free_sizes=True))
        # Layers that asked nothing the first time have no reason to start.
        questions.append(trials.questions(sizes) if all(questions) else [])
        own = outline(bodies[-1]), [guards.outline(x.formula) for x in questions[-1]]
        if own != (steps := steps or own):
            raise Misfit("its layers take other steps for other sizes")
    return bodies, questions


def _is_verified(run: Any, trials: Trials, sizes: Sizes) -> bool:
    """Require a model to agree with its network on made-up inputs, if that takes these sizes."""
    rng, shapes = np.random.default_rng(0), trials.shapes(sizes)
    for draw in (rng.random, lambda shape: rng.integers(2, size=shape)):  # which may be tokens
        inputs = [
            rng.integers(2, size=shape) if dtype.kind == "i" else draw(shape).astype(dtype)
            for shape, dtype in zip(shapes, trials.dtypes, strict=True)
        ]
        try:
            expected = list(map(np.asarray, trials.outputs(inputs, trials.weights)))
        except Exception:  # the network doesn't take these, so its model needn't either
            continue
        try:
            agree = all(map(_are_close, run(*inputs), expected))
        except (IndexError, ValueError):
            agree = False
        if not agree:
            raise Misfit(f"its layers take other steps for inputs of shapes {shapes}")
        return True
    return False


def _are_close(actual: Any, expected: Any) -> bool:
    numbers = expected.astype(float)
    gap = _TOLERANCE * np.abs(numbers[np.isfinite(numbers)]).max(initial=0)
    return actual.shape == expected.shape and np.allclose(actual, numbers, 0, gap, equal_nan=True)


@contextmanager
def _refusing(caller: str) -> Iterator[None]:
    try:
        yield
    except Misfit as error:
        raise NotImplementedError(
            f"{caller}: no one model serves every size, since {error}. For fixed sizes, pass "
            "owl.compile(lambda x: net.apply(net.parameters, x)).graph(x) to export_graph"
        ) from None
    except (NotImplementedError, ObjectArrayWarning) as error:
        raise NotImplementedError(f"{caller}: {error}") from error.__cause__
