#include "common.cuh"

// A block takes one feature under one permutation at a time. level_correlations.py has the notation.
#define EACH(i, first, last) for (int i = (first) + threadIdx.x; i < (last); i += blockDim.x)

// One variable's `Kernels.records`. Each level has its value, diagonal, row sums and then factor.
struct Side {
    const double* records;
    int levels, width;
    __device__ const double* operator[](i64 level) const { return records + level * width; }
};

// x's listed samples, ascending, each with its own level and that of the y which it takes.
struct Listed { int *x, *y, count; };

__device__ inline double distance_kernel(double u, double v) {
    return (fabs(u) + fabs(v) - fabs(u - v)) / 2;
}

// For each level of y, Σ L_ij over the `count` samples in `tally`. A thread takes a run of levels.
__device__ inline void kernel_sums(Side y, bool labels, const int* tally, int count, double* sums) {
    int share = (y.levels + blockDim.x - 1) / blockDim.x, first = threadIdx.x * share;
    int last = min(first + share, y.levels), own_count = 0;
    double own_sum = 0, negative = 0;
    for (int l = first; l < last; ++l) {
        own_count += tally[l];
        own_sum += tally[l] * y[l][0];
        negative += tally[l] * fmax(-y[l][0], 0.0);
    }
    int lower = block_scan(own_count) - own_count;
    double lower_sum = block_scan(own_sum) - own_sum + block_sum(negative);
    for (int l = first; l < last; ++l) {
        sums[l] = labels ? tally[l] : count * fmax(y[l][0], 0.0) - lower * y[l][0] + lower_sum;
        lower += tally[l];
        lower_sum += tally[l] * y[l][0];
    }
    __syncthreads();
}

// This thread's share of Σ K_ij L_ij for x's distances. Going inward, K_ij is the size of the later
// sample. A step takes one level, or about √(y's levels) samples, whose pairs are taken one by one.
__device__ inline double sweep(Side x, Side y, bool labels, Listed listed, const i64* edges,
                               int side, int* tally, double* sums) {
    auto at = [&](int i) { return side < 0 ? i : listed.count - 1 - i; };
    auto size = [&](int i) { return fmax(side * x[listed.x[at(i)]][0], 0.0); };
    int step = 32 + 3 * sqrt((double)y.levels);
    double total = 0;
    __syncthreads();
    EACH(l, 0, y.levels) tally[l] = 0, sums[l] = 0;
    for (int first = 0, last; first < listed.count && size(first) > 0; first = last) {
        last = min(first + step, listed.count);
        int level = listed.x[at(first)];
        bool one_level = level == listed.x[at(last - 1)];
        if (one_level) last = side < 0 ? edges[level + 1] - edges[0] : listed.count + edges[0] - edges[level];
        __syncthreads();
        EACH(i, first, last) {
            int own = listed.y[at(i)];
            double earlier = sums[own];
            for (int j = first; j < i && !one_level; ++j) {
                int other = listed.y[at(j)];
                earlier += labels ? own == other : distance_kernel(y[own][0], y[other][0]);
            }
            total += size(i) * (one_level ? earlier - y[own][1] : 2 * earlier);
            atomicAdd(tally + own, 1);
        }
        __syncthreads();
        kernel_sums(y, labels, tally, last, sums);
        if (one_level) EACH(i, first, last) total += size(i) * sums[listed.y[at(i)]];
    }
    return total;
}

// The same for x's Gaussian kernel: a thread takes an entry of the product of the two factors.
__device__ inline double factor_sum(Side x, Side y, bool labels, Listed listed, int factor) {
    int rank = labels ? y.levels : y.width - factor;
    double total = 0;
    EACH(i, 0, listed.count) total -= x[listed.x[i]][1] * y[listed.y[i]][1];
    EACH(entry, 0, (x.width - factor) * rank) {
        int c = factor + entry / rank, d = entry % rank;
        double sum = 0;
        for (int i = 0; i < listed.count; ++i)
            sum += x[listed.x[i]][c] * (labels ? listed.y[i] == d : y[listed.y[i]][factor + d]);
        total += sum * sum;
    }
    return total;
}

