#include "common.cuh"

// A warp goes through one variant for one of GENOTYPE_CODES. It counts the samples that have the
// code or, given the `starts` of the lists, lists them.
KERNEL find_genotypes(const u8* codes, i64 variants, i64 bytes, const int* rows, i64 stored,
                      i64* counts, const i64* starts, int* found) {
    i64 list = global_thread() >> 5, done = 0;
    if (list >= 4 * variants || (starts && starts[list] == starts[list + 1])) return;
    const int wanted[] = {3, 2, 0, 1};
    int lane = threadIdx.x & 31, code = wanted[list & 3];
    codes += list / 4 * bytes;
    for (i64 i = lane; i - lane < stored; i += 32) {
        bool has = i < stored && (codes[i >> 2] >> 2 * (i & 3) & 3) == code && rows[i] >= 0;
        u32 votes = __ballot_sync(ALL_LANES, has);
        if (starts && has) found[starts[list] + done + __popc(votes & ((1u << lane) - 1))] = rows[i];
        done += __popc(votes);
    }
    if (counts && lane == 0) counts[list] = done;
}

// A block finds one distance of a feature: the smallest with more than `ranks` pairs within it.
// Positive doubles are ordered like their bits, which are bisected. `below` sums the right counts.
KERNEL distance_of_rank(const double* values, const i64* starts, const i64* left, const i64* below,
                        const i64* ranks, double* out) {
    i64 first = starts[blockIdx.x / 2], last = starts[blockIdx.x / 2 + 1];
    i64 bits = partition_point(0, __double_as_longlong(values[last - 1] - values[first]), [&](i64 tried) {
        double reach = __longlong_as_double(tried);
        i64 within = 0;
        for (i64 i = first + threadIdx.x; i < last; i += blockDim.x) {
            i64 start = partition_point(first, i, [&](i64 j) { return values[i] - values[j] > reach; });
            i64 stop = partition_point(i, last, [&](i64 j) { return values[j] - values[i] <= reach; });
            within += left[i] * (below[stop] - below[start]);
        }
        return block_sum(within) <= ranks[blockIdx.x];
    });
    if (threadIdx.x == 0) out[blockIdx.x] = __longlong_as_double(bits);
}
