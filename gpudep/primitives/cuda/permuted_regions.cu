#include "common.cuh"

constexpr int IN_FLIGHT = 4;

// A block takes `band` of x's ranks for one permutation. For each rank it adds the products of
// that rank's pairs into a row of the histogram in shared memory, cumulates it, and writes it out.
// Sums are 64-bit fixed point, so their order does not matter, held as two 32-bit halves, for
// which shared atomics are native. A row longer than `window` takes several passes.
KERNEL __launch_bounds__(1024)
rank_rows(const i64* starts, const u32* pairs, const double* values, const i64* packed,
                 i64 m, i64 bits, const int* index, i64 n, i64 count, i64 rows, i64 columns,
                 i64 band, i64 group, i64 window, i64 staged, double scale, double unit,
                 double* out) {
    DYNAMIC_SHARED(u32, low);
    u32* high = low + window;
    u16* copied = (u16*)(high + window);
    // Blocks that run together share x's pairs across permutations, and y's rows across ranks.
    i64 bands = (rows + band - 1) / band, first = blockIdx.x / group % bands * band;
    i64 b = blockIdx.x / group / bands * group + blockIdx.x % group;
    if (b >= count) return;
    index += b * n;
    for (int i = threadIdx.x; i < 2 * window; i += blockDim.x) low[i] = 0;
    for (int i = threadIdx.x; i < staged; i += blockDim.x) copied[i] = index[i];
    int share = (window + blockDim.x - 1) / blockDim.x | 1;  // odd, to spread over the banks

    for (i64 k = first; k < min(first + band, rows); ++k) {
        i64 carry = 0, stop = starts[k + 1];
        for (i64 left = 0; left < columns; left += window) {
            int width = min(window, columns - left);
            __syncthreads();
            for (i64 entry = starts[k] + threadIdx.x; entry < stop; entry += IN_FLIGHT * blockDim.x) {
                i64 item[IN_FLIGHT];
                double value[IN_FLIGHT];
#pragma unroll
                for (int t = 0; t < IN_FLIGHT; ++t) {
                    if (entry + t * blockDim.x >= stop) break;
                    u32 pair = __ldg(pairs + entry + t * blockDim.x), j = pair >> 16, i = pair & 0xffff;
                    value[t] = __ldg(values + entry + t * blockDim.x);
                    item[t] = __ldcg(packed + (staged ? copied[j] * m + copied[i] : index[j] * m + index[i]));
                }
#pragma unroll
                for (int t = 0; t < IN_FLIGHT; ++t) {
                    if (entry + t * blockDim.x >= stop) break;
                    u32 l = (item[t] & ((1 << bits) - 1)) - left;
                    if (l >= width) continue;
                    u64 product = __double2ll_rn((double)(item[t] >> bits) * (value[t] * scale));
                    u32 before = atomicAdd(low + l, (u32)product);
                    atomicAdd(high + l, (u32)(product >> 32) + (before + (u32)product < before));
                }
            }
            __syncthreads();
            int from = threadIdx.x * share, to = min(from + share, width);
            i64 own = 0;
            for (int l = from; l < to; ++l) own += (u64)high[l] << 32 | low[l];
            i64 running = carry + block_scan(own) - own;
            for (int l = from; l < to; ++l) {
                running += (u64)high[l] << 32 | low[l];
                high[l] = running >> 32, low[l] = running;
            }
            __syncthreads();
            if (left + window < columns) {
                carry = (u64)high[width - 1] << 32 | low[width - 1];
                __syncthreads();
            }
            for (int l = threadIdx.x; l < width; l += blockDim.x) {
                __stcs(out + (b * rows + k) * columns + left + l, (i64)((u64)high[l] << 32 | low[l]) * unit);
                high[l] = low[l] = 0;
            }
        }
    }
}
