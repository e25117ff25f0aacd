/* Attention, one block of scores at a time, after Dao et al.'s FlashAttention.
 *
 * Each lane holds one query, so a softmax runs down a column and never across a vector. A *panel*
 * is a pair of vectors' worth of queries, transposed. */
#ifndef OWL_ATTENTION_H
#define OWL_ATTENTION_H

#include "blocks.h"
#include "exponential.h"

/* The keys whose scores stay in L1, forwards and backwards. Backwards, so do several panels'. */
enum { KEY_BLOCK = 192, BACKWARD_KEY_BLOCK = 96, QUERY_BLOCK = OWL_ATTENTION_UNIT };

static const real HIDDEN = -INFINITY;

typedef struct {
    block k, v, dk, dv;     /* a row for each key */
    block q, dy;            /* a row for each query */
    block q_panels, dq_panels;
    block y_panels;         /* backwards, these hold dy */
    block scores, spare;    /* keys by queries; backwards, the spare holds the scores' adjoints */
    block mask_rows, mask_panel;
    real *peaks, *totals;   /* for each query: its largest score, and a sum over its keys */
    ptrdiff_t bytes;
} workspace;

static block reserve(workspace *w, char *scratch, ptrdiff_t rows, ptrdiff_t pitch) {
    const block room = {(real *)((uintptr_t)scratch + w->bytes), pitch};
    w->bytes += in_units(rows * pitch * sizeof(real), LINE_BYTES);
    return room;
}

static workspace workspace_for(const owl_attention *job) {
    const int back = job->is_backward;
    const ptrdiff_t keys = back ? in_units(job->keys, ROW_UNIT) : KEY_BLOCK;
    const ptrdiff_t queries = back ? QUERY_BLOCK : in_units(job->queries, PAIR);
    const ptrdiff_t pitch = pitch_for(job->width), value_pitch = pitch_for(job->value_width);
    const ptrdiff_t panel_rows = queries / PAIR * padded(job->width);
    const ptrdiff_t score_pitch = back ? pitch_for(QUERY_BLOCK) : PAIR;
    workspace w = {0};
#define RESERVE(rows, pitch) reserve(&w, job->scratch, rows, pitch)
    w.k = RESERVE(keys, pitch), w.v = RESERVE(keys, value_pitch);
    w.dk = RESERVE(back * keys, pitch), w.dv = RESERVE(back * keys, value_pitch);
    w.q = RESERVE(QUERY_BLOCK, pitch), w.dy = RESERVE(QUERY_BLOCK, value_pitch);
    w.q_panels = RESERVE(panel_rows, PAIR), w.dq_panels = RESERVE(back * panel_rows, PAIR);
    w.y_panels = RESERVE(queries / PAIR * padded(job->value_width), PAIR);
    w.scores = RESERVE(back ? BACKWARD_KEY_BLOCK : KEY_BLOCK, score_pitch);
    w.spare = RESERVE(back ? BACKWARD_KEY_BLOCK : KEY_BLOCK, score_pitch);
    w.mask_rows = RESERVE(PAIR, KEY_BLOCK), w.mask_panel = RESERVE(KEY_BLOCK, PAIR);
    w.peaks = RESERVE(1, queries).data, w.totals = RESERVE(1, queries).data;
#undef RESERVE
    return w;
}

static ptrdiff_t attention_bytes(const owl_attention *job) { return workspace_for(job).bytes; }

INLINE block panel_of(block panels, ptrdiff_t query, ptrdiff_t width) {
    return from_cell(panels, query / PAIR * padded(width), 0);
}

/* Where a panel meets a block of keys. It leaves out those that lie after all its queries. */
typedef struct {
    ptrdiff_t query, queries, key, keys;
} meeting;

INLINE meeting meeting_at(const owl_attention *job, ptrdiff_t query, ptrdiff_t key) {
    const ptrdiff_t most = job->is_backward ? BACKWARD_KEY_BLOCK : KEY_BLOCK;
    const ptrdiff_t end = fewer(job->keys, query + PAIR + job->lead);
    return (meeting){query, fewer(PAIR, job->queries - query), key, fewer(most, end - key)};
}

