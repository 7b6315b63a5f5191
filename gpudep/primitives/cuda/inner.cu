#include "common.cuh"

// A use is (i, resample), numbered i * count + resample. Uses are sorted by band of `a` and then by
// their row of `b`. A block takes one such group, and each warp one use at a time.
template <class Row> __device__ inline void sum_uses(
    const double* a, Row right, const u16* index, const i64* uses, i64 first, i64 last, i64 n,
    i64 count, double* out) {
    int lane = threadIdx.x & 31;
    for (i64 k = first + (threadIdx.x >> 5); k < last; k += blockDim.x >> 5) {
        int i = uses[k] / count, resample = uses[k] % count;
        const u16* order = index + resample * n;
        const double* left = a + i * n;
        double total = 0;
#pragma unroll 16
        for (int j = lane; j < i; j += 32) total += left[j] * right[order[j]];
        total = warp_sum(total);
        if (lane == 0) out[resample * n + i] = 2 * total + left[i] * right[order[i]];
    }
}

KERNEL __launch_bounds__(512, 2) staged_rows(
    const double* a, const double* b, const u16* index, const i64* uses, const i64* starts, i64 n,
    i64 m, i64 count, double* out) {
    DYNAMIC_SHARED(double, row);
    i64 first = starts[blockIdx.x], last = starts[blockIdx.x + 1];
    if (first == last) return;
    for (i64 j = threadIdx.x; j < m; j += blockDim.x) row[j] = b[blockIdx.x % m * m + j];
    __syncthreads();
    sum_uses(a, row, index, uses, first, last, n, count, out);
}

// For a row of `b` that is short enough to stay in cache, or too long for shared memory.
KERNEL cached_rows(const double* a, const double* b, const int* index, i64 n, i64 m, i64 count,
                   double* out) {
    i64 warp = global_thread() >> 5, i = warp / count, resample = warp % count;
    if (i >= n) return;
    const int* order = index + resample * n;
    const double *left = a + i * n, *right = b + order[i] * m;
    double total = 0;
    for (int j = threadIdx.x & 31; j < i; j += 32) total += left[j] * right[order[j]];
    total = warp_sum(total);
    if ((threadIdx.x & 31) == 0) out[resample * n + i] = 2 * total + left[i] * right[order[i]];
}
