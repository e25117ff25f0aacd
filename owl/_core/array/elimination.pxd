"""Gaussian elimination and substitution in a band, for real and complex floats.

A row of the factors holds one column of the band, as LAPACK lays it out: U's part, the pivot, and
L's multipliers. Two things differ. The pivot is stored as its reciprocal. And the row ends with one
more number, which says how far down the pivot was found.
"""

from libc.math cimport fabs

ctypedef fused number:
    float
    double
    float complex
    double complex

cdef struct Band:
    Py_ssize_t size, below, above  # of the matrix
    Py_ssize_t reach  # U's diagonals above the main one, to which swaps of rows add
    Py_ssize_t width  # of a row of the factors


cdef inline double real_part(number x) noexcept nogil:
    if number is float or number is double:
        return x
    else:
        return x.real


cdef inline number conjugate(number x) noexcept nogil:
    if number is float or number is double:
        return x
    else:
        return x.conjugate()


cdef inline double magnitude(number x) noexcept nogil:
    if number is float or number is double:
        return fabs(x)
    else:
        return fabs(x.real) + fabs(x.imag)


cdef inline bint is_usable(number pivot, bint is_definite) noexcept nogil:
    return not (pivot == 0 or (is_definite and real_part(pivot) <= 0))


cdef inline bint eliminate_tridiagonal(number* lu, Band band, bint is_definite) noexcept nogil:
    """Do what `eliminate` does. Each pivot waits for the last, so its row stays in registers."""
    cdef number* column = lu + band.reach
    cdef number* following
    cdef number pivot = column[0], beside = column[band.width - 1] if band.size > 1 else 0
    cdef number multiplier, far, one = 1
    cdef Py_ssize_t j
    for j in range(band.size - 1):
        following = column + band.width
        far = following[band.width - 1] if j + 2 < band.size else 0
        if not is_definite and magnitude(column[1]) > magnitude(pivot):
            multiplier = pivot / column[1]
            column[0], column[2], column[band.width - 1] = one / column[1], 1, following[0]
            if j + 2 < band.size:
                following[band.width - 2] = far
            pivot, beside = beside - multiplier * following[0], -multiplier * far
        elif is_usable(pivot, is_definite):
            multiplier = column[1] / pivot
            column[0], column[band.width - 1] = one / pivot, beside
            pivot, beside = following[0] - multiplier * beside, far
        else:
            return False
        column[1], column = multiplier, following
    column[0] = one / pivot
    return is_usable(pivot, is_definite)


cdef inline bint eliminate(number* lu, Band band, bint is_definite) noexcept nogil:
    """Factorise in place, and tell whether that was possible."""
    cdef Py_ssize_t i, j, k, count, best, last = 0  # the last column that pivots' rows have reached
    cdef number* column
    cdef number* other
    cdef number pivot, top, one = 1
    for j in range(band.size):
        column, count = lu + j * band.width + band.reach, min(band.below, band.size - 1 - j)
        best = 0
        for i in range(1, 1 if is_definite else count + 1):
            if magnitude(column[i]) > magnitude(column[best]):
                best = i
        pivot, column[best] = column[best], column[0]
        if not is_usable(pivot, is_definite):
            return False
        for i in range(1, count + 1):
            column[i] = column[i] / pivot
        column[0], column[band.below + 1] = one / pivot, <float>best
        last = max(last, min(j + band.above + best, band.size - 1))
        for k in range(1, last - j + 1):
            other = column + k * (band.width - 1)
            top = other[best]
            if best:
                other[0], other[best] = top, other[0]
            for i in range(1, count + 1):
                other[i] = other[i] - column[i] * top
    return True


# In what follows, x is a row of the unknowns. `step` is 1 for the rows below it, or -1 for those
# above, and `weights` runs the same way.

