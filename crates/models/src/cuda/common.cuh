// What the operators' kernels share. Matrices are f32 or bf16, by a flag; arithmetic is f32.
//
// A thread works on one cell: N neighbouring columns of one row, which it moves in one access of up
// to 16 bytes. The host chooses N, as `vector`, so that every such access is aligned.

template <u32 N>
struct Vec {
  float at[N];
};

template <u32 COUNT>
struct alignas(COUNT < 4 ? 4 * COUNT : 16) Words {
  u32 at[COUNT];
};

// To nearest, ties to even.
DEVICE u32 to_bf16(float value) {
  u32 bits = __float_as_uint(value);
  return value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// Values `index` to `index + N`.
template <u32 N>
DEVICE Vec<N> load(const void* values, u32 bf16, u64 index) {
  Vec<N> result;
  if (!bf16) {
    Words<N> words = *(const Words<N>*)((const float*)values + index);
#pragma unroll
    for (u32 i = 0; i < N; i++) result.at[i] = __uint_as_float(words.at[i]);
  } else if constexpr (N == 1) {
    result.at[0] = __uint_as_float((u32)((const u16*)values)[index] << 16);
  } else {
    Words<N / 2> words = *(const Words<N / 2>*)((const u16*)values + index);
#pragma unroll
    for (u32 i = 0; i < N / 2; i++) {
      result.at[2 * i] = __uint_as_float(words.at[i] << 16);
      result.at[2 * i + 1] = __uint_as_float(words.at[i] & 0xffff0000u);
    }
  }
  return result;
}

template <u32 N>
DEVICE void store(void* values, u32 bf16, u64 index, Vec<N> value) {
  if (!bf16) {
    Words<N> words;
#pragma unroll
    for (u32 i = 0; i < N; i++) words.at[i] = __float_as_uint(value.at[i]);
    *(Words<N>*)((float*)values + index) = words;
  } else if constexpr (N == 1) {
    ((u16*)values)[index] = to_bf16(value.at[0]);
  } else {
    Words<N / 2> words;
#pragma unroll
    for (u32 i = 0; i < N / 2; i++) {
      words.at[i] = to_bf16(value.at[2 * i]) | to_bf16(value.at[2 * i + 1]) << 16;
    }
    *(Words<N / 2>*)((u16*)values + index) = words;
  }
}

template <u32 N>
DEVICE void add_scaled(Vec<N>& sum, float factor, Vec<N> value) {
#pragma unroll
  for (u32 i = 0; i < N; i++) sum.at[i] += factor * value.at[i];
}

// Runs the statements with `N` as a constant equal to `vector`.
#define WITH_VECTOR(...)        \
  if (vector == 8) {            \
    constexpr u32 N = 8;        \
    __VA_ARGS__                 \
  } else if (vector == 4) {     \
    constexpr u32 N = 4;        \
    __VA_ARGS__                 \
  } else {                      \
    constexpr u32 N = 1;        \
    __VA_ARGS__                 \
  }

struct Cell {
  // Past every row if the thread has no cell.
  u64 row;
  u32 column;
};

// This thread's cell in a matrix of `width` columns. A block takes as many whole rows as fit, or a
// part of one; see `Kernels::cells`.
DEVICE Cell own_cell(u32 width, u32 vector) {
  u32 cells = width >> __popc(vector - 1), across = min(cells, BLOCK), down = BLOCK / across;
  u32 tiles = (cells + BLOCK - 1) / BLOCK, line = threadIdx.x / across;
  u32 band = tiles == 1 ? blockIdx.x : blockIdx.x / tiles;
  u32 cell = (blockIdx.x - band * tiles) * BLOCK + threadIdx.x - line * across;
  bool is_inside = line < down && cell < cells;
  return {is_inside ? (u64)band * down + line : ~0ull, cell * vector};
}

// The last of the first `count` ascending `values` that is at most `value`. The first must be.
DEVICE u32 last_at_most(const u32* values, u32 count, u32 value) {
  u32 low = 0;
  while (count - low > 1) {
    u32 middle = low + (count - low) / 2;
    if (values[middle] <= value) low = middle;
    else count = middle;
  }
  return low;
}

// The parameters of a block. `own_rows` may be null. A padding row has no own row below `source_count`.
#define BLOCK_PARAMETERS \
  const u32 *offsets, const u32 *sources, const u32 *own_rows, u32 rows, u32 source_count
#define OWN_ROW(row) within(own_rows ? own_rows[row] : (u32)(row), source_count)

DEVICE u32 within(u32 row, u32 count) { return row < count ? row : NONE; }

// The parameters of a dropout mask, and that mask for one row. No key means no dropout.
#define MASK_PARAMETERS \
  const u64 *step_key, u32 purpose, u32 stream, const u32 *mask_nodes, u32 threshold, float scale
#define ROW_MASK(row, stream)                                                               \
  Mask{step_key ? key_at(key_at(key_at(*step_key, purpose), stream),                        \
                         mask_nodes ? (u64)mask_nodes[row] : (u64)(row))                    \
                : 0,                                                                        \
       threshold, scale}

struct Mask {
  u64 key;
  u32 threshold;
  float scale;
};

DEVICE float mask_factor(Mask mask, u32 column) {
  return mask.threshold == 0 || key_hash(mask.key, column) >= mask.threshold ? mask.scale : 0.0f;
}
