"""Sets that share their parts, from which sparsity patterns are made.

A set is known by its *label*, and never changes. An *atom* has no members, and stands for itself.
A union copies the members of small sets, but holds a large set as one member. So adding
``sum(x)`` to n elements costs O(n).
"""

import numpy as np

from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint32_t
from libc.stdlib cimport free, realloc
from libc.string cimport memset

cdef enum:
    EMPTY = 2  # labels below this are those of empty sets
    LARGEST_COPIED = 16
    # A recurrence that stops growing must be seen to, or each step would lead back through all the
    # others. So it copies larger sets, as far as an allowance goes.
    LARGEST_RECURRING = 1024
    ALLOWANCE = 1 << 22

TOO_DENSE = (
    "the derivative is not sparse: over 2**31 of its entries may be other than zero. Multiply by "
    "it instead, with jacobianv or hessianv"
)


cdef void* resized(void* old, Py_ssize_t size) except NULL:
    cdef void* new = realloc(old, size)
    if new == NULL:
        raise MemoryError("there is no room to find the sparsity pattern in")
    return new


cdef class Sets:
    """A growing store of sets. The labels 0 and 1 are those of two empty ones."""

    cdef int64_t* starts
    cdef int32_t* members
    cdef uint32_t* marks  # a label has been met if its mark is the latest stamp
    cdef uint32_t stamp
    cdef Py_ssize_t count, room, room_for_members

    def __cinit__(self):
        self.reserve(EMPTY)
        self.starts[0] = 0
        self.atoms(EMPTY)

    def __dealloc__(self):
        free(self.starts)
        free(self.members)
        free(self.marks)

    cdef int reserve(self, Py_ssize_t more) except -1:
        cdef Py_ssize_t room = self.count + more
        if room <= self.room:
            return 0
        if room > INT32_MAX // 2:
            raise MemoryError("the function is too large to find its sparsity pattern")
        room += room // 2
        self.starts = <int64_t*>resized(self.starts, (room + 1) * sizeof(int64_t))
        self.marks = <uint32_t*>resized(self.marks, room * sizeof(uint32_t))
        self.room = room
        return 0

    cdef inline int32_t add(self, Py_ssize_t end) noexcept:
        """Make a set of the members between the last set's and `end`."""
        self.marks[self.count] = 0
        self.count += 1
        self.starts[self.count] = end
        return self.count - 1

    cdef inline void forget_marks(self) noexcept:
        self.stamp += 1
        if self.stamp == 0:
            memset(self.marks, 0, self.count * sizeof(uint32_t))
            self.stamp = 1

    cdef inline Py_ssize_t note(self, int32_t label, int32_t* to, Py_ssize_t end) noexcept:
        """Append a label unless it has been met, and return the new end."""
        if self.marks[label] == self.stamp:
            return end
        self.marks[label], to[end] = self.stamp, label
        return end + 1

    def atoms(self, Py_ssize_t count):
        """Make some atoms, whose labels are consecutive, and return the first label."""
        cdef Py_ssize_t first = self.count
        self.reserve(count)
        for _ in range(count):
            self.add(self.starts[first])
        return first

    def unions(
        self,
        const int32_t[:, ::1] table not None,
        const int64_t[::1] starts not None,
        const int64_t[::1] rows not None,
        Py_ssize_t recurring=INT32_MAX,
    ):
        """Unite each group ``table[rows[starts[i]:starts[i + 1]]]``, column by column.

        The label ``recurring + k`` stands for the k-th of the results, which must be an earlier
        one. A union of empty sets has the greatest of their labels, or 0.
        """
        cdef Py_ssize_t groups = starts.shape[0] - 1, width = table.shape[1], i, j, k, m
        cdef Py_ssize_t begin, end, size, widest, done = 0, largest = LARGEST_COPIED
        cdef Py_ssize_t allowed = self.starts[self.count] + ALLOWANCE, known = self.count
        cdef int32_t label, same
        for i in range(groups):
            if not 0 <= starts[i] <= starts[i + 1] <= rows.shape[0]:
                raise ValueError("the groups must be runs of the rows")
        for k in range(rows.shape[0]):
            if not 0 <= rows[k] < table.shape[0]:
                raise IndexError("a row is outside the table")
        result = np.empty(groups * width, np.int32)
        cdef int32_t[::1] out = result
        self.reserve(groups * width)

        for i in range(groups):
            for j in range(width):
                self.forget_marks()
                begin = end = self.starts[self.count]
                widest = same = 0
                if recurring < INT32_MAX:
                    largest = LARGEST_RECURRING if begin < allowed else LARGEST_COPIED
                for k in range(starts[i], starts[i + 1]):
                    label = table[rows[k], j]
                    if 0 <= label - recurring < done:
                        label = out[label - recurring]
                    elif not 0 <= label < min(known, recurring):
                        raise ValueError("there is no set of such a label")
                    if label < EMPTY:
                        same = max(same, label)
                        continue
                    if end + largest > self.room_for_members:
                        size = 2 * (end + largest)
                        self.members = <int32_t*>resized(self.members, size * sizeof(int32_t))
                        self.room_for_members = size
                    size = self.starts[label + 1] - self.starts[label]
                    if 0 < size <= largest:
                        for m in range(self.starts[label], self.starts[label + 1]):
                            end = self.note(self.members[m], self.members, end)
                    else:
                        size, end = 1, self.note(label, self.members, end)
                    if size > widest:
                        widest, same = size, label
                out[done] = same if end - begin == widest else self.add(end)
                done += 1
        return result.reshape(groups, width)

    cdef Py_ssize_t walk(
        self, int32_t root, Py_ssize_t floor, int32_t* queue, int32_t* leaves
    ) noexcept:
        """Count the leaves below a set, and list them if there is somewhere to."""
        cdef Py_ssize_t found = 0, visited = 0, end, m
        cdef int32_t label
        self.forget_marks()
        end = self.note(root, queue, 0) if root >= EMPTY else 0
        while visited < end:
            label = queue[visited]
            visited += 1
            if label >= floor and self.starts[label] < self.starts[label + 1]:
                for m in range(self.starts[label], self.starts[label + 1]):
                    end = self.note(self.members[m], queue, end)
            else:
                if leaves != NULL:
                    leaves[found] = label
                found += 1
        return found

    def leaves(self, const int32_t[::1] labels not None, Py_ssize_t floor):
        """List the atoms in each of some sets, as the starts and the columns of a CSR matrix.

        A set whose label is below `floor` counts as an atom.
        """
        cdef Py_ssize_t i, total = 0, size = 0, n = labels.shape[0]
        cdef int32_t[::1] queue = np.empty(self.count, np.int32)
        cdef int32_t[::1] starts = np.zeros(n + 1, np.int32)
        for i in range(n):
            if not 0 <= labels[i] < self.count:
                raise ValueError("there is no set of such a label")
            if i == 0 or labels[i] != labels[i - 1]:
                size = self.walk(labels[i], floor, &queue[0], NULL)
            total += size
            if total > INT32_MAX:
                raise MemoryError(TOO_DENSE)
            starts[i + 1] = total
        cdef int32_t[::1] found = np.empty(total + 1, np.int32)
        for i in range(n):
            self.walk(labels[i], floor, &queue[0], &found[starts[i]])
        return np.asarray(starts), np.asarray(found)[:total]