// Σ K_ij L_ij - 2 Σ k_it l_it / d_it. `y_level` is -1 where x has no value, and `y_step` is 0 if all
// features share it and y's records. `weights` is (features, 2, strata).
KERNEL __launch_bounds__(128) level_sums(
    const i64* starts, const int* rows, const i64* row_starts, const double* x_records, i64 x_levels,
    i64 x_width, const double* y_records, i64 y_levels, i64 y_width, const int* y_level, i64 y_step,
    i64 labels, const double* weights, const int* strata, i64 n_strata, const int* index,
    i64 resamples, i64 n, i64 tasks, int* scratch, double* sums, double* out) {
    scratch += blockIdx.x * (2 * n + y_levels);
    sums += blockIdx.x * y_levels;
    for (i64 task = blockIdx.x; task < tasks; task += gridDim.x) {
        i64 feature = task / resamples, levels = starts[feature + 1] - starts[feature];
        Side x{x_records + feature * x_levels * x_width, (int)x_levels, (int)x_width};
        Side y{y_records + feature * y_step * y_levels * y_width, (int)y_levels, (int)y_width};
        const i64* edges = row_starts + starts[feature];
        const int *order = index + task % resamples * n, *level_of = y_level + feature * y_step * n;
        const double* weight = weights + feature * 2 * n_strata;
        Listed listed{scratch, scratch + n, (int)(edges[levels] - edges[0])};
        double total = 0;
        EACH(i, 0, listed.count) {
            int row = rows[edges[0] + i], partner = order[row];
            while (level_of[partner] < 0) partner = order[partner];
            const double* k = x[listed.x[i] = run_of(edges, 0, levels, edges[0] + i)];
            const double* l = y[listed.y[i] = level_of[partner]];
            for (int t = 0; t < n_strata; ++t)
                total -= 2 * (t == strata[row] ? (k[2 + t] - k[1]) * (l[2 + t] - l[1]) * weight[n_strata + t]
                                               : k[2 + t] * l[2 + t] * weight[t]);
        }
        __syncthreads();
        if (x_width > 2 + n_strata) total += factor_sum(x, y, labels, listed, 2 + n_strata);
        else for (int side = -1; side < 2; side += 2)
            total += sweep(x, y, labels, listed, edges, side, scratch + 2 * n, sums);
        total = block_sum(total);
        if (threadIdx.x == 0) out[task] = total;
    }
}

// Σ K_ij y_ij over the pairs of different listed samples. A warp takes a row at a time.
KERNEL __launch_bounds__(256) matrix_sums(
    const i64* starts, const int* rows, const i64* row_starts, const double* values,
    const double* bandwidths, const double* y, const int* index, i64 resamples, i64 n, double* out) {
    DYNAMIC_SHARED(double, value);
    u16* partner = (u16*)(value + n);
    i64 feature = blockIdx.x / resamples, first = starts[feature], last = starts[feature + 1];
    int count = row_starts[last] - row_starts[first];
    double bandwidth = bandwidths[feature], total = 0;
    auto gaussian = [](double gap) { return exp(-0.5 * gap * gap); };
    EACH(i, 0, count) {
        i64 place = row_starts[first] + i;
        value[i] = values[run_of(row_starts, first, last, place)] / (bandwidth ? bandwidth : 1);
        partner[i] = index[blockIdx.x % resamples * n + rows[place]];
    }
    __syncthreads();
    for (int i = threadIdx.x >> 5; i < count; i += blockDim.x >> 5) {
        double u = value[i], rest = 1 - gaussian(u);
        for (int j = threadIdx.x & 31; j < i; j += 32) {
            double v = value[j];
            double kernel = bandwidth ? gaussian(u - v) - gaussian(v) + rest : distance_kernel(u, v);
            total += kernel * y[partner[i] * n + partner[j]];
        }
    }
    total = block_sum(total);
    if (threadIdx.x == 0) out[blockIdx.x] = 2 * total;
}
