// Draws by rank, as cpu/ranked.rs does: a warp for each destination, which reads all its edges.

// The intrinsics keep the compiler from fusing operations that the CPU rounds separately.
DEVICE float exponential(u32 bits) {
  u32 rest = ~bits | 1, halvings = __clz(rest);
  float gap = (float)(0u - (rest << halvings));
  float ratio = gap / (8589934592.0f - gap), square = __fmul_rn(ratio, ratio), series = 2.0f / 11.0f;
  for (int odd = 9; odd > 0; odd -= 2) series = __fadd_rn(__fmul_rn(series, square), 2.0f / odd);
  return __fadd_rn(__fmul_rn((float)halvings, 0.693147181f), __fmul_rn(series, ratio));
}

DEVICE u32 count_drawable(const float* weights, u32 degree) {
  u32 count = 0;
  for (u64 edge = lane_index(); edge < degree; edge += WARP) count += weights[edge] > 0.0f;
  return warp_sum(count);
}

// As count_edges, but without the edges of zero weight.
KERNEL count_weighted(RULE_PARAMETERS, const float* weights) {
  u64 row = warp_index(), count = 0;
  if (row > rows) return;
  u32 node = row < rows ? nodes[row] : NONE;
  if (node != NONE) {
    FOR_RUNS(node) count += to_draw(count_drawable(weights + first, (u32)degree), fanout, replace);
  }
  if (lane_index() == 0) offsets[row] = (u32)min(count, (u64)NONE);
}

// The least of priority above position that is at least `floor`.
DEVICE u64 lowest_from(u64 floor, const u32* sources, const float* weights, u32 degree, u64 key,
                       u32 by_source) {
  u64 best = ~0ull;
  for (u64 edge = lane_index(); edge < degree; edge += WARP) {
    u32 priority = key_hash(key, by_source ? sources[edge] : (u32)edge);
    if (weights) {
      priority = weights[edge] > 0.0f ? __float_as_uint(exponential(priority) / weights[edge]) : NONE;
    }
    u64 entry = (u64)priority << 32 | edge;
    if (entry >= floor) best = min(best, entry);
  }
  for (u32 gap = WARP / 2; gap > 0; gap /= 2) best = min(best, __shfl_xor_sync(ALL_LANES, best, gap));
  return best;
}

KERNEL draw_ranked(DRAW_PARAMETERS, const float* graph_weights, u32 by_source) {
  ENTER_DRAW;
  u32 node = nodes[row], at = offsets[row];
  FOR_RUNS(node) {
    u64 key = by_source ? HOP_KEY : RUN_KEY(node);
    const float* weights = graph_weights ? graph_weights + first : nullptr;
    u32 drawable = weights ? count_drawable(weights, (u32)degree) : (u32)degree;
    u32 count = to_draw(drawable, fanout, replace);
    if (!replace && count == drawable) {
      // All of them, in their own order.
      for (u64 base = 0; base < degree; base += WARP) {
        u64 edge = base + lane_index();
        bool taken = edge < degree && (!weights || weights[edge] > 0.0f);
        u32 lanes = __ballot_sync(ALL_LANES, taken);
        if (taken) TAKE(at + __popc(lanes & ((1u << lane_index()) - 1)), first + edge);
        at += __popc(lanes);
      }
      continue;
    }
    u64 floor = 0;
    for (u32 index = 0; index < count; index++, at++) {
      u64 winner = lowest_from(floor, graph_sources + first, weights, (u32)degree,
                               replace ? key_at(key, index) : key, by_source);
      if (!replace) floor = winner + 1;
      if (lane_index() == 0) TAKE(at, first + (u32)winner);
    }
  }
}
