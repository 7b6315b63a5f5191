#include "common.cuh"

// One warp sums one row of the lower triangle for one resample.
KERNEL permuted_rows(const double* a, const double* b, const int* index, i64 n, i64 m, i64 count,
                     double* out) {
    i64 warp = global_thread() >> 5, i = warp / count, resample = warp % count;
    if (i >= n) return;
    const int* order = index + resample * n;
    const double *left = a + i * n, *right = b + order[i] * m;
    double total = 0;
    for (i64 j = threadIdx.x & 31; j < i; j += 32) total += left[j] * right[order[j]];
    total = warp_sum(total);
    if ((threadIdx.x & 31) == 0) out[resample * n + i] = 2 * total + left[i] * right[order[i]];
}
