"""Random programs of nested loops and branches, as source that a failing test can show.

Values stay near the unit interval, and no step stretches them much, so rounding errors stay small.
"""

import itertools
import random
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

import owl.numpy

SMALL, LARGE = 3, 70  # either side of what becomes scalar code
SHAPES = [(), (), (), (SMALL,), (SMALL,), (2, SMALL), (LARGE,)]
PARAMETERS = 6
LONGEST = 400  # steps, for which there are data


class Variable(NamedTuple):
    name: str
    shape: tuple
    kind: str  # as a dtype's


class Program:
    """The source of `f(p)`, whose outer loops are plain ones or else `scan` and the like."""

    def __init__(self, seed, is_plain):
        self._random, self._numbers = random.Random(seed), itertools.count()
        self.dtype = self._pick("float64", "float64", "float64", "float32")
        self._kinds = self._pick("f", "ffffib", "ffffib", "fffibc")
        self._shapes = self._pick(SHAPES[:1], SHAPES[:5], SHAPES[:6], SHAPES)
        self._lines, self._depth, self._loops = ["def f(p):"], 1, 0
        self._scope = [Variable(f"p[{i}]", (), "f") for i in range(3)]
        self._scope.append(Variable("p[3:]", (SMALL,), "f"))
        self._say(f"series = np.sin(p[1] * DATA[:steps + 9] + p[{self._pick(0, 2, 4)}])")
        for _ in range(self._pick(1, 1, 2)):
            self._long_for() if is_plain else self._statement()
        terms = [self._summed(x) for x in self._scope[4:]]
        self._say(f"return {' + '.join(terms)}, [{_names(self._scope[4:])}]")
        self.source = "\n".join(self._lines)

    def function(self, loops, steps=20):
        """Make `f`, with some versions of the three functions, and steps for its long loops."""
        rng, real = np.random.default_rng(0), np.dtype(self.dtype).type
        names = {"np": np, "real": real, "steps": steps, "DATA": real(rng.uniform(-1, 1, LONGEST))}
        names["TABLE"] = real(rng.uniform(-1, 1, (LONGEST, LARGE)))
        names["array"] = owl.numpy.array  # whose copy can hold traced values
        names["ORDER"] = rng.integers(0, SMALL, LONGEST)
        names |= {name: getattr(loops, name) for name in ("scan", "while_loop", "cond")}
        exec(self.source, names)
        return names["f"]

    def _pick(self, *options):
        return self._random.choice(options)

    def _chance(self, probability):
        return self._random.random() < probability

    def _number(self):
        return round(self._random.uniform(0.1, 0.9), 3)

    def _say(self, line):
        self._lines.append("    " * self._depth + line)

    def _new(self, shape=None, kind=None):
        shape = self._pick(*self._shapes) if shape is None else shape
        kind = kind or self._pick(*self._kinds)
        return Variable(f"{kind}{next(self._numbers)}", shape, kind)

    def _some(self, most=3):
        return [self._new(kind="f"), *(self._new() for _ in range(self._random.randrange(most)))]

    @contextmanager
    def _block(self, header, variables=()):
        self._say(header)
        outer, self._scope = self._scope, [*self._scope, *variables]
        self._depth += 1
        yield
        self._depth, self._scope = self._depth - 1, outer

    # Expressions

    def _leaf(self, shape, kind):
        """Choose a variable, most likely a recent one, and bring it to a shape."""
        found = [x for x in self._scope if x.kind == kind]
        if not found:
            return None
        name, old, _ = found[-1 - int(self._random.expovariate(0.4)) % len(found)]
        if old == shape:
            return name
        if old == (LARGE,) and shape == (SMALL,):
            return f"{name}[{self._pick(':3', '9:3:-2', '-3:')}]"
        if old:
            place = self._index(old[0]) if name.isidentifier() else -1
            item = f"{name}[{place}{', 2' * (len(old) - 1)}]"
            whole = {"f": "mean", "c": "mean", "i": "sum", "b": "any"}[kind]
            name = self._pick(item, f"np.{whole}({name})")
        if not shape:
            return name
        if kind in "fc" and self._chance(0.8):
            return f"({name} * {self._data(shape)})"
        return f"np.broadcast_to({name}, {shape})"

    def _index(self, size):
        counters = [x.name for x in self._scope if x[1:] == ((), "i")]
        return self._pick(0, -1, *(f"{name} % {size}" for name in counters[-2:]))

    def _data(self, shape):
        row = self._random.randrange(9)
        return f"TABLE[{row}:{row + 2}, :3]" if shape[1:] else f"TABLE[{row}, :{shape[0]}]"

    def _expression(self, shape, kind, depth=2):
        if not depth and (leaf := self._leaf(shape, kind)):
            return leaf
        if not depth and kind == "i":
            return f"np.broadcast_to(np.where(p[2] > 0, 2, 5), {shape})[()]"

        def part(kind=kind, shape=shape):
            return self._expression(shape, kind, max(depth - 1, 0))

        k = self._number()
        forms = {
            "f": [
                lambda: f"np.{self._pick('sin', 'cos', 'tanh')}({part()})",
                lambda: f"({k} * {part()} {self._pick('+', '-')} {1 - k:.3f} * {part()})",
                lambda: f"({k} * {part()} + {1 - k:.3f} * {part(shape=())})",
                lambda: f"({part()} * np.sin({part()}))",
                lambda: f"({part()} / (2 + {part()} ** 2))",
                lambda: f"np.sqrt({k} + {part()} ** 2 / 4)",
                lambda: f"np.maximum({part()}, -{k})",
                lambda: f"np.where({part('b')}, {part()}, {part()})",
            ],
            "c": [
                lambda: f"({part('f')} * (0.6 + 0.3j) + 0.4j * {part('f')})",
                lambda: f"({part()} * np.exp(0.5j * {part('f')}))",
                lambda: f"(np.conj({part()}) * {k} - 0.1)",
            ][: 3 if depth else 1],
            "i": [
                lambda: f"(({part()} + {self._pick(1, 2, 5)}) % 7)",
                lambda: f"(({part()} * 3 + {part('b')}) % 11)",
                lambda: f"np.where({part('b')}, {part()}, 1)",
            ],
            "b": [
                lambda: f"({part('f')} > {k - 0.4567:.4f})",
                lambda: f"({part('i')} % 3 == 1)",
                lambda: f"({part()} {self._pick('&', '|', '^')} ~{part()})",
            ][: 3 if depth else 1],
        }[kind]
        if kind == "f" and "c" in self._kinds:
            forms.append(lambda: f"{part('c')}.{self._pick('real', 'imag')}")
        if kind == "f" and "i" in self._kinds:
            forms.append(lambda: f"({part()} * np.cos({part('i')}.astype(real)))")
        if shape:
            forms.append(lambda: f"np.roll({part()}, 1, -1)")
        if shape and kind == "f":
            forms.append(lambda: f"({part()} @ TABLE[:{shape[-1]}, :{shape[-1]}] / {shape[-1]})")
        return self._pick(*forms)()

    def _like(self, x, depth=None):
        return self._expression(x.shape, x.kind, self._pick(1, 2) if depth is None else depth)

    def _following(self, x):
        """Give a carry's next value: mostly a mixture, at times just another variable."""
        if self._chance(0.15):
            return self._like(x, 0)
        if x.kind in "fc" and self._chance(0.8):
            return f"0.8 * {x.name} + 0.3 * {self._like(x)}"
        return self._like(x)

    def _summed(self, x):
        value = f"({x.name} * (1 + 2j)).real" if x.kind == "c" else x.name
        return f"np.sum(np.sin({value}))" if x.kind in "fc" else "0"

    # Statements

    def _statement(self):
        self._loops += 1
        self._pick(self._scan, self._scan, self._while, self._cond, self._short_for)()
        self._loops -= 1

    def _body(self, carries):
        """Compute something, perhaps by an inner loop, and then the carries."""
        if self._loops < 3 and self._chance(0.6 / max(self._loops, 1)):
            self._statement()
        for x in [self._new() for _ in range(self._pick(0, 1, 2))]:
            self._assign([x], [self._like(x)])
        self._say(f"{_names(carries)} = {', '.join(map(self._following, carries))},")
        for x in carries:
            if len(x.shape) == 1 and self._chance(0.3):
                index, value = self._index(x.shape[0]), self._expression((), x.kind, 1)
                self._say(f"{x.name} = array({x.name})")
                self._say(f"{x.name}[{index}] = {value}")

    def _assign(self, variables, values):
        self._say(f"{_names(variables)} = {', '.join(values)},")
        self._scope += variables

    def _started(self):
        carries = self._some()
        self._assign(carries, [self._like(x, self._pick(0, 1)) for x in carries])
        return carries

    def _scan(self):
        carries, name = self._started(), f"step{next(self._numbers)}"
        length = self._pick(1, 2, 5, 7) if self._loops > 1 else self._pick(1, 3, 6, 11, 20)
        options = [
            (self._new((), "f"), f"DATA[:{length}]"),
            (self._new((), "f"), f"series[{length}:0:-1]"),
            (self._new((), "i"), f"np.arange({length})"),
            (self._new((SMALL,), "f"), f"TABLE[:{length}, 1:7:2]"),
            (self._new((SMALL,), "f"), f"np.outer(series[:{length}], p[3:])"),
        ]
        chosen = self._random.sample(options, self._pick(0, 1, 2))
        rows, ys = [x for x, _ in chosen], [self._new() for _ in range(self._pick(0, 1, 2))]
        with self._block(f"def {name}(carry, x):", rows):
            self._say(f"[{_names(carries)}], [{_names(rows)}] = carry, x")
            self._body(carries)
            given = ", ".join(self._like(y, self._pick(0, 1)) for y in ys)
            self._say(f"return [{_names(carries)}], [{given}]")
        self._say(
            f"[{_names(carries)}], [{_names(ys)}] = scan({name}, [{_names(carries)}], "
            f"[{', '.join(x for _, x in chosen)}], {length}, reverse={self._chance(0.3)}, "
            f"checkpoint={self._pick(None, None, None, 2, 3)})"
        )
        for y in ys:
            whole = f"np.{'any' if y.kind == 'b' else 'max' if y.kind == 'i' else 'mean'}"
            self._assign([y], [self._pick(f"{y.name}[{length // 2}]", f"{whole}({y.name}, 0)")])

    def _while(self):
        carries, name = self._started(), f"step{next(self._numbers)}"
        clock = self._new((), "f")
        self._assign([clock], [f"np.sin({self._like(clock, 0)})"])
        with self._block(f"def {name}(carry):"):
            self._say(f"{_names([clock, *carries])} = carry")
            self._body(carries)
            self._say(f"{clock.name} = {clock.name} + 0.4 + 0.2 * np.sin({self._like(clock, 0)})")
            self._say(f"return {_names([clock, *carries])}")
        names, end = _names([clock, *carries]), self._pick(0.213, 1.317, 1.317)
        self._say(f"{names} = while_loop(lambda c: c[0] < {end}, {name}, ({names}))")

    def _cond(self):
        operands, results, number = self._started(), self._some(2), next(self._numbers)
        for name in ("yes", "no"):
            with self._block(f"def {name}{number}({_names(operands)}):"):
                self._body(operands)
                self._say(f"return {', '.join(self._like(y, self._pick(0, 1)) for y in results)},")
        flag = self._expression((), "b", 1)
        self._say(f"{_names(results)} = cond({flag}, yes{number}, no{number}, {_names(operands)})")
        self._scope += results

    def _short_for(self):
        carries = self._started()
        with self._block(f"for _ in range({self._pick(1, 2, 3)}):"):
            self._body(carries)

    def _long_for(self):
        """Write a plain loop in the styles that must be rolled."""
        carries, self._loops = self._started(), 2 if self._chance(0.3) else 3
        t, main = f"t{next(self._numbers)}", carries[0]
        styles = [self._lag, self._buffer, self._history, self._stride, self._ends, self._total]
        parts = [x(t, main) for x in self._random.sample(styles, self._pick(0, 1, 2, 3))]
        reads = [
            Variable(f"DATA[{t}]", (), "f"),
            Variable(f"series[{t}]", (), "f"),
            Variable(f"series[steps - {t}]", (), "f"),
            Variable(f"series[{t} + 1]", (), "f"),
            Variable(f"series[{t}:{t} + 3]", (SMALL,), "f"),
            Variable(f"DATA[{t} + 2:{t} + 5]", (SMALL,), "f"),
            Variable(f"TABLE[{t}, :3]", (SMALL,), "f"),
            Variable(f"TABLE[{t}]", (LARGE,), "f"),
            Variable(f"p[ORDER[{t}]]", (), "f"),
            Variable(f"p[{t} % 4]", (), "f"),
            Variable(f"(p[0] * ({t} / steps))", (), "f"),
        ]
        reads = self._random.sample(reads, self._pick(0, 1, 2))
        reads += [x for part in parts for x in next(part)]
        with self._block(f"for {t} in range(steps):", reads):
            self._body(carries)
            self._say(
                f"{main.name} = 0.7 * np.sin({main.name}) + 0.3 * {self._like(main, 1)} * p[0]"
            )
            for part in parts:
                next(part)
        self._loops = 0
        for part in parts:
            next(part, None)

    # Each style yields twice: before the loop, with what a step may read, and at the step's end.

    def _lag(self, t, x):
        name, lag = self._new().name, self._pick(1, 2, 3, 5)
        self._say(f"{name} = [{x.name}] * {lag}")
        yield [x._replace(name=f"{name}[0]")]
        self._say(f"{name} = [*{name}[1:], {x.name}]")
        yield

    def _buffer(self, t, x):
        name, lag = self._new().name, self._pick(1, 1, 2)
        self._say(f"{name} = np.zeros_like(p, shape=(steps + 2, *{x.shape}))")
        yield [x._replace(name=f"{name}[{t} + {2 - lag}]")] * self._pick(0, 1)
        self._say(f"{name}[{t} + 2] {self._pick('=', '=', '+=')} {x.name} * 0.9")
        yield
        self._assign([self._new(x.shape, "f")], [f"np.mean({name}[1::2] + {name}[-2], 0)"])

    def _history(self, t, x):
        name = self._new().name
        self._say(f"{name} = [{x.name}, {x.name}]")
        yield [x._replace(name=f"{name}[-2]")] * self._pick(0, 1)
        self._say(f"{name}.append({self._like(x, self._pick(0, 1))})")
        yield
        joined = self._pick(f"np.stack({name})", f"np.stack({name}[::-3])")
        self._assign([self._new(x.shape, "f")], [f"np.mean(np.cumsum({joined}, 0), 0) / steps"])

    def _stride(self, t, x):
        stride = self._pick(2, 3)
        yield []
        with self._block(f"if {t} % {stride} == {self._pick(0, 1)}:"):
            self._say(f"{x.name} = 0.5 * ({x.name} + {self._like(x, 1)})")
        yield

    def _ends(self, t, x):
        yield []
        with self._block(f"if {t} {self._pick('== 0', '< 2', '== steps - 1', '== 7')}:"):
            self._say(f"{x.name} = 0.5 * ({x.name} - {self._like(x, 1)})")
        yield

    def _total(self, t, x):
        total = self._new((), "f")
        self._say(f"{total.name} = 0.0")
        yield []
        self._say(f"{total.name} += {self._like(total, 1)} * np.sum({x.name}) / steps")
        yield
        self._scope.append(total)


def _names(variables):
    return " ".join(f"{x.name}," for x in variables)
