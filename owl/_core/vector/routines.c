/* Compiled once for each instruction set and float type, which the build names by defining
 * ROUTINES, VECTOR_BYTES and REAL_BITS. */
#include "routines.h"

#include "accumulator.h"
#include "attention.h"
#include "depthwise.h"
#include "elementwise.h"
#include "glue.h"
#include "pool.h"
#include "reduce.h"
#include "strips.h"
#include "tile.h"
#include "transpose.h"
#include "winograd.h"

const owl_routines ROUTINES = {
    .itemsize = sizeof(real),
    .lanes = LANES,
    .panel_columns = PANEL_COLUMNS,
    .operations = operations,
    .glue = glue,
    .reduce_rows = reduce_rows,
    .reduce_columns = reduce_columns,
    .repeat_each = repeat_each,
    .accumulate = accumulate,
    .pack = pack,
    .multiply = multiply,
    .pack_panels = pack_panels,
    .multiply_panels = multiply_panels,
    .slide_depthwise = slide_depthwise,
    .depthwise_gradient = depthwise_gradient,
    .to_points = to_points,
    .from_points = from_points,
    .pack_strips = pack_strips,
    .scale_strips = scale_strips,
    .dot_strips = dot_strips,
    .transpose = transpose,
    .pool = pool,
    .attention_bytes = attention_bytes,
    .attend = attend,
    .attend_backwards = attend_backwards,
};