/* Read one query's part of the mask as numbers to add. */
static void fetch_mask(real *to, const owl_attention *job, ptrdiff_t query, const meeting *at) {
    const char *from = entry_of(&job->mask, query, at->key);
    const ptrdiff_t step = job->mask.column, keys = at->keys;
    if (job->has_flags && step == 1) {
        _Pragma("omp simd") for (ptrdiff_t i = 0; i < keys; i++) to[i] = from[i] ? 0 : HIDDEN;
    } else if (!job->has_flags && step == sizeof(real)) {
        memcpy(to, from, keys * sizeof(real));
    } else {
        for (ptrdiff_t i = 0; i < keys; i++, from += step)
            to[i] = !job->has_flags ? *(const real *)from : *from ? 0 : HIDDEN;
    }
}

static void apply_mask(block scores, const owl_attention *job, const workspace *w,
                       const meeting *at) {
    const int is_shared = job->mask.row == 0; /* by all the queries, as padding is */
    for (ptrdiff_t i = 0; i < (is_shared ? 1 : at->queries); i++)
        fetch_mask(cell(w->mask_rows, i, 0), job, at->query + i, at);
    if (!is_shared) transpose_block(w->mask_panel, w->mask_rows, at->queries, at->keys);
    const real hiding = job->is_literal && !job->has_flags ? (real)NAN : HIDDEN;
    const real *const shared = w->mask_rows.data;
    const block panel = w->mask_panel;
    for (ptrdiff_t j = 0; j < at->queries; j += LANES) {
        const mask live = first_lanes(at->queries - j);
        for (ptrdiff_t i = 0, keys = at->keys; i < keys; i++) {
            const vec term =
                is_shared ? splat(shared[i]) : blend(live, load(cell(panel, i, j)), splat(0));
            real *score = cell(scores, i, j);
            store(score, blend((mask)(term == hiding), term, load(score) + term));
        }
    }
}

/* Find a panel's scores, with HIDDEN for what it can't see and in the rows of padding. */
static void find_scores(block scores, block k, block q, const owl_attention *job,
                        const workspace *w, const meeting *at) {
    multiply_blocks(&(block_product){scores, k, q, 0, at->keys, job->width, at->queries, NULL});
    if (job->mask.data) apply_mask(scores, job, w, at);
    for (ptrdiff_t j = 0; j < at->queries; j += LANES) {
        const ptrdiff_t diagonal = at->query + j + job->lead - at->key;
        for (ptrdiff_t i = diagonal < 0 ? 0 : diagonal + 1; i < at->keys; i++) {
            real *score = cell(scores, i, j);
            store(score, blend(first_lanes(i - diagonal), splat(HIDDEN), load(score)));
        }
        for (ptrdiff_t i = at->keys; i % ROW_UNIT; i++) store(cell(scores, i, j), splat(HIDDEN));
    }
}

/* exp of several vectors that are not positive, in step so that none waits for its last result.
 * What would be subnormal is 0. The reduction's error grows only as the result vanishes. */
INLINE void decay(vec *x, const int count) {
    const real rounder = ROUNDER + EXPONENT_BIAS;
    vec n[ROW_UNIT], y[ROW_UNIT];
#define EACH UNROLLED for (int i = 0; i < count; i++)
    EACH x[i] = at_least(x[i], -EXPONENT_BIAS * LOG_2);
    EACH n[i] = x[i] * LOG2_E + rounder;
    EACH x[i] -= (n[i] - rounder) * LOG_2;
    EACH y[i] = splat(EXP_SERIES[COUNT(EXP_SERIES) - 1]);
    UNROLLED for (int term = COUNT(EXP_SERIES) - 2; term >= -2; term--)
        EACH y[i] = y[i] * x[i] + (term < 0 ? 1 : EXP_SERIES[term]);
    EACH x[i] = y[i] * (vec)((words)n[i] << FRACTION_BITS);
#undef EACH
}

/* Turn a column of scores into weights, and update the queries' peaks and totals. Return the
 * factor by which the earlier weights have shrunk. */
