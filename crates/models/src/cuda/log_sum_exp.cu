// Turns each query's scores into exponentials, as cpu/log_sum_exp.rs does. A warp takes a row.

// A row of `rules` is a node that is no rival, and the first and the number of those that may be.
KERNEL exponentiate(float* scores, u64 rows, u64 width, const float* shifts, const u32* nodes, const u32* rules,
                    float least, float negligible, float* moments) {
  u64 row = warp_index();
  if (row >= rows) return;
  u32 own = rules[3 * row], first = rules[3 * row + 1], count = rules[3 * row + 2];
  scores += row * width;
  float most = least, sum = 0.0f;
  for (u64 key = lane_index(); key < width; key += WARP) {
    if (nodes[key] != own && nodes[key] - first < count) most = fmaxf(most, scores[key] + shifts[key]);
  }
  for (u32 gap = WARP / 2; gap > 0; gap /= 2) most = fmaxf(most, __shfl_xor_sync(ALL_LANES, most, gap));
  for (u64 key = lane_index(); key < width; key += WARP) {
    float below = scores[key] + shifts[key] - most;
    bool counts = nodes[key] != own && nodes[key] - first < count && !(below < negligible);
    sum += scores[key] = counts ? expf(below) : 0.0f;
  }
  sum = warp_sum(sum);
  if (lane_index() == 0) moments[2 * row] = most, moments[2 * row + 1] = fmaxf(sum, 1.0f);
}
