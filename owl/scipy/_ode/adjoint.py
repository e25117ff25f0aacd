"""The reverse pass: integrate the adjoint equations backwards, along the stored solution.

The state itself is never integrated backwards, which would be unstable. Its polynomials are kept,
and the adjoint crosses each in as many steps as its own error calls for.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from owl.scipy._ode.crossings import Crossings
from owl.scipy._ode.equations import pulled
from owl.scipy._ode.flow import bare, held, repeat, row_at, there_and_back, when
from owl.scipy._ode.marching import MethodFor
from owl.scipy._ode.problem import Problem, joined, parts_of
from owl.scipy._ode.stepping import Method, Piece, Progress, System


class _Return(NamedTuple):
    """How far back the adjoint has come.

    Its own time counts back from the last `origin` that it came to. So it can resolve the quick
    decay that follows an output of a stiff problem, however late that output is.
    """

    origin: Any
    output: Any  # the position of the next whose weight is to be added
    progress: Progress
    has_jumped: Any  # since its slope was found


def adjoints(
    problem: Problem,
    method_for: MethodFor,
    weights: Sequence[Any],
    atol: Any,
    varying: Sequence[int],
) -> tuple[Any, Any]:
    """Find the gradient of the outputs' weighted sum, in the blocks and the `varying` constants.

    `atol` is for all of those, joined into one vector. Also tell whether the method got stuck.
    """
    forward = method_for(system := System.of(problem))
    times, likes = problem.times, [*problem.blocks, *(problem.constants[i] for i in varying)]
    table = np.concatenate([x.reshape(len(times), -1) for x in weights], 1)
    padding = [np.zeros(atol.size - table.shape[1])] * bool(varying)
    pull, crossings = pulled(problem.derived(problem.slope), varying), Crossings(forward, varying)

    def method_from(origin: Any, piece: Piece) -> Method:
        def place(t: Any) -> tuple[Any, Any]:
            now = origin - t  # which rounding may put before the start
            now = np.where(system.is_before(now, piece.t), piece.t, now)
            return now, piece.after(origin - piece.t - t)

        def slope(t: Any, adjoint: Any) -> Any:
            now, y = place(t)
            blocks = [*parts_of(y, problem.blocks), *parts_of(adjoint, problem.blocks)]
            return joined(held(pull.run(bare([*problem.constants, now, *blocks]))))

        return method_for(System(problem, slope, atol, system.rows, system.direction, place))

    def step(old: Progress) -> tuple[Progress, Any]:
        new, crossing = crossings.advanced(old)
        return new, [forward.piece(new.last), crossing, new.is_stuck]

    def step_back(state: _Return, note: Any) -> _Return:
        piece, crossing, is_stuck = note

        def is_within(now: _Return) -> Any:  # never for a rejected step, as its retry came first
            return (now.origin != piece.t) & ~now.progress.is_stuck

        def attempted(now: _Return) -> _Return:
            position = np.maximum(now.output, 0.0)
            time = row_at(times, position)
            is_output = (now.output >= 0) & ~system.is_before(time, piece.t)
            target = np.where(is_output, time, piece.t)
            method, old = method_from(now.origin, piece), now.progress
            f = when(now.has_jumped, method.system.slope, [old.t, old.y], old.f)
            new = _towards(method, old._replace(f=f), now.origin - target)
            arrives = ~new.is_retry & (new.t == now.origin - target)
            jump = np.where(arrives & is_output, row_at(table, position), 0.0)
            shift = np.where(arrives, new.t, 0.0)
            new = new._replace(t=new.t - shift, last=new.last._replace(t=new.last.t - shift))
            return _Return(
                np.where(arrives, target, now.origin),
                now.output - np.where(arrives & is_output, 1.0, 0.0),
                new._replace(y=new.y + joined([jump, *padding])),
                arrives & is_output,
            )

        progress = state.progress._replace(
            y=crossings.pulled_back(piece, crossing, state.progress.y),
            is_stuck=state.progress.is_stuck | is_stuck,
        )
        has_jumped = state.has_jumped | (crossing is not None and crossing.occurs)
        return repeat(is_within, attempted, _Return(*state[:2], progress, has_jumped))

    def is_short(now: Progress) -> Any:
        return system.is_before(now.t, times[-1]) & ~now.is_stuck

    first, last = forward.started(), joined([table[-1], *padding])
    begun = method_from(times[-1], forward.piece(first.last)).begun(0.0, last, last, system.span)
    back = _Return(times[-1], len(times) - 2.0, begun, np.True_)
    _, output, progress, _ = there_and_back(is_short, step, first, step_back, back)
    at_start = np.sum(np.where(np.arange(len(times), dtype=float)[:, None] <= output, table, 0), 0)
    is_known = ~progress.is_stuck & (times[-1] == times[-1])
    found = np.where(is_known, progress.y + joined([at_start, *padding]), np.nan)
    return parts_of(found, likes), progress.is_stuck


def _towards(method: Method, old: Progress, bound: Any) -> Progress:
    """Try one of the equal steps that are left."""
    distance = abs(bound - old.t)
    count = np.ceil(distance / old.size)
    size = np.where(count > 1, distance / count, 2 * distance)
    new = method.attempted(old._replace(size=size), bound)
    is_cut_short = ~new.is_retry & (count <= 1) & (new.size >= distance)
    return new._replace(size=np.where(is_cut_short, np.maximum(old.size, new.size), new.size))
