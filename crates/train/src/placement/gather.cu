// Copies the feature rows of `nodes`: a warp for each row, so that reads over the bus are whole
// cache lines. A node with a slot is read from the cache instead; padding gives zeros.

KERNEL gather_rows(const float* table, const float* cache, const u32* slots, u64 width,
                   const u32* nodes, u64 rows, float* out) {
  u64 row = warp_index();
  if (row >= rows) return;
  u32 node = nodes[row];
  if (node == NONE) {
    for (u64 column = lane_index(); column < width; column += WARP) out[row * width + column] = 0.0f;
    return;
  }
  u32 slot = slots ? slots[node] : NONE;
  const float* from = slot == NONE ? table + node * width : cache + slot * width;
  // Each read of the warp starts on a 128-byte boundary, wherever the row does.
  u64 lead = (u64)from / sizeof(float) % WARP;
  for (u64 at = lane_index(); at < lead + width; at += WARP) {
    if (at >= lead) out[row * width + at - lead] = from[at - lead];
  }
}