cdef inline void spread(
    number* x, Py_ssize_t columns, const number* weights, Py_ssize_t count, Py_ssize_t step
) noexcept nogil:
    """Take multiples of a row from its neighbours."""
    cdef Py_ssize_t i, c
    cdef number known = x[0], weight
    cdef number* other
    if columns == 1:
        for i in range(1, count + 1):
            x[i * step] = x[i * step] - weights[i * step] * known
        return
    for i in range(1, count + 1):
        other, weight = x + i * step * columns, weights[i * step]
        for c in range(columns):
            other[c] = other[c] - weight * x[c]


cdef inline void gather(
    number* x, Py_ssize_t columns, const number* weights, Py_ssize_t count, Py_ssize_t step
) noexcept nogil:
    """Take multiples of its neighbours from a row. The nearest, which is newest, comes last."""
    cdef Py_ssize_t i, c
    cdef number rest = x[0], weight
    cdef number* other
    if columns == 1:
        for i in range(count, 0, -1):
            rest = rest - weights[i * step] * x[i * step]
        x[0] = rest
        return
    for i in range(count, 0, -1):
        other, weight = x + i * step * columns, weights[i * step]
        for c in range(columns):
            x[c] = x[c] - weight * other[c]


cdef inline void scale(number* x, Py_ssize_t columns, number factor) noexcept nogil:
    cdef Py_ssize_t c
    for c in range(columns):
        x[c] = x[c] * factor


cdef inline void swap(number* x, Py_ssize_t columns, number offset, Py_ssize_t most) noexcept nogil:
    """Swap a row with one below it. Factors from a damaged file may hold any offset."""
    cdef Py_ssize_t c
    cdef number* other
    if 1 <= real_part(offset) <= most:
        other = x + <Py_ssize_t>real_part(offset) * columns
        for c in range(columns):
            x[c], other[c] = other[c], x[c]


cdef inline void substitute(
    const number* lu, Band band, number* x, Py_ssize_t columns, bint transposed
) noexcept nogil:
    cdef Py_ssize_t j, count
    cdef const number* column
    cdef number* row
    for j in range(band.size):
        column, row = lu + j * band.width + band.reach, x + j * columns
        if transposed:
            gather(row, columns, column, min(band.reach, j), -1)
            scale(row, columns, column[0])
        else:
            count = min(band.below, band.size - 1 - j)
            swap(row, columns, column[band.below + 1], count)
            spread(row, columns, column, count, 1)
    for j in reversed(range(band.size)):
        column, row = lu + j * band.width + band.reach, x + j * columns
        if transposed:
            count = min(band.below, band.size - 1 - j)
            gather(row, columns, column, count, 1)
            swap(row, columns, column[band.below + 1], count)
        else:
            scale(row, columns, column[0])
            spread(row, columns, column, min(band.reach, j), -1)


cdef inline void substitute_tridiagonal(
    const number* lu, Band band, number* x, bint transposed
) noexcept nogil:
    """Do what `substitute` does for one column, with the newest unknowns in registers."""
    cdef Py_ssize_t j, last = band.size - 1
    cdef const number* column
    cdef number near = 0, far = 0, rest
    if transposed:
        for j in range(band.size):
            column = lu + j * band.width + band.reach
            rest = x[j] - (column - 2)[0] * far if band.reach == 2 else x[j]
            far = near
            x[j] = near = (rest - (column - 1)[0] * near) * column[0]
        for j in reversed(range(last)):
            column = lu + j * band.width + band.reach
            rest = x[j] - column[1] * near
            if column[2] == 0:
                x[j + 1], near = near, rest
            else:
                x[j + 1] = rest
        x[0] = near
        return
    near = x[0]
    for j in range(last):
        column = lu + j * band.width + band.reach
        rest = x[j + 1]
        if column[2] != 0:
            near, rest = rest, near
        x[j], near = near, rest - column[1] * near
    x[last], near = near, 0
    for j in reversed(range(band.size)):
        column = lu + j * band.width + band.reach
        x[j] = rest = (x[j] - far - near) * column[0]
        far = column[band.width - 2] * x[j + 1] if band.reach == 2 and j < last else 0
        near = (column - 1)[0] * rest
