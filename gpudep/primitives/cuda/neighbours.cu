#include "common.cuh"

KERNEL mirror_ranks(const u16* order, const u16* rank, i64 m, u16* mirrored) {
    i64 entry = global_thread();
    if (entry < m * m) mirrored[order[entry] * m + entry / m] = rank[entry];
}

// Two fixed-point parts, so that the order of the additions does not matter: whole units, and
// what is left over in units of 2^-31.
__device__ inline void add(u64* sums, i64 scales, double value) {
    double whole = rint(value);
    atomicAdd(sums, (u64)__double2ll_rn(whole));
    atomicAdd(sums + scales, (u64)__double2ll_rn((value - whole) * 2147483648.0));
}

// `sums` is (copies, 2, 2, scales). Rows take turns among the copies, so that ties do not queue.
KERNEL pair_with_mirror(const double* distance, const u16* order, const u16* rank,
                        const u16* mirrored, const double* means, const double* counts, i64 m,
                        i64 scales, i64 copies, double per_total, double per_square,
                        double per_step, i64 bits, u64* sums, i64* packed) {
    i64 entry = global_thread();
    if (entry >= m * m) return;
    i64 c = entry / m, i = order[entry], k = rank[entry], other = mirrored[c * m + i];
    double mirror = distance[entry] - means[i];
    double weighted = counts[c] * (counts[i] - (i == c)) * (distance[entry] - means[c]);
    sums += c % copies * 4 * scales;
    add(sums + k, scales, weighted * per_total);
    add(sums + 2 * scales + max(k, other), scales, weighted * mirror * per_square);
    if (per_step) packed[c * m + i] = __double2ll_rn(mirror * per_step) * (1LL << bits) + other;
}
