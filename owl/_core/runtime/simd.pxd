cdef extern from "vector/routines.h" nogil:
    ctypedef struct Operation "owl_operation":
        const char* name
        const char* types
        int cost
        int (*loop)(Py_ssize_t n, const char** operands, char* out) noexcept nogil
        int (*from_memory)(Py_ssize_t n, const char** operands, char* out) noexcept nogil

    ctypedef enum Reducer "owl_reducer":
        OWL_SUM, OWL_MAX, OWL_MIN, OWL_DOT

    ctypedef struct Reduction "owl_reduction":
        Reducer reducer
        const char* x
        const char* weights
        char* out
        Py_ssize_t count, length, x_pitch, out_pitch

    ctypedef struct Stream "owl_stream":
        const char* next
        const char* end
        Py_ssize_t bytes_per_row

    enum:
        STREAMS "OWL_STREAMS"

    ctypedef struct Product "owl_product":
        const char* a
        const Py_ssize_t* a_rows
        const Py_ssize_t* a_steps
        const char* panel
        Py_ssize_t panel_pitch, next_panel
        Stream* streams
        char* c
        const Py_ssize_t* c_rows
        Py_ssize_t rows, depth, columns
        bint accumulate
        const char* bias
        bint relu
        const Py_ssize_t* strip_lengths
        Py_ssize_t lane_step

    ctypedef struct Depthwise "owl_depthwise":
        const char* x
        char* kernel
        char* y
        const Py_ssize_t* x_taps
        const Py_ssize_t* kernel_taps
        Py_ssize_t taps, count, channels, x_pitch, y_pitch
        bint accumulate
        const char* bias
        bint relu

    enum:
        POINTS "OWL_WINOGRAD_POINTS"

    ctypedef struct Tiles "owl_tiles":
        int side
        char* cells
        char* points
        Py_ssize_t count, cells_pitch, points_pitch
        Py_ssize_t channels, row_step, column_step, point_step
        Py_ssize_t rows, columns
        const char* bias
        bint relu

    ctypedef enum Pooler "owl_pooler":
        OWL_MAX_POOL, OWL_MAX_SELECT, OWL_MAX_SPREAD, OWL_AVG_POOL, OWL_AVG_SPREAD

    ctypedef struct Windows "owl_windows":
        Pooler pooler
        const char* x
        char* fine
        char* coarse
        Py_ssize_t count, step, channels
        Py_ssize_t cells[3]
        Py_ssize_t pitch[3]
        bint overwrites

    ctypedef struct Matrix "owl_matrix":
        char* data
        Py_ssize_t row, column

    enum:
        ATTENTION_UNIT "OWL_ATTENTION_UNIT"

    ctypedef struct Attention "owl_attention":
        Matrix q, k, v, mask, y, norms, dy, dq, dk, dv
        Py_ssize_t queries, keys, width, value_width, lead
        double scale
        bint has_flags, is_literal, is_backward, adds_to_dq, adds_to_dk
        char* scratch

    ctypedef struct Routines "owl_routines":
        Py_ssize_t itemsize, lanes, panel_columns
        const Operation* operations
        const Operation* glue
        void (*reduce_rows)(const Reduction*) noexcept nogil
        void (*reduce_columns)(const Reduction*) noexcept nogil
        void (*repeat_each)(
            char* out, const char* x, Py_ssize_t count, Py_ssize_t times
        ) noexcept nogil
        bint (*accumulate)(const void* code, Py_ssize_t n, Py_ssize_t period) noexcept nogil
        void (*pack)(
            char* panel, const char* b, const Py_ssize_t* b_rows,
            Py_ssize_t depth, Py_ssize_t columns, Py_ssize_t column_step,
        ) noexcept nogil
        void (*multiply)(const Product*) noexcept nogil
        void (*pack_panels)(
            const Product*, const char* b, const Py_ssize_t* b_rows, Py_ssize_t column_step
        ) noexcept nogil
        void (*multiply_panels)(const Product*) noexcept nogil
        void (*slide_depthwise)(const Depthwise*) noexcept nogil
        void (*depthwise_gradient)(const Depthwise*) noexcept nogil
        void (*to_points)(const Tiles*) noexcept nogil
        bint (*from_points)(const Tiles*) noexcept nogil
        void (*pack_strips)(
            const Product*, const char* b, const Py_ssize_t* b_rows, Py_ssize_t column_step
        ) noexcept nogil
        void (*scale_strips)(const Product*) noexcept nogil
        void (*dot_strips)(const Product*) noexcept nogil
        void (*transpose)(
            char* to, Py_ssize_t to_pitch, const char* source, Py_ssize_t source_pitch,
            Py_ssize_t rows, Py_ssize_t columns,
        ) noexcept nogil
        void (*pool)(const Windows*) noexcept nogil
        Py_ssize_t (*attention_bytes)(const Attention*) noexcept nogil
        void (*attend)(const Attention*) noexcept nogil
        bint (*attend_backwards)(const Attention*) noexcept nogil

cdef enum:
    CACHE_LINE = 64
    CACHED_BYTES = 512 << 10  # a larger array is not expected to be in L2
    # Rows of a panel. This also bounds the terms that are added one after another, which
    # keeps float32 accurate.
    PANEL_DEPTH = 256
    MOST_ROWS_UNPACKED = 32
    PANEL_BYTES = PANEL_DEPTH * 4 * 64  # the widest panel is 4 vectors of 64 bytes

cdef const Routines* routines_for(Py_ssize_t itemsize) noexcept nogil
cdef const Routines* routines_for_work(Py_ssize_t itemsize, double elements) noexcept nogil
cdef const Operation* operation_named(str name, int itemsize, double elements) except NULL


cdef inline int itemsize_of(char letter, int float_size) noexcept nogil:
    """The size of one of an operation's types."""
    if letter == c"f" or letter == c"o":
        return float_size if letter == c"f" else 12 - float_size
    return 1 if letter == c"b" else 4 if letter == c"w" else 8


cdef inline double product_nanoseconds(
    const Routines* routines, double rows, double depth, Py_ssize_t columns
) noexcept nogil:
    """A rough time for the register tile, which does a few vector FMAs in a nanosecond."""
    return rows * depth * ((columns + routines.lanes - 1) // routines.lanes) / 4


cdef inline Py_ssize_t panel_pitch(const Routines* routines, Py_ssize_t columns) noexcept nogil:
    """The bytes in a packed row."""
    return (columns + routines.lanes - 1) // routines.lanes * routines.lanes * routines.itemsize


cdef inline bint is_read_in_place(
    const Routines* routines, const Product* product, Py_ssize_t column_step
) noexcept nogil:
    """Tell whether evenly spaced rows can be a product's panel, and are used too little to pack."""
    return (
        product.rows <= MOST_ROWS_UNPACKED
        and column_step == routines.itemsize and product.columns % routines.lanes == 0
    )


cdef inline void finish_with(
    Product* product, bint is_last, const char* bias, Py_ssize_t offset, bint relu
) noexcept nogil:
    """Have the last block of a sum add a bias, if there is one, and apply relu if asked."""
    product.bias = bias + offset if is_last and bias != NULL else NULL
    product.relu = is_last and relu
