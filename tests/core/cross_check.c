/* A check of the vector routines that needs no Python, so that it can be cross-compiled and run
 * in an emulator. Build it with VECTOR_BYTES and REAL_BITS defined. */
#include <stdio.h>

#define ROUTINES routines
#include "../../owl/_core/vector/routines.c"

enum { SIZE = 1003, ROWS = 13, DEPTH = 9, COLUMNS = 3 };

static real x[SIZE], y[SIZE], out[SIZE];
static int failures;

static void expect(const char *name, real actual, long double exact) {
    real nearest = exact, size = LIBM(fabs)(nearest);
    if (actual == nearest || (isnan(actual) && isnan(nearest))) return;
    if (fabsl(actual - exact) <= 4 * (LIBM(nextafter)(size, INFINITY) - size)) return;
    printf("%s gave %.17g, not %.17g\n", name, (double)actual, (double)nearest);
    failures++;
}

static void run(const char *name) {
    const owl_operation *operation = routines.operations;
    while (strcmp(operation->name, name)) operation++;
    operation->loop(SIZE, (const char *[]){(char *)x, (char *)y}, (char *)out);
}

static void check_functions(void) {
    static const real special[] = {0, -0.0, 1, -1, 1e-40, 1e30, -1e30, INFINITY, -INFINITY, NAN};
    static const struct {
        const char *name;
        long double (*exact)(long double);
    } functions[] = {
        {"sqrt", sqrtl},   {"exp", expl},     {"expm1", expm1l}, {"log", logl},     {"log2", log2l},
        {"log10", log10l}, {"log1p", log1pl}, {"sin", sinl},     {"cos", cosl},     {"tan", tanl},
        {"asin", asinl},   {"acos", acosl},   {"atan", atanl},   {"sinh", sinhl},   {"cosh", coshl},
        {"tanh", tanhl},   {"asinh", asinhl}, {"acosh", acoshl}, {"atanh", atanhl},
    };
    static const struct {
        const char *name;
        long double (*exact)(long double, long double);
    } binary[] = {{"pow", powl}, {"atan2", atan2l}, {"hypot", hypotl}};
    for (int i = 0; i < SIZE; i++) x[i] = exp(i / 100. - 3) * (i > 500 && i % 2 ? -1 : 1);
    for (int i = 0; i < SIZE; i++) y[i] = i % 23 / 2. - 5;
    memcpy(x + 900, special, sizeof special);
    for (int f = 0; f < COUNT(functions); f++) {
        run(functions[f].name);
        for (int i = 0; i < SIZE; i++) expect(functions[f].name, out[i], functions[f].exact(x[i]));
    }
    for (int f = 0; f < COUNT(binary); f++) {
        run(binary[f].name);
        for (int i = 0; i < SIZE; i++) expect(binary[f].name, out[i], binary[f].exact(x[i], y[i]));
    }
}

static void check_sum(void) {
    for (int i = 0; i < SIZE; i++) x[i] = i;
    routines.reduce_rows(&(owl_reduction){
        .reducer = OWL_SUM, .x = (char *)x, .out = (char *)out, .count = 1, .length = SIZE});
    expect("sum", out[0], SIZE * (SIZE - 1) / 2);
}

static void check_product(void) {
    static real panel[DEPTH * PANEL_VECTORS * LANES] __attribute__((aligned(64)));
    ptrdiff_t a_rows[ROWS], c_rows[ROWS], a_steps[DEPTH], b_rows[DEPTH];
    for (int i = 0; i < SIZE; i++) x[i] = i % 7, y[i] = i % 5 - 1;
    for (int i = 0; i < ROWS; i++)
        a_rows[i] = i * DEPTH * sizeof(real), c_rows[i] = i * COLUMNS * sizeof(real);
    for (int k = 0; k < DEPTH; k++) a_steps[k] = k * sizeof(real), b_rows[k] = COLUMNS * a_steps[k];
    routines.pack((char *)panel, (char *)y, b_rows, DEPTH, COLUMNS, sizeof(real));
    routines.multiply(&(owl_product){.a = (char *)x, .a_rows = a_rows, .a_steps = a_steps,
                                     .panel = (char *)panel, .c = (char *)out, .c_rows = c_rows,
                                     .panel_pitch = (COLUMNS + LANES - 1) / LANES * VECTOR_BYTES,
                                     .rows = ROWS, .depth = DEPTH, .columns = COLUMNS});
    for (int i = 0; i < ROWS * COLUMNS; i++) {
        real total = 0;
        for (int k = 0; k < DEPTH; k++)
            total += x[i / COLUMNS * DEPTH + k] * y[k * COLUMNS + i % COLUMNS];
        expect("product", out[i], total);
    }
}

int main(void) {
    check_functions();
    check_sum();
    check_product();
    return failures != 0;
}