static vec weigh_column(real *scores, ptrdiff_t keys, real *peaks, real *totals) {
    real *const end = scores + keys * PAIR;
    vec x[ROW_UNIT], shrinkage = load(peaks), total = splat(0);
#define EACH UNROLLED for (int i = 0; i < ROW_UNIT; i++)
    EACH x[i] = shrinkage;
    for (real *at = scores; at < end; at += ROW_UNIT * PAIR)
        EACH x[i] = greater(x[i], load(at + i * PAIR));
    const vec peak = greater(greater(x[0], x[1]), greater(x[2], x[3]));
    for (real *at = scores; at < end; at += ROW_UNIT * PAIR) {
        EACH x[i] = load(at + i * PAIR) - peak;
        decay(x, ROW_UNIT);
        EACH store(at + i * PAIR, x[i]);
        total += (x[0] + x[1]) + (x[2] + x[3]);
    }
#undef EACH
    shrinkage -= peak;
    decay(&shrinkage, 1);
    store(peaks, peak);
    store(totals, load(totals) * shrinkage + total);
    return shrinkage;
}

/* The product of values and weights, without the terms whose scores are HIDDEN. */
static void mix_visible(const block_product *job, block scores) {
    for (ptrdiff_t j = 0; j < job->columns; j += LANES)
        for (ptrdiff_t row = 0; row < job->rows; row++) {
            vec total = splat(0);
            for (ptrdiff_t i = 0; i < job->depth; i++) {
                const mask is_hidden = (mask)(load(cell(scores, i, j)) == HIDDEN);
                const vec value = blend(is_hidden, splat(0), splat(*cell(job->a, i, row)));
                total += value * load(cell(job->b, i, j));
            }
            real *y = cell(job->c, row, j);
            store(y, total + load(y) * job->kept[j / LANES]);
        }
}

/* Normalise a panel's results and deliver them. Tell whether they are finite. */
static int finish_panel(const owl_attention *job, const workspace *w, ptrdiff_t query) {
    const ptrdiff_t queries = fewer(PAIR, job->queries - query), width = job->value_width;
    const block y = panel_of(w->y_panels, query, width);
    for (ptrdiff_t i = query; i < query + queries; i++) {
        if (w->totals[i] == 0 && !job->is_literal) w->totals[i] = 1; /* it has seen no key */
        *(real *)entry_of(&job->norms, i, 0) = w->peaks[i];
        *(real *)entry_of(&job->norms, i, 1) = w->totals[i];
    }
    for (ptrdiff_t j = 0; j < queries; j += LANES) {
        const vec total = load(w->totals + query + j);
        for (ptrdiff_t i = 0; i < width; i++) store(cell(y, i, j), load(cell(y, i, j)) / total);
    }
    transpose_block(w->dy, y, width, queries);
    return deliver_block(&job->y, query, w->dy, queries, width, 1, 0);
}

