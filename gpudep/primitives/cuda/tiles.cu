#include "common.cuh"

// 256 threads hold a 64 x 64 tile in registers, 4 x 4 entries each. A variable is stored as
// (tiles, p + 1, 64): its p coordinates and then its effects, padded to whole tiles.
#define EACH_ENTRY _Pragma("unroll") for (int i = 0; i < 4; ++i) _Pragma("unroll") for (int j = 0; j < 4; ++j)
#define ROW(i) ((threadIdx.x >> 4) + 16 * (i))
#define COLUMN(j) ((threadIdx.x & 15) + 16 * (j))

template <int norm>
__device__ inline void add_gaps(const double* rows, const double* columns, int p, double (&d)[4][4]) {
#pragma unroll 2
    for (int k = 0; k < p; ++k, rows += 64, columns += 64) EACH_ENTRY {
        double gap = __ldg(rows + ROW(i)) - __ldg(columns + COLUMN(j));
        d[i][j] = norm == 0 ? fma(gap, gap, d[i][j]) : norm == 2 ? d[i][j] + fabs(gap)
                : norm == 3 ? fmax(d[i][j], fabs(gap)) : d[i][j] + (gap != 0);
    }
}

// -expm1(-u) for u >= 0, without branches.
__device__ inline double one_minus_exp(double u) {
    const double magic = 6755399441055744.0;  // adding it leaves the nearest integer in the low bits
    u = fmin(u, 50.0);
    double shifted = fma(u, 1.4426950408889634, magic), whole = shifted - magic;
    double rest = fma(whole, 1.90821492927058770002e-10, fma(whole, 6.93147180369123816490e-01, -u));
    double series = 1 / 479001600.0, factorial = 39916800;
#pragma unroll
    for (int power = 11; power; factorial /= power--) series = fma(series, rest, 1 / factorial);
    double scale = __longlong_as_double((1023 - (__double_as_longlong(shifted) & 255)) << 52);
    return fma(-scale, series * rest, 1 - scale);
}

// `norm` and `kernel` are positions in NORMS and KERNELS, and `rate` is 1 / bandwidth.
__device__ inline void fill(const double* points, i64 top, i64 left, int p, int norm, int kernel,
                            double rate, double (&d)[4][4]) {
    const double *rows = points + top * (p + 1) * 64, *columns = points + left * (p + 1) * 64;
    EACH_ENTRY d[i][j] = 0;
    if (norm <= 1) add_gaps<0>(rows, columns, p, d);
    else if (norm == 2) add_gaps<2>(rows, columns, p, d);
    else if (norm == 3) add_gaps<3>(rows, columns, p, d);
    else add_gaps<4>(rows, columns, p, d);
    if (norm == 0 && kernel != 1) EACH_ENTRY d[i][j] = sqrt(d[i][j]);
    if (norm != 0 && kernel == 1) EACH_ENTRY d[i][j] *= d[i][j];
    if (kernel == 1) rate = fmin(0.5 * rate * rate, 1e300);
    if (kernel) EACH_ENTRY d[i][j] = one_minus_exp(d[i][j] * rate);
    EACH_ENTRY d[i][j] = d[i][j] - __ldg(columns + p * 64 + COLUMN(j)) - __ldg(rows + p * 64 + ROW(i));
}

__device__ inline void keep_lower(i64 top, i64 left, i64 n, double (&d)[4][4]) {
    if (top == left || top * 64 + 64 > n) EACH_ENTRY
        if (top * 64 + ROW(i) >= n || (top == left && COLUMN(j) >= ROW(i))) d[i][j] = 0;
}

// Adds a tile's weighted row sums to `of_rows`, and its column sums to `of_columns`.
__device__ inline void add_margins(const double (&d)[4][4], const double* down, const double* across,
                                   double* of_rows, double* of_columns) {
    __shared__ double partial[128][17];
    double row[4] = {}, column[4] = {};
    EACH_ENTRY row[i] += across[COLUMN(j)] * d[i][j], column[j] += down[ROW(i)] * d[i][j];
    __syncthreads();
    for (int i = 0; i < 4; ++i) {
        partial[ROW(i)][threadIdx.x & 15] = row[i];
        partial[64 + COLUMN(i)][threadIdx.x >> 4] = column[i];
    }
    __syncthreads();
    if (threadIdx.x >= 128) return;
    double total = 0;
    for (int k = 0; k < 16; ++k) total += partial[threadIdx.x][k];
    (threadIdx.x < 64 ? of_rows : of_columns)[threadIdx.x & 63] += total;
}

// Tiles that lie `first + blockIdx.y` below the diagonal. No two of them share a row or a column,
// so each blockIdx.y adds to its own `sums` (2, 2, padded n) without atomics, in a fixed order.
KERNEL __launch_bounds__(256, 2) pair_sums(
    const double* x, i64 px, i64 norm_x, i64 kernel_x, double rate_x,
    const double* y, i64 py, i64 norm_y, i64 kernel_y, double rate_y,
    const double* weights, i64 n, i64 first, double* sums, double* products) {
    i64 tiles = (n + 63) / 64, left = blockIdx.x, top = left + first + blockIdx.y, size = tiles * 64;
    if (top >= tiles) return;
    const double *down = weights + top * 64, *across = weights + left * 64;
    sums += blockIdx.y * 4 * size;
    double a[4][4], b[4][4] = {}, total[3] = {};
    fill(x, top, left, px, norm_x, kernel_x, rate_x, a);
    keep_lower(top, left, n, a);
    add_margins(a, down, across, sums + top * 64, sums + size + left * 64);
    if (y) {
        fill(y, top, left, py, norm_y, kernel_y, rate_y, b);
        keep_lower(top, left, n, b);
        add_margins(b, down, across, sums + 2 * size + top * 64, sums + 3 * size + left * 64);
    }
    EACH_ENTRY {
        double weight = down[ROW(i)] * across[COLUMN(j)], u = weight * a[i][j];
        total[0] += u * a[i][j], total[1] += u * b[i][j], total[2] += weight * b[i][j] * b[i][j];
    }
    for (int k = 0; k < 3; ++k) {
        double sum = warp_sum(total[k]);
        if ((threadIdx.x & 31) == 0)
            products[((k * gridDim.y + blockIdx.y) * tiles + left) * 8 + (threadIdx.x >> 5)] += sum;
    }
}

// The same tiles, each held against `count` permuted copies of y. `out` is (count, slots).
KERNEL __launch_bounds__(256, 2) permuted_pair_sums(
    const double* x, i64 px, i64 norm_x, i64 kernel_x, double rate_x,
    const double* y, i64 py, i64 norm_y, i64 kernel_y, double rate_y,
    i64 count, i64 n, i64 first, double* out) {
    i64 tiles = (n + 63) / 64, left = blockIdx.x, top = left + first + blockIdx.y;
    if (top >= tiles) return;
    double a[4][4], b[4][4];
    fill(x, top, left, px, norm_x, kernel_x, rate_x, a);
    keep_lower(top, left, n, a);
    out += (blockIdx.y * tiles + left) * 8 + (threadIdx.x >> 5);
    for (i64 resample = 0; resample < count; ++resample) {
        double* slot = out + resample * gridDim.y * tiles * 8;
        double before = *slot, total = 0;
        fill(y + resample * tiles * (py + 1) * 64, top, left, py, norm_y, kernel_y, rate_y, b);
        EACH_ENTRY total += a[i][j] * b[i][j];
        total = warp_sum(total);
        if ((threadIdx.x & 31) == 0) *slot = before + total;
    }
}
