// What the operators' kernels share. Matrices are f32 or bf16, by a flag; arithmetic is f32.

// Columns that a lane keeps in registers.
#define PER_LANE 4u
// A hub's edges are summed in runs, or rounding would swallow the later ones.
#define RUN 1024u

DEVICE float load(const void* values, u32 bf16, u64 index) {
  return bf16 ? __uint_as_float((u32)((const u16*)values)[index] << 16)
              : ((const float*)values)[index];
}

DEVICE void store(void* values, u32 bf16, u64 index, float value) {
  if (bf16) {
    // To nearest, ties to even.
    u32 bits = __float_as_uint(value);
    ((u16*)values)[index] = value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  } else {
    ((float*)values)[index] = value;
  }
}

// The parameters of a block. `own_rows` may be null, and holds NONE for a padding row.
#define BLOCK_PARAMETERS const u32 *offsets, const u32 *sources, const u32 *own_rows, u64 rows
#define OWN_ROW(row) (own_rows ? own_rows[row] : (u32)(row))

// The parameters of a dropout mask, and that mask for one row. No key means no dropout.
#define MASK_PARAMETERS \
  const u64 *step_key, u32 purpose, u32 stream, const u32 *mask_nodes, u32 threshold, float scale
#define ROW_MASK(row)                                                                       \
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
  return key_hash(mask.key, column) >= mask.threshold ? mask.scale : 0.0f;
}