static int attend_once(const owl_attention *job, const workspace *w, int is_careful) {
    const ptrdiff_t width = job->width, value_width = job->value_width;
    for (ptrdiff_t query = 0; query < job->queries; query += PAIR) {
        const ptrdiff_t queries = fewer(PAIR, job->queries - query);
        fetch_block(w->q, &job->q, query, queries, PAIR, width, job->scale);
        transpose_block(panel_of(w->q_panels, query, width), w->q, PAIR, width);
        memset(panel_of(w->y_panels, query, value_width).data, 0,
               padded(value_width) * PAIR * sizeof(real));
        /* A finite peak keeps HIDDEN - peak from being NaN. */
        for (ptrdiff_t i = query; i < query + PAIR; i++)
            w->peaks[i] = BY_TYPE(-FLT_MAX, -DBL_MAX), w->totals[i] = 0;
    }
    const ptrdiff_t end = fewer(job->keys, in_units(job->queries, PAIR) + job->lead);
    for (ptrdiff_t key = 0; key < end; key += KEY_BLOCK) {
        fetch_block(w->k, &job->k, key, fewer(KEY_BLOCK, end - key), ROW_UNIT, width, 1);
        fetch_block(w->v, &job->v, key, fewer(KEY_BLOCK, end - key), ROW_UNIT, value_width, 1);
        for (ptrdiff_t query = 0; query < job->queries; query += PAIR) {
            const meeting at = meeting_at(job, query, key);
            if (at.keys <= 0) continue;
            find_scores(w->scores, w->k, panel_of(w->q_panels, query, width), job, w, &at);
            if (is_careful) memcpy(w->spare.data, w->scores.data, at.keys * PAIR * sizeof(real));
            vec kept[2];
            for (ptrdiff_t j = 0; j < at.queries; j += LANES)
                kept[j / LANES] = weigh_column(w->scores.data + j, at.keys, w->peaks + query + j,
                                               w->totals + query + j);
            const block y = panel_of(w->y_panels, query, value_width);
            const block_product mix =
                {y, w->v, w->scores, 1, value_width, at.keys, at.queries, kept};
            if (is_careful) mix_visible(&mix, w->spare);
            else multiply_blocks(&mix);
        }
    }
    int is_finite = 1;
    for (ptrdiff_t query = 0; query < job->queries; query += PAIR)
        is_finite &= finish_panel(job, w, query);
    return is_finite;
}

/* A result that isn't finite may have come from a hidden value times its weight of 0. */
static void attend(const owl_attention *job) {
    const workspace w = workspace_for(job);
    if (!attend_once(job, &w, 0) && !job->is_literal) attend_once(job, &w, 1);
}

/* Fetch a block of queries and of adjoints. The latter are divided by the softmax's totals, so that
 * the weights need not be. `totals` gets the weighted mean of the weights' adjoints: dy . y. */
static void fetch_queries(const owl_attention *job, const workspace *w, ptrdiff_t first,
                          ptrdiff_t queries) {
    const ptrdiff_t width = job->width, value_width = job->value_width;
    const ptrdiff_t lanes = in_units(queries, PAIR);
    fetch_block(w->q, &job->q, first, queries, PAIR, width, job->scale);
    fetch_block(w->dy, &job->dy, first, queries, PAIR, value_width, 1);
    for (ptrdiff_t i = queries; i < lanes; i++) w->peaks[i] = w->totals[i] = 0;
    for (ptrdiff_t i = 0; i < queries; i++) {
        const real share = 1 / *(real *)entry_of(&job->norms, first + i, 1);
        const real *y = (real *)entry_of(&job->y, first + i, 0);
        vec products = splat(0);
        for (ptrdiff_t j = 0; j < value_width; j += LANES) {
            const vec dy = load(cell(w->dy, i, j)) * share;
            store(cell(w->dy, i, j), dy);
            products += dy * load_first(y + j, value_width - j);
        }
        real total = 0;
        UNROLLED for (int j = 0; j < LANES; j++) total += products[j];
        w->peaks[i] = *(real *)entry_of(&job->norms, first + i, 0), w->totals[i] = total;
    }
    for (ptrdiff_t i = 0; i < queries; i += PAIR) {
        transpose_block(panel_of(w->q_panels, i, width), from_cell(w->q, i, 0), PAIR, width);
        transpose_block(panel_of(w->y_panels, i, value_width), from_cell(w->dy, i, 0), PAIR,
                        value_width);
    }
    memset(w->dq_panels.data, 0, lanes * padded(width) * sizeof(real));
}

/* Turn a column of scores into weights, and one of the weights' adjoints into the scores'. */
static void unweigh_column(real *scores, real *adjoints, ptrdiff_t keys, vec peak, vec mean) {
    const ptrdiff_t pitch = pitch_for(QUERY_BLOCK);
    for (ptrdiff_t at = 0; at < keys * pitch; at += ROW_UNIT * pitch) {
        vec x[ROW_UNIT];
        UNROLLED for (int i = 0; i < ROW_UNIT; i++) x[i] = load(scores + at + i * pitch) - peak;
        decay(x, ROW_UNIT);
        UNROLLED for (int i = 0; i < ROW_UNIT; i++) {
            store(scores + at + i * pitch, x[i]);
            store(adjoints + at + i * pitch, x[i] * (load(adjoints + at + i * pitch) - mean));
        }
    }
}

