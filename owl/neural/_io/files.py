"""Networks in safetensors files. The manual's page on networks specifies the format."""

import difflib
import json
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from owl._util.atomic import write_atomically
from owl._util.ranges import WHOLE
from owl.neural._extras import extra
from owl.neural._io.description import describe
from owl.neural._layers.scope import PARAMETERS, STATE
from owl.neural._model import Arrays, Model, Weights

Path = str | os.PathLike[str]

FORMAT, VERSION = "owl.neural", 1
MEASURED = "measured"  # a checkpoint's outputs and targets: the only group that isn't weights
_MOST_FAULTS = 6  # in one message


class Contents(NamedTuple):
    """What a file holds."""

    header: dict[str, Any]
    groups: dict[str, Arrays]  # a tensor is stored under "group/name"

    @classmethod
    def of(cls, model: Model, weights: Weights) -> "Contents":
        """Describe a network."""
        header = {"network": describe(model), "seed": weights.seed, "steps": weights.steps}
        return cls(header, {PARAMETERS: weights.parameters, STATE: weights.state})

    def weights(self, model: Model, prefix: str = "") -> Weights:
        """Return the network's weights, or another set of them that a checkpoint keeps."""
        parameters, state = (self.groups.get(prefix + kind, {}) for kind in (PARAMETERS, STATE))
        seed, steps = (WHOLE.read("the header", k, self.header[k]) for k in ("seed", "steps"))
        return model.conforming(Weights(parameters, state, seed, steps))

    def some_weights(self, model: Model, names: dict[str, dict[str, str]]) -> list[Arrays]:
        """Return some parameters and some state, given each one's name in the file, by kind."""
        found, faults = [], list[str]()
        for kind in (PARAMETERS, STATE):
            stored = self.groups.get(kind, {})
            for ours, theirs in names[kind].items():
                shape = model.shapes[kind][ours]
                if theirs not in stored:
                    near = difflib.get_close_matches(str(theirs), stored, 1) if not faults else []
                    faults.append(
                        f"{theirs!r} is missing" + "".join(f" (it has {x!r})" for x in near)
                    )
                elif stored[theirs].shape != shape:
                    faults.append(f"{theirs!r} has shape {stored[theirs].shape}, and not {shape}")
            found.append({ours: stored.get(theirs) for ours, theirs in names[kind].items()})
        if faults:
            more = [f"and {len(faults) - _MOST_FAULTS} more"] * (len(faults) > _MOST_FAULTS)
            raise ValueError(
                f"the file doesn't fit: {'; '.join(faults[:_MOST_FAULTS] + more)}. Leave those "
                "out with only=, or give their names in the file with rename="
            )
        pairs = zip((PARAMETERS, STATE), found, strict=True)
        return [model.converted(kind, arrays, copy=True, names=arrays) for kind, arrays in pairs]


def safetensors(part: str = "") -> Any:
    """Import the package, or a part of it."""
    return extra(f"safetensors{part}", "saving and loading networks")


def write(path: Path, contents: Contents) -> None:
    """Replace a file, once the new one is complete."""
    tensors = {
        f"{group}/{name}": np.asarray(array, order="C")
        for group, arrays in contents.groups.items()
        for name, array in arrays.items()
    }
    header = json.dumps(contents.header, separators=(",", ":"), default=_as_plain)
    metadata = {"format": FORMAT, "version": str(VERSION), "header": header}
    metadata["checksum"] = _checksum(header, tensors)
    write_atomically(path, [safetensors(".numpy").save(tensors, metadata)])


def _as_plain(item: Any) -> Any:
    """Convert what a callback has added to the history."""
    if isinstance(item, np.ndarray | np.generic) and item.dtype.char in "?bBhHiIlLqQefd":
        return item.tolist()
    raise TypeError(f"a checkpoint's history can hold real numbers, but not {item!r}")


def read(path: Path) -> Contents:
    """Read and verify a file. Call this, and interpret the result, within `reading`."""
    package = safetensors()
    open(path, "rb").close()  # for Python's own errors, which name the file
    try:
        with package.safe_open(os.fspath(path), "numpy") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != FORMAT:
                raise ValueError("this safetensors file is not a network that owl saved")
            if metadata["version"] != str(VERSION):
                raise ValueError(
                    f"the file's format is version {metadata['version']}, which needs a newer owl"
                )
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except package.SafetensorError as error:
        raise ValueError(f"the file is damaged, or is not a saved network ({error})") from None
    if metadata["checksum"] != _checksum(metadata["header"], tensors):
        raise ValueError("the file is damaged: its checksum doesn't match its content")
    groups: dict[str, Arrays] = {}
    for key, tensor in tensors.items():
        group, _, name = key.partition("/")
        if tensor.dtype.kind != "f" and group != MEASURED:
            raise ValueError(f"the file is damaged: {key!r} holds {tensor.dtype}, and not floats")
        groups.setdefault(group, {})[name] = np.require(
            tensor, requirements=["ALIGNED", "WRITEABLE"]
        )
    return Contents(json.loads(metadata["header"]), groups)


def _checksum(header: str, tensors: Arrays) -> str:
    """Cover all that safetensors itself would let change unnoticed."""
    total = zlib.crc32(header.encode())
    for name, tensor in sorted(tensors.items()):
        label = f"{name} {tensor.dtype.name} {','.join(map(str, tensor.shape))}"
        data = tensor.astype(tensor.dtype.newbyteorder("<"), copy=False)
        total = zlib.crc32(data.reshape(-1), zlib.crc32(label.encode(), total))
    return f"{total:08x}"


@contextmanager
def naming(caller: str, path: Path, kind: type[ValueError] = ValueError) -> Iterator[None]:
    """Have errors of some kind name the file."""
    try:
        yield
    except kind as error:
        raise ValueError(f"{caller}: {os.fspath(path)}: {error}") from None


@contextmanager
def reading(caller: str, path: Path) -> Iterator[None]:
    """Turn whatever a file's content causes into a ValueError that names the file."""
    with naming(caller, path):
        try:
            yield
        except (TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
            raise ValueError(f"the file is damaged, or needs a newer owl: {error!r}") from None
