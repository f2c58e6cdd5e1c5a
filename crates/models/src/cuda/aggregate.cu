// Gathering and reducing neighbours: a warp for each destination, with the lanes across columns,
// so that every read of a source row is contiguous.

#define MEAN 0u
#define MEAN_WITH_SELF 1u
#define MAX 2u
#define SUM 3u

struct Factors {
  float neighbors, own;
};

// The parameters of a linear reduction. Any list of norms may be null.
#define REDUCE_PARAMETERS \
  u32 reduce, const float *source_norms, const float *row_norms, const float *edge_norms
#define SOURCE_NORM(source) (source_norms ? source_norms[source] : 1.0f)
#define EDGE_NORM(edge) (SOURCE_NORM(sources[edge]) * (edge_norms ? edge_norms[edge] : 1.0f))

DEVICE Factors factors(u32 reduce, u32 degree, const float* row_norms, u64 row) {
  if (row_norms) return {row_norms[2 * row], row_norms[2 * row + 1]};
  if (reduce == MEAN_WITH_SELF) return {1.0f / (degree + 1), 1.0f / (degree + 1)};
  return {reduce >= MAX ? 1.0f : 1.0f / max(degree, 1u), 0.0f};
}

// `skip` is 0, or `width` to put each destination's own row before its result.
KERNEL aggregate_sum(BLOCK_PARAMETERS, const void* x, u32 x_bf16, u64 width, u64 skip,
                     REDUCE_PARAMETERS, void* out, u32 out_bf16) {
  u64 row = warp_index();
  if (row >= rows) return;
  u32 first = offsets[row], end = offsets[row + 1], own = OWN_ROW(row);
  Factors factor = factors(reduce, end - first, row_norms, row);
  if (own != NONE) factor.own *= SOURCE_NORM(own);
  for (u64 base = lane_index(); base < width; base += WARP * PER_LANE) {
    float total[PER_LANE] = {};
    for (u32 run = first; run < end; run += RUN) {
      float sum[PER_LANE] = {};
#pragma unroll 4
      for (u32 edge = run; edge < min(run + RUN, end); edge++) {
        u64 start = sources[edge] * width + base;
        float norm = EDGE_NORM(edge);
#pragma unroll
        for (u32 i = 0; i < PER_LANE; i++) {
          if (base + i * WARP < width) sum[i] += norm * load(x, x_bf16, start + i * WARP);
        }
      }
#pragma unroll
      for (u32 i = 0; i < PER_LANE; i++) total[i] += sum[i];
    }
#pragma unroll
    for (u32 i = 0; i < PER_LANE; i++) {
      u64 column = base + i * WARP, at = row * (skip + width) + column;
      if (column >= width) continue;
      bool reads_own = own != NONE && (skip || factor.own != 0.0f);
      float value = reads_own ? load(x, x_bf16, own * width + column) : 0.0f;
      if (skip) store(out, out_bf16, at, value);
      store(out, out_bf16, at + skip, factor.neighbors * total[i] + factor.own * value);
    }
  }
}

// Also notes the edge that won each value, or NONE.
KERNEL aggregate_max(BLOCK_PARAMETERS, const void* x, u32 x_bf16, u64 width, u64 skip, u32* winners,
                     void* out, u32 out_bf16) {
  u64 row = warp_index();
  if (row >= rows) return;
  u32 first = offsets[row], end = offsets[row + 1], own = OWN_ROW(row);
  for (u64 column = lane_index(); column < width; column += WARP) {
    float best = 0.0f;
    u32 winner = NONE;
    for (u32 edge = first; edge < end; edge++) {
      float value = load(x, x_bf16, sources[edge] * width + column);
      if (winner == NONE || value > best) best = value, winner = edge;
    }
    u64 at = row * (skip + width) + column;
    if (skip) store(out, out_bf16, at, own == NONE ? 0.0f : load(x, x_bf16, own * width + column));
    store(out, out_bf16, at + skip, best);
    winners[row * width + column] = winner;
  }
}

// Adds into `for_x`, which starts at zero. The order of the additions, and so the last bits, vary.
KERNEL aggregate_backward(BLOCK_PARAMETERS, const void* gradient, u32 bf16, u64 width, u64 skip,
                          REDUCE_PARAMETERS, const u32* winners, float* for_x) {
  u64 row = warp_index();
  if (row >= rows) return;
  u32 first = offsets[row], end = offsets[row + 1], own = OWN_ROW(row);
  Factors factor = factors(reduce, end - first, row_norms, row);
  if (own != NONE) factor.own *= SOURCE_NORM(own);
  for (u64 column = lane_index(); column < width; column += WARP) {
    u64 at = row * (skip + width) + column;
    float value = load(gradient, bf16, at + skip);
    float for_own = factor.own * value + (skip ? load(gradient, bf16, at) : 0.0f);
    if (own != NONE && for_own != 0.0f) atomicAdd(&for_x[own * width + column], for_own);
    if (value == 0.0f) continue;
    if (reduce == MAX) {
      u32 winner = winners[row * width + column];
      if (winner != NONE) atomicAdd(&for_x[sources[winner] * width + column], value);
      continue;
    }
    for (u32 edge = first; edge < end; edge++) {
      u32 source = sources[edge];
      atomicAdd(&for_x[source * width + column], factor.neighbors * EDGE_NORM(edge) * value);
    }
  }
}
