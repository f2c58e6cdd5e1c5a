// Copies the feature rows of `nodes` as f32: a warp for each row, so that reads over the bus are
// whole cache lines. A node with a slot is read from the cache instead; padding gives zeros.

#define STORED_F32 0u
#define STORED_F16 1u

// A finite half-precision number. Its exponent is raised by a product, which also serves denormals.
DEVICE float from_f16(u32 bits) {
  float size = __uint_as_float((bits & 0x7fffu) << 13) * __uint_as_float(0x77800000u);
  return bits & 0x8000u ? -size : size;
}

KERNEL gather_rows(const void* table, u32 storage, const float* cache, const u32* slots, u64 width,
                   const u32* nodes, u64 rows, float* out) {
  u64 row = warp_index();
  if (row >= rows) return;
  u32 node = nodes[row];
  out += row * width;
  if (node == NONE) {
    for (u64 column = lane_index(); column < width; column += WARP) out[column] = 0.0f;
    return;
  }
  u32 slot = slots ? slots[node] : NONE;
  if (slot == NONE && storage != STORED_F32) {
    const u16* from = (const u16*)table + node * width;
    for (u64 column = lane_index(); column < width; column += WARP) {
      out[column] = storage == STORED_F16 ? from_f16(from[column]) : __uint_as_float((u32)from[column] << 16);
    }
    return;
  }
  const float* from = slot == NONE ? (const float*)table + node * width : cache + slot * width;
  // Each read of the warp starts on a 128-byte boundary, wherever the row does.
  u64 lead = (u64)from / sizeof(float) % WARP;
  for (u64 at = lane_index(); at < lead + width; at += WARP) {
    if (at >= lead) out[at - lead] = from[at - lead];
  }
}
