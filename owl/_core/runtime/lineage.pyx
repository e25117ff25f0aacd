"""Passes over a long record of vertices, each of which touches a vertex only once.

A record's serial numbers lie close together, so a table by serial takes the place of a set.
"""

cimport cython

import numpy as np


@cython.boundscheck(True)
def calls_behind(list ends, Py_ssize_t since):
    """List some calls, and those behind them that came after a serial number, in order."""
    cdef Py_ssize_t last = max([x.serial for x in ends], default=since), at, i
    cdef list table = [None] * (last - since), calls = []
    for vertex in ends:
        table[vertex.serial - since - 1] = vertex
    for i in reversed(range(len(table))):
        vertex = table[i]
        if vertex is None or not (inputs := vertex.inputs):
            continue
        calls.append(vertex)
        for x in <tuple?>inputs:
            at = x.serial
            if at > since:
                table[at - since - 1] = x
    calls.reverse()
    return calls


@cython.boundscheck(True)
def tabulated(list calls, frozenset without_settings):
    """Describe some calls, which are in order, by arrays.

    Returns
    -------
    serials, firsts, sources : array
        Each call's serial, where its inputs start in `sources`, and the numbers of all the inputs.
        Calls are numbered from 0, and the leaves after them.
    kinds : array
        For each call, the position of its example.
    leaves, examples : list
        The inputs that are no calls. One call for each primitive, shape, type, number of inputs and
        object of settings, but for the primitives that count as being `without_settings`.
    """
    cdef Py_ssize_t count = len(calls), start = calls[0].serial, i, at
    cdef Py_ssize_t[::1] numbers = np.full(calls[count - 1].serial + 1 - start, -1, np.intp)
    cdef Py_ssize_t[::1] serials = np.empty(count, np.intp), kinds = np.empty(count, np.intp)
    cdef Py_ssize_t[::1] firsts = np.zeros(count + 1, np.intp)
    cdef Py_ssize_t[::1] sources = np.empty(2 * count, np.intp)
    cdef Py_ssize_t edges = 0
    cdef dict leaves = {}, known = {}
    cdef list examples = []
    cdef tuple inputs
    for i in range(count):
        call = calls[i]
        inputs, primitive = call.inputs, call.primitive
        if edges + len(inputs) > len(sources):
            sources = np.resize(sources, 2 * (edges + len(inputs)))
        for x in inputs:
            at = <Py_ssize_t>x.serial - start
            if at >= 0 and numbers[at] >= 0:
                sources[edges] = numbers[at]
            else:
                sources[edges] = leaves.setdefault(x, count + len(leaves))
            edges += 1
        serials[i], firsts[i + 1] = call.serial, edges
        numbers[serials[i] - start] = i

        settings = None if primitive in without_settings else call.settings
        key = (primitive, call.shape, call.dtype, len(inputs), id(settings) if settings else None)
        kind = known.get(key)
        if kind is None:
            kind = known[key] = len(examples)
            examples.append(call)
        kinds[i] = kind
    return *map(np.asarray, (serials, firsts, sources[:edges], kinds)), list(leaves), examples