/* Add the shares of one block of queries and one of keys to all three adjoints. */
static void add_shares(const owl_attention *job, const workspace *w, ptrdiff_t first,
                       ptrdiff_t queries, ptrdiff_t key) {
    const ptrdiff_t width = job->width, value_width = job->value_width;
    const vec all[2] = {splat(1), splat(1)};
    const block k = from_cell(w->k, key, 0), v = from_cell(w->v, key, 0);
    for (ptrdiff_t i = 0; i < queries; i += PAIR) {
        const meeting at = meeting_at(job, first + i, key);
        if (at.keys <= 0) continue;
        const block scores = from_cell(w->scores, 0, i), ds = from_cell(w->spare, 0, i);
        const block dy = panel_of(w->y_panels, i, value_width);
        const block dq = panel_of(w->dq_panels, i, width);
        find_scores(scores, k, panel_of(w->q_panels, i, width), job, w, &at);
        multiply_blocks(&(block_product){ds, v, dy, 0, at.keys, value_width, at.queries, NULL});
        for (ptrdiff_t j = 0; j < at.queries; j += LANES)
            unweigh_column(scores.data + j, ds.data + j, at.keys, load(w->peaks + i + j),
                           load(w->totals + i + j));
        multiply_blocks(&(block_product){dq, k, ds, 1, width, at.keys, at.queries, all});
    }
    /* The keys that one panel is the first to meet are met by all the later ones. */
    for (ptrdiff_t i = 0, done = 0; i < queries; i += PAIR) {
        const ptrdiff_t keys = meeting_at(job, first + i, key).keys - done;
        if (keys <= 0) continue;
        const block dv = from_cell(w->dv, key + done, 0), dk = from_cell(w->dk, key + done, 0);
        const block weights = from_cell(w->scores, done, i), ds = from_cell(w->spare, done, i);
        const block dy = from_cell(w->dy, i, 0), q = from_cell(w->q, i, 0);
        multiply_blocks(&(block_product){dv, weights, dy, 0, keys, queries - i, value_width, all});
        multiply_blocks(&(block_product){dk, ds, q, 0, keys, queries - i, width, all});
        done += keys;
    }
}

/* Tell whether the adjoints are finite. If not, hidden keys may be to blame. */
static int attend_backwards(const owl_attention *job) {
    const workspace w = workspace_for(job);
    const ptrdiff_t keys = job->keys, width = job->width, value_width = job->value_width;
    fetch_block(w.k, &job->k, 0, keys, ROW_UNIT, width, 1);
    fetch_block(w.v, &job->v, 0, keys, ROW_UNIT, value_width, 1);
    memset(w.dk.data, 0, in_units(keys, ROW_UNIT) * w.dk.pitch * sizeof(real));
    memset(w.dv.data, 0, in_units(keys, ROW_UNIT) * w.dv.pitch * sizeof(real));
    int is_finite = 1;
    for (ptrdiff_t first = 0; first < job->queries; first += QUERY_BLOCK) {
        const ptrdiff_t queries = fewer(QUERY_BLOCK, job->queries - first);
        const ptrdiff_t end = fewer(keys, first + queries + job->lead);
        fetch_queries(job, &w, first, queries);
        for (ptrdiff_t key = 0; key < end; key += BACKWARD_KEY_BLOCK)
            add_shares(job, &w, first, queries, key);
        for (ptrdiff_t i = 0; i < queries; i += PAIR)
            transpose_block(from_cell(w.q, i, 0), panel_of(w.dq_panels, i, width), width, PAIR);
        is_finite &=
            deliver_block(&job->dq, first, w.q, queries, width, job->scale, job->adds_to_dq);
    }
    is_finite &= deliver_block(&job->dk, 0, w.dk, keys, width, 1, job->adds_to_dk);
    return is_finite & deliver_block(&job->dv, 0, w.dv, keys, value_width, 1, job->adds_to_dk);
}

#endif
