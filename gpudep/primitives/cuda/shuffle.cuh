// The counter-based shuffle of primitives/shuffle.py, one item at a time.
__device__ inline u32 mix(u32 word) {
    word = (word ^ (word >> 16)) * 0x21F0AAADu;
    word = (word ^ (word >> 15)) * 0x735A2D97u;
    return word ^ (word >> 15);
}

struct Shuffle {
    u32 key, tweak, size, height, width;

    __device__ Shuffle(i64 seed0, i64 seed1, i64 resample, u32 group, u32 items) : size(items) {
        key = mix(mix((u32)(resample ^ seed0)) ^ group);
        tweak = mix(mix(mix(group ^ (u32)seed1) ^ (u32)(resample >> 32)) + (u32)resample);
        height = 2 * (u32)ceil(sqrt((double)size) / 2);
        width = (size + height - 1) / height;
    }

    __device__ u32 draw(u32 step, u32 value, u32 bound) const {
        return __umulhi(mix(mix(key + step * 0x9E3779B9u) ^ tweak ^ value), bound);
    }

    __device__ u32 operator()(u32 item) const {
        if (size <= 32) {
            for (u32 step = 1; step < size; ++step) {
                u32 other = draw(step, 0, step + 1);
                item = item == other ? step : item == step ? other : item;
            }
            return item;
        }
        u32 row = item / width, column = item % width;
        do {
            for (u32 pair = 0; pair < 6; ++pair) {
                row += draw(2 * pair, column, height);
                row = min(row, row - height);
                column += draw(2 * pair + 1, row, width);
                column = min(column, column - width);
            }
        } while (row * width + column >= size);
        return row * width + column;
    }
};
