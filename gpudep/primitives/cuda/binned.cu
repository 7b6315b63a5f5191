#include "common.cuh"

#define BITS 8
#define MASK 255

// 256 threads fill 64 rows by 32 columns. A warp's lanes share few centres, and so few limits.
KERNEL binned_tile(const double* distance, const double* values, i64 height, i64 width,
                    const double* limits, i64 size, const double* means, double per_step,
                    const int* codes, i64 by_column, i64* out) {
    int t = threadIdx.x;
    i64 across = (width + 31) / 32, top = blockIdx.x / across * 64;
    i64 j = blockIdx.x % across * 32 + (by_column ? t >> 3 : t & 31);
    if (j >= width) return;
    for (i64 i = top + (by_column ? t & 7 : t >> 5); i < min(top + 64, height); i += 8) {
        i64 centre = codes[by_column ? j : i], at = i * width + j;
        const double* own = limits + centre * size;
        double value = distance[at];
        int bin = 0, last = size - 1;
        for (int step = 1 << (31 - __clz(last)); step; step >>= 1)
            if (own[min(bin + step - 1, last)] < value) bin += step;
        out[at] = __double2ll_rn((values[at] - means[centre]) * per_step) * (MASK + 1) + bin;
    }
}

// Shared memory has fast atomics only for 32 bits, so wider sums are kept in limbs `stride` apart.
// Integer sums do not depend on their order.
template <int LIMBS> __device__ inline void add_wide(u32* sum, int stride, i64 value) {
    for (int limb = 0; limb < LIMBS && value; ++limb) {
        u32 part = (u32)value, before = atomicAdd(sum + limb * stride, part);
        value = (value >> 32) + (before + part < before);
    }
}

// A block sums a part of 32 lines, which are rows or columns as the strides say.
KERNEL bin_sums(const i64* packed, i64 lines, i64 length, i64 line_stride, i64 stride, i64 bins,
                i64 shift, i64* out) {
    DYNAMIC_SHARED(u32, sums);
    int lane = threadIdx.x & 31, cells = bins * 32;
    i64 line = blockIdx.x * 32ll + lane, half = 1ll << (shift - 1), warps = blockDim.x >> 5;
    for (int cell = threadIdx.x; cell < 2 * cells; cell += blockDim.x) sums[cell] = 0;
    __syncthreads();
    if (line < lines)
        for (i64 s = blockIdx.y * warps + (threadIdx.x >> 5); s < length; s += gridDim.y * warps) {
            i64 item = packed[line * line_stride + s * stride];
            add_wide<2>(sums + (item & MASK) * 32 + lane, cells, (item + half) >> shift);
        }
    __syncthreads();
    if (line < lines)
        for (int cell = threadIdx.x; cell < cells; cell += blockDim.x)
            atomicAdd((u64*)out + line * bins + (cell >> 5), (u64)sums[cells + cell] << 32 | sums[cell]);
}

// Block (t, part, band) sums resample t's products over some rows, for a band of a's bins. A
// product is rounded to 2^-62, and summed in 96 bits.
KERNEL pair_histograms(const i64* a, const i64* b, const int* index, i64 index_width, i64 top,
                       i64 height, i64 width, i64 b_width, i64 a_bins, i64 b_bins, i64 band,
                       double* out) {
    DYNAMIC_SHARED(u32, sums);
    int low = blockIdx.z * band, columns = b_bins, cells = min(band, a_bins - low) * b_bins;
    const int* order = index ? index + blockIdx.x * index_width : 0;
    for (int cell = threadIdx.x; cell < 3 * cells; cell += blockDim.x) sums[cell] = 0;
    __syncthreads();
    for (i64 i = blockIdx.y; i < height; i += gridDim.y) {
        const i64 *left = a + i * width, *right = b + (order ? order[top + i] : i) * b_width;
#pragma unroll 4
        for (int j = threadIdx.x; j < width; j += blockDim.x) {
            i64 u = left[j], v = right[order ? order[j] : j];
            u32 cell = ((int)(u & MASK) - low) * columns + (int)(v & MASK);
            double product = (double)(u >> BITS) * (double)(v >> BITS) * 0x1p-46;
            if (cell < cells) add_wide<3>(sums + cell, cells, __double2ll_rn(product));
        }
    }
    __syncthreads();
    out += (((i64)blockIdx.x * gridDim.y + blockIdx.y) * a_bins + low) * b_bins;
    for (int cell = threadIdx.x; cell < cells; cell += blockDim.x) {
        i64 high = (u64)sums[2 * cells + cell] << 32 | sums[cells + cell];
        out[cell] = (double)high * 0x1p-30 + sums[cell] * 0x1p-62;
    }
}
