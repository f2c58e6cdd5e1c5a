// Graph attention, as cpu/attention.rs: a warp for each destination and head. Weights are computed
// again wherever they are needed, so nothing is stored per edge.

// `width` is the columns of one head, `step` how far apart the heads are in `x`.
#define ATTENTION_PARAMETERS                                                                    \
  BLOCK_PARAMETERS, const void *x, u32 x_bf16, const float *scores, u64 columns, u64 width,     \
      u64 step, u32 heads, u32 self_loops, float slope, MASK_PARAMETERS

// One destination's edges, after which comes its self loop.
struct Neighborhood {
  const u32* sources;
  u32 degree, own, self_loops;
};

// NONE if that edge is not used.
DEVICE u32 source_at(Neighborhood around, u32 position) {
  if (position == around.degree) return around.self_loops ? around.own : NONE;
  u32 source = around.sources[position];
  return around.self_loops && source == around.own ? NONE : source;
}

DEVICE float leaky(float score, float slope) { return fmaxf(score, slope * score); }

#define ENTER_ATTENTION                                                                         \
  u64 row = warp_index() / heads, pair = 2 * heads;                                             \
  u32 head = warp_index() % heads;                                                              \
  if (row >= rows) return;                                                                      \
  Neighborhood around{sources + offsets[row], offsets[row + 1] - offsets[row], OWN_ROW(row),    \
                      self_loops};                                                              \
  float own_score = around.own == NONE ? 0.0f : scores[around.own * pair + heads + head];       \
  u64 first_output = (row * heads + head) * width;                                              \
  Mask mask = ROW_MASK(row)

KERNEL attention(ATTENTION_PARAMETERS, float* softmax, void* out, u32 out_bf16) {
  ENTER_ATTENTION;
  float largest = -3.4e38f, total = 0.0f;
  for (u32 position = lane_index(); position <= around.degree; position += WARP) {
    u32 source = source_at(around, position);
    if (source != NONE) largest = fmaxf(largest, leaky(scores[source * pair + head] + own_score, slope));
  }
  for (u32 gap = WARP / 2; gap > 0; gap /= 2) {
    largest = fmaxf(largest, __shfl_xor_sync(ALL_LANES, largest, gap));
  }
  for (u32 position = lane_index(); position <= around.degree; position += WARP) {
    u32 source = source_at(around, position);
    if (source != NONE) total += expf(leaky(scores[source * pair + head] + own_score, slope) - largest);
  }
  total = fmaxf(warp_sum(total), 1.0f);
  if (lane_index() == 0) softmax[row * pair + head] = largest, softmax[row * pair + heads + head] = total;

  for (u64 base = lane_index(); base < width; base += WARP * PER_LANE) {
    float sums[PER_LANE] = {};
    for (u32 run = 0; run <= around.degree; run += RUN) {
      float part[PER_LANE] = {};
      for (u32 position = run; position < min(run + RUN, around.degree + 1); position++) {
        u32 source = source_at(around, position);
        if (source == NONE) continue;
        float weight = expf(leaky(scores[source * pair + head] + own_score, slope) - largest) *
                       mask_factor(mask, position * heads + head);
#pragma unroll
        for (u32 i = 0; i < PER_LANE; i++) {
          u64 column = base + i * WARP;
          if (column < width) part[i] += weight * load(x, x_bf16, source * columns + head * step + column);
        }
      }
#pragma unroll
      for (u32 i = 0; i < PER_LANE; i++) sums[i] += part[i];
    }
#pragma unroll
    for (u32 i = 0; i < PER_LANE; i++) {
      if (base + i * WARP < width) store(out, out_bf16, first_output + base + i * WARP, sums[i] / total);
    }
  }
}

// Adds into `for_scores` and, unless it is null, `for_x`; both start at zero.
KERNEL attention_backward(ATTENTION_PARAMETERS, const float* softmax, const void* gradient,
                          const void* output, u32 bf16, float* for_x, float* for_scores) {
  ENTER_ATTENTION;
  float mean = 0.0f, for_own = 0.0f;
  for (u64 column = lane_index(); column < width; column += WARP) {
    mean += load(gradient, bf16, first_output + column) * load(output, bf16, first_output + column);
  }
  mean = warp_sum(mean);
  for (u32 position = 0; position <= around.degree; position++) {
    u32 source = source_at(around, position);
    if (source == NONE) continue;
    float score = scores[source * pair + head] + own_score, for_weight = 0.0f;
    float weight = expf(leaky(score, slope) - softmax[row * pair + head]) / softmax[row * pair + heads + head];
    float kept = mask_factor(mask, position * heads + head);
    for (u64 column = lane_index(); column < width; column += WARP) {
      u64 at = source * columns + head * step + column;
      float value = load(gradient, bf16, first_output + column);
      for_weight += value * load(x, x_bf16, at);
      if (for_x && kept * value != 0.0f) atomicAdd(&for_x[at], weight * kept * value);
    }
    float for_score = weight * (kept * warp_sum(for_weight) - mean) * (score > 0.0f ? 1.0f : slope);
    if (lane_index() == 0) atomicAdd(&for_scores[source * pair + head], for_score);
    for_own += for_score;
  }
  if (lane_index() == 0 && around.own != NONE) {
    atomicAdd(&for_scores[around.own * pair + heads + head], for_own);
  }
}
