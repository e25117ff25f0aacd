"""Tell one experiment from another by what no setting shows: weights, code and batches."""

import re
import zlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from owl._primitives.random import Seed, default_generator, draw_key
from owl._util.ranges import WHOLE
from owl.neural._fit.facts import ABSENT, EMPTY_LIST, Facts, is_comparable, seed_of
from owl.neural._fit.streams import Stream
from owl.neural._model import Model, Weights

OPTIMISER = "the optimiser"

_OPTION = re.compile(r"(\.|\[')[a-zA-Z]\w*('\])?$")
_SIMPLE = re.compile(r"[-\d.e]+|True|False|'.*'")

Checksums = dict[str, str]


class AnotherRunError(ValueError):
    """A checkpoint belongs to another experiment."""

    def __init__(self, difference: str, cure: str = "") -> None:
        super().__init__(
            f"this is the checkpoint of another run: {difference}; {cure}"
            "remove the file, or choose another checkpoint"
        )


def checksums_of(weights: Weights) -> Checksums:
    """Sum up each weight."""
    groups = {"parameters": weights.parameters, "state": weights.state}
    return {
        f"{kind}/{name}": f"{zlib.crc32(np.ascontiguousarray(array).data):08x}"
        for kind, arrays in groups.items()
        for name, array in arrays.items()
    }


@dataclass
class Origin:
    """How a network came by its weights."""

    seed: int | None = None  # if the user chose it
    is_random: bool = False  # whether a second run of the program may draw other weights
    default_seed: str | None = None  # what `owl.seed` had been given, if that drew them
    # The networks that it was made of, whose weights were drawn at random: their models and seeds.
    sources: list[tuple[Model, int]] = field(default_factory=list)
    # The last `fit` with a checkpoint: the weights that it started and ended with, and the facts
    # about the user's code at its end. A further call may go on with that run.
    last_start: Checksums = field(default_factory=dict)
    last_end: Checksums = field(default_factory=dict)
    last_facts: dict[str, str] = field(default_factory=dict)

    def _owl_reads(self) -> list[tuple[object, str]]:
        return []

    def drawn_elsewhere(self, checksums: Checksums) -> list[str]:
        """Name the weights that are still as one of the `sources` drew them."""
        drawn: set[str] = set()
        for model, seed in self.sources:
            brought = tuple(f"{place}." for place in model.networks)
            first = checksums_of(model.initial_weights(seed)).items()
            drawn.update(x for name, x in first if not name.partition("/")[2].startswith(brought))
        return [name for name, checksum in checksums.items() if checksum in drawn]

    def require_same_start(
        self,
        model: Model,
        present: Weights,
        start: Checksums,
        stored: list[Weights],
        drawn: Collection[str],
    ) -> None:
        """Refuse weights that are neither those that a run started with, nor its own.

        Those that other networks had `drawn`, both then and now, may differ.
        """
        own = checksums_of(present)
        goes_on = own == self.last_end and start == self.last_start
        if goes_on or own in [start, *map(checksums_of, stored)]:
            return
        differing = [name for name in own if own[name] != start[name] and name not in drawn]
        if self.is_random:  # weights that are still as they were drawn may differ
            ours, theirs = (
                checksums_of(model.initial_weights(x.seed)) for x in (present, stored[0])
            )
            differing = [k for k in differing if (own[k], start[k]) != (ours[k], theirs[k])]
        if differing:
            raise AnotherRunError(
                f"it started from other weights, such as {differing[0].partition('/')[2]!r}",
                "to go on with that run, call load_weights on the file first; or else ",
            )


def first_seed(seed: Seed) -> tuple[int, Origin]:
    """Read a network's ``seed=``."""
    if seed is not None and not isinstance(seed, np.random.Generator):
        number = WHOLE.read("Sequential", "seed", seed)
        return number, Origin(number)
    number = int(draw_key(seed)[0])
    if seed is None:
        return number, Origin(is_random=True, default_seed=seed_of(default_generator()))
    return number, Origin(is_random=True) if seed_of(seed) is None else Origin(number)


