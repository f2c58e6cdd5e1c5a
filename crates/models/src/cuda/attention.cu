// The weights of graph attention, as cpu/attention.rs has them; the sums are those of sum.cu. Lists
// by flow have the block's `edges`, padding included, and then each destination's self loop.

// The sources and own rows index `scores`. `row_streams`, unless null, changes each row's dropout
// stream. With `by_edge`, the scores are a list by flow. A `team` of neighbouring lanes, a power of two, shares each destination and head.
#define ATTENTION_PARAMETERS                                                                   \
  BLOCK_PARAMETERS, u32 edges, const float *scores, u32 heads, u32 self_loops, float slope,    \
      u32 by_edge, u32 team, const u32 *row_streams, MASK_PARAMETERS

#define LEAST_SCORE -1e30f

// All lanes of the warp must call these.
DEVICE float team_sum(float value, u32 team) {
  for (u32 gap = team / 2; gap > 0; gap /= 2) value += __shfl_xor_sync(ALL_LANES, value, gap);
  return value;
}

DEVICE float team_max(float value, u32 team) {
  for (u32 gap = team / 2; gap > 0; gap /= 2) value = fmaxf(value, __shfl_xor_sync(ALL_LANES, value, gap));
  return value;
}

DEVICE float leaky(float score, float slope) { return fmaxf(score, slope * score); }

// Threads past the last row get no positions, but stay for their warp's shuffles.
#define ENTER_ATTENTION                                                                        \
  u64 task = thread_index() / team, pair = 2 * heads;                                          \
  u32 head = task % heads, member = threadIdx.x % team;                                        \
  bool is_inside = task / heads < rows;                                                        \
  u32 row = is_inside ? (u32)(task / heads) : 0;                                               \
  u32 first = offsets[row], degree = offsets[row + 1] - first, self_row = OWN_ROW(row);             \
  float own_score = self_row == NONE || by_edge ? 0.0f : scores[self_row * pair + heads + head]; \
  Mask mask = ROW_MASK(row, stream ^ (row_streams ? row_streams[row] : 0))

// This lane's part of the row's edges and its self loop, of which those unused have no `source`.
#define FOR_POSITIONS(...)                                                                     \
  for (u32 position = member; is_inside && position <= degree; position += team) {            \
    bool is_loop = position == degree;                                                         \
    u64 flow = is_loop ? edges + (u64)row : first + position;                                  \
    u32 source = is_loop ? self_row : sources[flow];                                                \
    if (is_loop ? !self_loops : self_loops && source == self_row) source = NONE;                    \
    u64 scored = by_edge ? flow * heads : source * pair;                                       \
    float score = source == NONE ? 0.0f : scores[scored + head] + own_score;                   \
    __VA_ARGS__                                                                                \
  }

// Each flow's weight for each head, after dropout; and each softmax's largest score and denominator.
KERNEL attention_weights(ATTENTION_PARAMETERS, float* softmax, float* weights) {
  ENTER_ATTENTION;
  float largest = LEAST_SCORE, total = 0.0f;
  FOR_POSITIONS(if (source != NONE) largest = fmaxf(largest, leaky(score, slope));)
  largest = team_max(largest, team);
  FOR_POSITIONS(if (source != NONE) total += expf(leaky(score, slope) - largest);)
  total = fmaxf(team_sum(total, team), 1.0f);
  if (is_inside && member == 0) softmax[row * pair + head] = largest, softmax[row * pair + heads + head] = total;
  FOR_POSITIONS(
    float weight = expf(leaky(score, slope) - largest) / total * mask_factor(mask, position * heads + head);
    weights[flow * heads + head] = source == NONE ? 0.0f : weight;
  )
}

// For each flow and head, the product of the output's gradient and the source's row, by a `team` of lanes.
KERNEL attention_products(const u32* keys, const u32* reads, u64 flows, u32 source_count, u32 heads,
                          u32 head_width, u32 step, u32 team, const void* x, u32 x_bf16, u32 x_width,
                          u32 vector, const void* gradient, u32 bf16, float* products) {
  u64 task = thread_index() / team, flow = task / heads;
  u32 head = task % heads, member = threadIdx.x % team;
  float sum = 0.0f;
  if (flow < flows && keys[flow] < source_count) {
    u64 from = (u64)keys[flow] * x_width + head * step, to = ((u64)reads[flow] * heads + head) * head_width;
    WITH_VECTOR(
      for (u32 column = member * N; column < head_width; column += team * N) {
        Vec<N> value = load<N>(x, x_bf16, from + column), slope = load<N>(gradient, bf16, to + column);
        for (u32 i = 0; i < N; i++) sum += value.at[i] * slope.at[i];
      }
    )
  }
  sum = team_sum(sum, team);
  if (flow < flows && member == 0) products[task] = sum;
}

// For each flow, the gradient of its source's row of scores. A self loop also takes that of the
// destination's own score, whether it is used or not.
KERNEL attention_backward(ATTENTION_PARAMETERS, const float* softmax, const float* weights,
                          const float* products, float* for_scores) {
  ENTER_ATTENTION;
  float mean = 0.0f, for_own = 0.0f;
  FOR_POSITIONS(if (source != NONE) mean += weights[flow * heads + head] * products[flow * heads + head];)
  mean = team_sum(mean, team);
  float largest = softmax[row * pair + head], total = softmax[row * pair + heads + head];
  FOR_POSITIONS(
    float for_score = 0.0f;
    if (source != NONE) {
      float share = expf(leaky(score, slope) - largest) / total;
      for_score = share * (mask_factor(mask, position * heads + head) * products[flow * heads + head] - mean);
      for_score *= score > 0.0f ? 1.0f : slope;
    }
    for_scores[flow * pair + head] = for_score;
    if (!is_loop) for_scores[flow * pair + heads + head] = 0.0f;
    for_own += for_score;
  )
  for_own = team_sum(for_own, team);
  if (is_inside && member == 0) for_scores[(edges + (u64)row) * pair + heads + head] = for_own;
}
