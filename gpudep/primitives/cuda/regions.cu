#include "common.cuh"

// The columns of `found`, one row per map, all starting at 0.
enum { ABOVE, LARGEST, NOT_ROOT, PEAK, CELL, FIELDS };
constexpr int AHEAD = 16;

// A thread runs down one column of sums that are already cumulated along each row. It marks the
// cells above the threshold, and overwrites those (or all, with `keep`) with their correlation.
KERNEL scan_columns(double* maps, i64 rows, i64 columns, const double* x_total,
                    const double* x_weight, const i64* x_edges, const double* y_total,
                    const double* y_weight, const i64* y_edges, double floor, double margin,
                    i64 keep, const double* totals, u32* above, u64* found, double* overall) {
    i64 across = (columns + blockDim.x - 1) / blockDim.x, b = blockIdx.x / across;
    i64 own = blockIdx.x % across * blockDim.x + threadIdx.x, l = min(own, columns - 1);
    i64 words = (columns + 31) / 32, height = 0;
    double global = (totals[b] - x_total[rows - 1] * y_total[columns - 1])
                    * (x_weight[rows - 1] * y_weight[columns - 1]);
    double threshold = fmax(floor, fmin(global, 1.0)) + margin;
    double total = y_total[l], weight = y_weight[l], sum = 0, local = 0;
    double* column = maps + b * rows * columns + l;
    for (i64 first = 0; first < rows; first += AHEAD) {
        double added[AHEAD];
#pragma unroll
        for (int t = 0; t < AHEAD; ++t) added[t] = __ldcs(column + min(first + t, rows - 1) * columns);
#pragma unroll
        for (int t = 0; t < AHEAD; ++t) {
            i64 k = first + t;
            if (k >= rows) break;
            sum += added[t];
            local = fmin((sum - __ldg(x_total + k) * total) * (__ldg(x_weight + k) * weight), 1.0);
            bool high = own == l && local > threshold;
            if (high) height += x_edges[k + 1] - x_edges[k];
            if (high || (keep && own == l)) column[k * columns] = local;
            u32 bits = __ballot_sync(ALL_LANES, high);
            if (own == l && l % 32 == 0) above[(b * rows + k) * words + l / 32] = bits;
        }
    }
    if (height) atomicAdd(found + b * FIELDS + ABOVE, (u64)(height * (y_edges[l + 1] - y_edges[l])));
    if (own == columns - 1) overall[b] = local;
}

// A node is a run of marked cells within one 32-bit word, which holds at most 16.
__device__ inline u32 node_at(u32 word, u32 bits, int bit) {
    return word * 16 + (32 - __clz(~bits & ((1u << bit) - 1))) / 2;
}

__device__ inline u32 root_of(volatile u32* parent, u32 node) {
    for (u32 up; (up = parent[node]) != node; node = up) parent[node] = parent[up];
    return node;
}

// A region's root is its first node.
__device__ inline void join(u32* parent, u32 a, u32 b) {
    while ((a = root_of(parent, a)) != (b = root_of(parent, b)))
        if (atomicCAS(parent + max(a, b), max(a, b), min(a, b)) == max(a, b)) return;
}

// Six passes over the runs of each map with enough marked cells: number them, join them, add up
// the areas, pick the first largest region, find its peak, and the last cell with that value.
KERNEL label_runs(i64 pass, const double* maps, i64 rows, i64 columns, const i64* x_edges,
                  const i64* y_edges, i64 least_area, const u32* above, u32* parent, u64* area,
                  u64* found) {
    i64 b = blockIdx.x, words = (columns + 31) / 32;
    maps += b * rows * columns, above += b * rows * words, found += b * FIELDS;
    parent += b * rows * words * 16, area += b * rows * words * 16;
    if (found[pass < 3 ? ABOVE : LARGEST] < least_area) return;
    u64 best = 0;
    for (u32 word = blockIdx.y * blockDim.x + threadIdx.x; word < rows * words; word += gridDim.y * blockDim.x)
        for (u32 bits = above[word], left = bits; left;) {
            u32 run = left & ~(left + (left & -left)), k = word / (u32)words;
            int start = __ffs(run) - 1, length = __popc(run), l = (word - k * words) * 32 + start;
            u32 node = word * 16 + start / 2;
            left ^= run;
            if (pass == 0) {
                parent[node] = node, area[node] = 0;
            } else if (pass == 1) {
                if (l && !start && above[word - 1] >> 31) join(parent, node, node_at(word - 1, above[word - 1], 31));
                u32 upper = k ? above[word - words] : 0, touching = upper & run;
                for (touching &= ~(touching << 1); touching; touching &= touching - 1)
                    join(parent, node, node_at(word - words, upper, __ffs(touching) - 1));
            } else if (pass == 2) {
                u64 cells = (x_edges[k + 1] - x_edges[k]) * (y_edges[l + length] - y_edges[l]);
                best = max(best, atomicAdd(area + root_of(parent, node), cells) + cells);
            } else if (pass == 3) {
                if (area[node] == found[LARGEST]) best = max(best, (u64)~node);
            } else if (root_of(parent, node) == (u32)~found[NOT_ROOT]) {
                for (i64 cell = k * columns + l; cell < k * columns + l + length; ++cell) {
                    u64 value = __double_as_longlong(maps[cell]);  // positive, so in order
                    best = max(best, pass == 4 ? value : value == found[PEAK] ? (u64)cell : 0);
                }
            }
        }
    if (best) atomicMax(found + pass - 1, best);
}
