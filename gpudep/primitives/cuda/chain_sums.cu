#include "common.cuh"

// `index` is (n, count), so that a warp's resamples lie side by side.

// The sample whose y `sample` takes, passing over the absent ones.
__device__ inline int partner(int sample, const int* index, i64 count, const int* absent, int lacks) {
    for (;;) {
        sample = index[sample * count];
        int low = 0;
        for (int high = lacks; low < high;) {
            int middle = (low + high) / 2;
            if (absent[middle] < sample) low = middle + 1; else high = middle;
        }
        if (low == lacks || absent[low] != sample) return sample;
    }
}

// A thread for each feature and resample, with its count of each label in shared memory.
KERNEL label_chains(const int* index, i64 count, const int* rows, const i64* levels,
                    const double* heights, const i64* arms, const int* absent, const i64* absences,
                    const int* codes, const double* effects, i64 effect_rows, i64 k,
                    const i64* chosen, i64 features, double* out) {
    DYNAMIC_SHARED(int, shared);
    int* counts = shared + threadIdx.x;
    i64 slot = global_thread();
    if (slot >= features * count) return;
    i64 feature = chosen[slot / count];
    int lacks = absences[feature + 1] - absences[feature];
    index += slot % count, absent += absences[feature], effects += feature % effect_rows * k;
    double total = 0;
    for (i64 arm = 2 * feature; arm < 2 * feature + 2; ++arm) {
        for (int label = 0; label < k; ++label) counts[label * blockDim.x] = 0;
        i64 last = arms[arm + 1], differing = 0;
        int m = 0;
        for (i64 level = arms[arm]; level < last; ++level) {
            for (i64 item = levels[level], end = levels[level + 1]; item < end; ++item)
                differing += m++ - counts[codes[partner(rows[item], index, count, absent, lacks)] * blockDim.x]++;
            double effect = 0;
            for (int label = 0; label < k; ++label) effect += counts[label * blockDim.x] * effects[label];
            double gap = heights[level] - (level + 1 < last ? heights[level + 1] : 0.0);
            total += gap * ((m - 1) * effect - differing);
        }
    }
    out[slot] = total;
}

// A block for each feature and resample, over all pairs. `room` has `longest` slots per block.
KERNEL paired_chains(const int* index, i64 count, const int* rows, const i64* levels,
                    const double* heights, const i64* arms, const int* absent, const i64* absences,
                    const int* codes, const double* effects, i64 effect_rows, i64 k,
                    const i64* chosen, i64 features, double* out, const double* line,
                    const double* matrix, double2* room, i64 longest) {
    room += blockIdx.x * longest;
    for (i64 slot = blockIdx.x; slot < features * count; slot += gridDim.x) {
        i64 feature = chosen[slot / count];
        int lacks = absences[feature + 1] - absences[feature];
        double total = 0;
        for (i64 arm = 2 * feature; arm < 2 * feature + 2; ++arm) {
            i64 level = arms[arm], begin = levels[level];
            int size = levels[arms[arm + 1]] - begin;
            __syncthreads();
            for (int j = threadIdx.x; j < size; j += blockDim.x) {
                int code = codes[partner(rows[begin + j], index + slot % count, count, absent + absences[feature], lacks)];
                room[j].x = line ? line[code] : code;
                room[j].y = effects[feature % effect_rows * k + code];
            }
            __syncthreads();
            for (int j = threadIdx.x; j < size; j += blockDim.x) {
                while (levels[level + 1] <= begin + j) ++level;
                double value = room[j].x, sum = j * room[j].y;
                if (line) for (int i = 0; i < j; ++i) sum += room[i].y - fabs(room[i].x - value);
                else if (matrix) for (int i = 0; i < j; ++i) sum += room[i].y - matrix[(i64)room[i].x * k + (i64)value];
                else for (int i = 0; i < j; ++i) sum += room[i].y - (room[i].x != value);
                total += heights[level] * sum;
            }
        }
        total = block_sum(total);
        if (threadIdx.x == 0) out[slot] = total;
    }
}

// A thread for each feature, resample and axis, which takes eight rows of the factor at a time.
KERNEL factor_chains(const int* index, i64 count, const int* rows, const i64* levels,
                     const double* heights, const i64* arms, const int* absent, const i64* absences,
                     const double* factors, const i64* starts, const double* pulls, const int* codes,
                     const double* axes, i64 width, const i64* chosen, i64 features, double* out) {
    i64 slot = global_thread(), axis = slot % width;
    if (slot >= features * count * width) return;
    i64 feature = chosen[slot / width / count], first = arms[2 * feature];
    i64 depth = arms[2 * feature + 2] - first;
    i64 rank = depth ? (starts[feature + 1] - starts[feature]) / depth : 0;
    int lacks = absences[feature + 1] - absences[feature];
    index += slot / width % count, absent += absences[feature], factors += starts[feature];
    double total = 0;
    for (i64 row = 0; row < rank; row += 8) {
        double sums[8] = {};
        for (i64 level = 0; level < depth; ++level) {
            double sum = 0;
            for (i64 item = levels[first + level], end = levels[first + level + 1]; item < end; ++item)
                sum += axes[codes[partner(rows[item], index, count, absent, lacks)] * width + axis];
            for (int r = 0; r < 8; ++r)
                if (row + r < rank) sums[r] += sum * factors[(row + r) * depth + level];
        }
        for (int r = 0; r < 8; ++r)
            total += sums[r] * (row + r == rank - 1 ? pulls[feature * width + axis] : sums[r]);
    }
    out[slot] = total;
}
