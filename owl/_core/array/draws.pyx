"""Random numbers from a key: the very ones that ``np.random.default_rng(key)`` gives.

The key's bits, read as unsigned, are hashed into the seed of a PCG64 generator (O'Neill, 2014),
as NumPy's SeedSequence does it. So keys that differ in one bit give unrelated streams.
"""

cimport numpy as cnp
from libc.stdint cimport uint32_t, uint64_t

from owl._core.runtime.job cimport DONE, Job, Status

cnp.import_array()


cdef extern from *:
    ctypedef unsigned long long uint128_t "__uint128_t"

cdef extern from "numpy/random/distributions.h" nogil:
    ctypedef struct Source "bitgen_t":
        void* state
        uint64_t (*next_uint64)(void* state) noexcept nogil
        uint32_t (*next_uint32)(void* state) noexcept nogil
        double (*next_double)(void* state) noexcept nogil
        uint64_t (*next_raw)(void* state) noexcept nogil

    void random_standard_normal_fill(Source* source, cnp.npy_intp count, double* out)
    void random_standard_normal_fill_f(Source* source, cnp.npy_intp count, float* out)

cdef enum:
    POOL_WORDS = 4

cdef struct Hash:
    uint32_t factor, growth  # the factor changes with every word

cdef struct Stream:
    uint128_t state, increment
    uint32_t spare  # the upper half of the last 64 bits
    bint has_spare


cdef inline uint32_t folded(uint32_t word) noexcept nogil:
    return word ^ (word >> 16)


cdef inline uint32_t hashed(Hash* hasher, uint32_t word) noexcept nogil:
    word ^= hasher.factor
    hasher.factor *= hasher.growth
    return folded(word * hasher.factor)


cdef inline void fill_pool(uint32_t* pool, const uint64_t* key) noexcept nogil:
    """Make each word of the pool depend on every bit of the key."""
    cdef Hash hasher = Hash(0x43B0D7E5U, 0x931E8875U)
    cdef int i, j, count = 0
    for i in range(2):
        pool[count] = <uint32_t>key[i]
        pool[count + 1] = key[i] >> 32
        count += 1 + (pool[count + 1] != 0)  # NumPy leaves out a number's leading zeros
    for i in range(POOL_WORDS):
        pool[i] = hashed(&hasher, pool[i] if i < count else 0)
    for i in range(POOL_WORDS):
        for j in range(POOL_WORDS):
            if j != i:
                pool[j] = folded(0xCA01F9DDU * pool[j] - 0x4973F715U * hashed(&hasher, pool[i]))


cdef inline uint128_t joined(uint64_t high, uint64_t low) noexcept nogil:
    return <uint128_t>high << 64 | low


cdef inline void advance(Stream* stream) noexcept nogil:
    stream.state *= joined(0x2360ED051FC65DA4ULL, 0x4385DF649FCCF645ULL)
    stream.state += stream.increment


cdef inline Stream stream_for(const uint64_t* key) noexcept nogil:
    cdef uint32_t pool[POOL_WORDS]
    cdef uint64_t seed[4]
    cdef Hash hasher = Hash(0x8B51F9DDU, 0x58F38DEDU)
    cdef Stream stream
    cdef int i
    fill_pool(pool, key)
    for i in range(4):
        seed[i] = hashed(&hasher, pool[2 * i % POOL_WORDS])
        seed[i] |= <uint64_t>hashed(&hasher, pool[(2 * i + 1) % POOL_WORDS]) << 32
    stream.increment = joined(seed[2], seed[3]) << 1 | 1
    stream.state = stream.increment + joined(seed[0], seed[1])
    stream.spare, stream.has_spare = 0, False
    advance(&stream)
    return stream


cdef inline uint64_t next_64_bits(void* state) noexcept nogil:
    """Fold the state in half, and rotate that by the state's top six bits."""
    cdef Stream* stream = <Stream*>state
    advance(stream)
    cdef uint64_t high = <uint64_t>(stream.state >> 64), bits = high ^ <uint64_t>stream.state
    cdef unsigned int turn = high >> 58
    return bits >> turn | bits << ((64 - turn) & 63)


cdef inline uint32_t next_32_bits(void* state) noexcept nogil:
    cdef Stream* stream = <Stream*>state
    stream.has_spare = not stream.has_spare
    if not stream.has_spare:
        return stream.spare
    cdef uint64_t bits = next_64_bits(stream)
    stream.spare = bits >> 32
    return <uint32_t>bits


cdef inline double next_double(void* state) noexcept nogil:
    return (next_64_bits(state) >> 11) / <double>(1ULL << 53)


cdef class Draw(Job):
    """Fill a C-ordered array with numbers that are standard normal, or else uniform on [0, 1)."""

    cdef Py_ssize_t count, key_step
    cdef bint is_normal, is_double

    def __init__(self, cnp.ndarray key not None, cnp.ndarray out not None, bint is_normal):
        if (<object>key).shape != (2,) or key.dtype != "int64" or not cnp.PyArray_ISALIGNED(key):
            raise ValueError("a random key must be two 64-bit integers")
        if out.dtype not in ("float32", "float64") or not cnp.PyArray_ISCARRAY(out):
            raise ValueError("random numbers must fill a C-ordered array of float32 or float64")
        self.arrays, self.count, self.key_step = (key, out), out.size, key.strides[0]
        self.is_normal, self.is_double = is_normal, out.itemsize == 8
        self.nanoseconds = 50 + (10.0 if is_normal else 2.0) * self.count

    cdef Status run(self, char** data, char* scratch, int threads) noexcept nogil:
        cdef uint64_t key[2]
        key[0], key[1] = (<uint64_t*>data[0])[0], (<uint64_t*>(data[0] + self.key_step))[0]
        cdef Stream stream = stream_for(key)
        if self.is_normal:
            self.fill_with_normal(stream, data[1])
        else:
            self.fill_with_uniform(stream, data[1])
        return DONE

    cdef void fill_with_normal(self, Stream stream, char* out) noexcept nogil:
        cdef Source source = Source(&stream, next_64_bits, next_32_bits, next_double, next_64_bits)
        if self.is_double:
            random_standard_normal_fill(&source, self.count, <double*>out)
        else:
            random_standard_normal_fill_f(&source, self.count, <float*>out)

    cdef void fill_with_uniform(self, Stream stream, char* out) noexcept nogil:
        cdef Py_ssize_t i
        if self.is_double:
            for i in range(self.count):
                (<double*>out)[i] = next_double(&stream)
        else:
            for i in range(self.count):
                (<float*>out)[i] = <float>(next_32_bits(&stream) >> 8) / <float>(1 << 24)
