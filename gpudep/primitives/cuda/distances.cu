#include "common.cuh"

// `norm` is a position in NORMS.
__device__ inline double accumulate(double total, double gap, int norm) {
    if (norm <= 1) return fma(gap, gap, total);
    if (norm == 2) return total + fabs(gap);
    return norm == 3 ? fmax(total, fabs(gap)) : total + (gap != 0);
}

// 256 threads fill a 64 x 64 tile, eight rows by two columns each.
KERNEL distances(const double* x, const double* y, i64 m, i64 n, i64 p, i64 norm, double* out) {
    __shared__ double rows[8][65], columns[8][65];
    i64 across = (n + 63) / 64, top = blockIdx.x / across * 64, left = blockIdx.x % across * 64;
    int lane = threadIdx.x & 31, warp = threadIdx.x >> 5;
    double total[8][2] = {};
    for (i64 first = 0; first < p; first += 8) {
        int depth = min(p - first, (i64)8);
        __syncthreads();
        for (int slot = threadIdx.x; slot < 512; slot += 256) {
            int k = slot & 7, point = slot >> 3;
            if (k >= depth) continue;
            rows[k][point] = x[min(top + point, m - 1) * p + first + k];
            columns[k][point] = y[min(left + point, n - 1) * p + first + k];
        }
        __syncthreads();
        for (int k = 0; k < depth; ++k)
            for (int i = 0; i < 8; ++i)
                for (int j = 0; j < 2; ++j) {
                    double gap = rows[k][warp * 8 + i] - columns[k][lane + 32 * j];
                    total[i][j] = accumulate(total[i][j], gap, norm);
                }
    }
    for (int i = 0; i < 8; ++i)
        for (int j = 0; j < 2; ++j) {
            i64 row = top + warp * 8 + i, column = left + lane + 32 * j;
            if (row < m && column < n) out[row * n + column] = norm ? total[i][j] : sqrt(total[i][j]);
        }
}