class Experiment:
    """The user's code and batches, on one rank. Its *note* is what a checkpoint holds of them."""

    def __init__(
        self, model: Model, code: Mapping[str, Any], streams: Mapping[str, Stream]
    ) -> None:
        self._model, self._code, self._streams = model, code, streams
        self._present = Facts(code, model)
        self._start = dict(self._present)
        self._first_states = {
            way: kept
            for way, fact in self._present.items()
            if fact.startswith("a generator") and (kept := self._present.kept(way))
        }
        self._sources = {role: stream.facts(self._model) for role, stream in streams.items()}
        for stream in streams.values():
            stream.is_recorded = True

    def facts(self) -> dict[str, str]:
        """Describe the code as it is by now."""
        return dict(Facts(self._code, self._model))

    def note(self) -> dict[str, Any]:
        """Describe the experiment, and what the run has changed in the user's variables."""
        now, changes = Facts(self._code, self._model), {}
        for way, fact in now.items():
            has_moved = way in self._first_states and now.kept(way) != self._first_states[way]
            if has_moved or fact != self._start.get(way, ABSENT if _is_option(way, fact) else fact):
                changes[way] = [fact, now.kept(way)]
        return {
            "code": self._start,
            "changes": changes,
            "sources": self._sources,
            "batches": {role: stream.record for role, stream in self._streams.items()},
        }

    def compare_code(
        self, note: dict[str, Any], last_facts: Mapping[str, str], has_its_weights: bool
    ) -> bool:
        """Refuse other code than a note's, but only tell whether the optimiser's is the same.

        A variable may be as the run left it only if the network is, or else a sweep over the
        starting value of an annealed weight would pass for one experiment.
        """
        is_optimiser_same = True
        for way, either in (self._present | note["code"]).items():
            unseen = ABSENT if _is_option(way, either) else either
            first, fact = note["code"].get(way, unseen), self._present.get(way, unseen)
            known = [first]
            if way in note["changes"]:
                if first == EMPTY_LIST:  # a log
                    continue
                known += [note["changes"][way][0]] * has_its_weights + [last_facts.get(way)]
            if fact not in known and is_comparable(fact, first):
                if not way.startswith(OPTIMISER):
                    raise AnotherRunError(_difference(way, first, fact))
                is_optimiser_same = False
        return is_optimiser_same

    def compare_batches(self, note: dict[str, Any]) -> None:
        """Refuse iterables that give other batches than a note's. This runs the user's code."""
        for role, stream in self._streams.items():
            before = stream.facts(self._model)
            verdict = stream.compare(note["batches"].get(role, {}))
            if verdict is False:
                raise AnotherRunError(f"its {role} had other batches")
            if verdict is None:  # only what makes them can tell
                after = stream.facts(self._model)
                for way, first in note["sources"].get(role, {}).items():
                    fact = before.get(way, first)
                    if first != fact == after.get(way) and is_comparable(fact, first):
                        raise AnotherRunError(_difference(way, first, fact))
            self._sources[role] = note["sources"].get(role, before)

    def take_over(self, note: dict[str, Any], with_generators: bool) -> None:
        """Give the user's variables the values that the run had given them, as by a callback."""
        for way, (_, kept) in note["changes"].items():
            if way in self._present and kept and (with_generators or kept[0] != "state"):
                self._present.put_back(way, *kept)
                self._start[way] = note["code"].get(way, ABSENT)
                if kept[0] == "state":
                    self._first_states[way] = []


def _is_option(way: str, fact: str) -> bool:
    """Tell whether it matters that a place exists: not for a cache's entry, or a log's."""
    return bool(_OPTION.search(way) and _SIMPLE.fullmatch(fact))


def _difference(way: str, first: str, fact: str) -> str:
    if way.endswith(".__code__"):
        return f"{way.removesuffix('.__code__')} had other code"
    return f"{way} was {first}, and not {fact}"
