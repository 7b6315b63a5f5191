#include "common.cuh"

// Each feature's listed samples are cut into `parts`, and a thread owns the sums of one part. This
// calls `add(first row, last row, knot, fraction)` for each level in part number `task`.
template <class Add> __device__ inline void each_level(
    const i64* knot, const double* fraction, const i64* starts, const int* rows,
    const i64* row_starts, i64 parts, i64 task, Add add) {
    i64 first = starts[task / parts], last = starts[task / parts + 1], part = task % parts;
    i64 listed = row_starts[last] - row_starts[first];
    i64 place = row_starts[first] + listed * part / parts;
    i64 end = row_starts[first] + listed * (part + 1) / parts;
    for (i64 level = run_of(row_starts, first, last, place); place < end; ++level) {
        i64 stop = min(row_starts[level + 1], end);
        add(rows + place, rows + stop, knot[level], fraction[level]);
        place = stop;
    }
}

// Neighbouring threads take neighbouring columns. `out` is (features, parts, knots, width).
KERNEL knot_sums(const i64* knot, const double* fraction, const i64* starts, const int* rows,
                 const i64* row_starts, i64 knots, i64 parts, i64 tasks, const double* columns,
                 i64 width, double* out) {
    i64 task = global_thread() / width, column = global_thread() % width;
    if (task >= tasks) return;
    out += task * knots * width + column;
    each_level(knot, fraction, starts, rows, row_starts, parts, task,
               [&](const int* row, const int* stop, i64 at, double t) {
        double total = 0;
#pragma unroll 8
        for (; row < stop; ++row) total += columns[*row * width + column];
        out[at * width] += (1 - t) * total;
        if (t) out[(at + 1) * width] += t * total;
    });
}

// `out` is (3, features, parts, knots, strata).
KERNEL knot_moments(const i64* knot, const double* fraction, const i64* starts, const int* rows,
                    const i64* row_starts, i64 knots, i64 parts, i64 tasks, const int* strata,
                    i64 n_strata, double* out) {
    i64 task = global_thread(), size = tasks * knots * n_strata;
    if (task >= tasks) return;
    each_level(knot, fraction, starts, rows, row_starts, parts, task,
               [&](const int* row, const int* stop, i64 at, double t) {
        for (; row < stop; ++row) {
            double* cell = out + (task * knots + at) * n_strata + strata[*row];
            cell[0] += 1;
            if (t) cell[size] += t, cell[2 * size] += t * t;
        }
    });
}
