#include "common.cuh"

// A row is sorted by counting. SPLITTERS of its own entries cut it into intervals of about equal
// mass, and each interval is cut evenly into `parts` buckets of a few entries.
#define SPLITTERS 1024

// The bucket of a value, which never falls as the value rises. It is marked if it equals a splitter.
__device__ inline int bucket_of(double value, const double* splitters, int parts, bool& equal) {
    int below = 0;
    for (int step = SPLITTERS / 2; step; step >>= 1)
        if (splitters[below + step] <= value) below += step;
    double low = splitters[below];
    equal = value == low;
    if (value < low) return 0;
    if (below == SPLITTERS - 1) return below * parts + 1;
    float share = (float)(value - low) / (float)(splitters[below + 1] - low);
    return below * parts + 1 + (share < 1 ? min((int)(share * parts), parts - 1) : parts - 1);
}

// One block of SPLITTERS threads to a row. `slots[r]` is the limit that ends rank r, or -1. `room`
// has 2 * (m + SPLITTERS) entries for each block.
KERNEL __launch_bounds__(SPLITTERS)
rank_limits(const double* distance, i64 count, i64 m, double tolerance, const int* slots, i64 edges,
          i64 parts, double* room, double* limits, i64* ranks, double* extent) {
    __shared__ double splitters[SPLITTERS];
    __shared__ int carried;
    DYNAMIC_SHARED(int, ends);
    int t = threadIdx.x;
    bool equal;
    double *bucketed = room + blockIdx.x * 2 * (m + SPLITTERS), *sorted = bucketed + m + SPLITTERS;
    for (i64 c = blockIdx.x; c < count; c += gridDim.x) {
        const double* row = distance + c * m;
        double own = row[t * m / SPLITTERS];
        for (int size = 2; size <= SPLITTERS; size <<= 1)
            for (int step = size >> 1; step; step >>= 1) {
                __syncthreads();
                splitters[t] = own;
                __syncthreads();
                double other = splitters[t ^ step];
                own = !(t & size) == !(t & step) ? fmin(own, other) : fmax(own, other);
            }
        __syncthreads();
        splitters[t] = own;
        for (int part = 0; part < parts; ++part) ends[part * SPLITTERS + t] = 0;
        __syncthreads();

        // Repeats change no dense rank. Keeping one of each splitter keeps every bucket small.
        bool first = t == 0 || splitters[t - 1] < own;
        int home = bucket_of(own, splitters, parts, equal);
        if (first) atomicAdd(ends + home, 1);
        for (i64 j = t; j < m; j += SPLITTERS) {
            int bucket = bucket_of(row[j], splitters, parts, equal);
            if (!equal) atomicAdd(ends + bucket, 1);
        }
        __syncthreads();
        int held = 0;
        for (int part = 0; part < parts; ++part) held += ends[t * parts + part];
        int end = block_scan(held);
        for (int part = parts - 1; part >= 0; --part) {
            end -= ends[t * parts + part];
            ends[t * parts + part] = end;  // the start, until the bucket has been filled
        }
        __syncthreads();
        if (first) bucketed[atomicAdd(ends + home, 1)] = own;
        for (i64 j = t; j < m; j += SPLITTERS) {
            double value = row[j];
            int bucket = bucket_of(value, splitters, parts, equal);
            if (!equal) bucketed[atomicAdd(ends + bucket, 1)] = value;
        }
        __syncthreads();

        int kept = ends[parts * SPLITTERS - 1];
        for (int s = t; s < kept; s += SPLITTERS) {
            double value = bucketed[s];
            int bucket = bucket_of(value, splitters, parts, equal);
            int start = bucket ? ends[bucket - 1] : 0, stop = ends[bucket], place = start;
            for (int other = start; other < stop; ++other)
                place += other < s ? bucketed[other] <= value : bucketed[other] < value;
            sorted[place] = value;
        }
        __syncthreads();

        int rises = 0;
        for (int base = 0; base < kept; base += SPLITTERS) {
            int s = base + t;
            bool rise = s > 0 && s < kept && sorted[s] - sorted[s - 1] > tolerance;
            int ended = rises + block_scan((int)rise);
            if (rise && slots[ended] >= 0)
                limits[c * edges + slots[ended]] = (sorted[s - 1] + sorted[s]) / 2;
            if (t == SPLITTERS - 1) carried = ended;
            __syncthreads();
            rises = carried;
        }
        if (t == 0) ranks[c] = rises + 1, extent[c] = fmax(sorted[kept - 1], -sorted[0]);
    }
}
