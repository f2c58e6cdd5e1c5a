// Skip-gram, with a warp for each walk. Windows and negatives are those that the CPU draws.
//
// All the walks of a launch may run at once, each reading vectors that the others are moving. So
// `skip_gram_crowds` first counts the pairs that each vector is in at a time, and `skip_gram` then
// lowers the learning rate of a vector that is in many.

// Context vectors that meet a window at once.
#define SKIP_GRAM_GROUP 6u

// The values that a lane adds at once. Before sm_90 an atomic addition has one, and neighbouring lanes
// should then take neighbouring values.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 900
#define SKIP_GRAM_ADDED 1u
#else
#define SKIP_GRAM_ADDED 4u
#endif

template <u32 N>
struct SkipGramValues {
  float at[N];
};

// Values `first..first + N` of a vector, or zeros beyond its `width`. They are read from L2, because L1
// does not see what other multiprocessors add, and would keep a hub's old values for any time.
template <u32 N>
DEVICE SkipGramValues<N> skip_gram_read(const float* vector, u32 first, u32 width) {
  SkipGramValues<N> values = {};
  if (first >= width) return values;
#ifdef __CUDA_ARCH__
  if constexpr (N == 4) {
    float4 four = __ldcg((const float4*)(vector + first));
    values = {{four.x, four.y, four.z, four.w}};
  } else {
    values.at[0] = __ldcg(vector + first);
  }
#else
  for (u32 at = 0; at < N; at++) values.at[at] = vector[first + at];
#endif
  return values;
}

// Adds `rate` times `moves` to those values.
DEVICE void skip_gram_add(float* vector, u32 first, u32 width, float rate,
                          SkipGramValues<SKIP_GRAM_ADDED> moves) {
  if (first >= width || rate == 0) return;
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  atomicAdd((float4*)(vector + first), make_float4(rate * moves.at[0], rate * moves.at[1],
                                                   rate * moves.at[2], rate * moves.at[3]));
#else
  for (u32 at = 0; at < SKIP_GRAM_ADDED; at++) atomicAdd(vector + first + at, rate * moves.at[at]);
#endif
}

// The nodes of a walk before its end. All lanes must call it.
DEVICE u32 skip_gram_nodes(const u32* walk, u32 length) {
  for (u32 first = 0; first < length; first += WARP) {
    u32 at = first + lane_index();
    u32 ends = __ballot_sync(ALL_LANES, at >= length || walk[at] == NONE);
    if (ends != 0) return first + __popc((ends - 1) & ~ends);
  }
  return length;
}

// The mean number of inputs in a window, but for the ends of the walk.
DEVICE float skip_gram_inputs(u32 nodes, u32 window) {
  return window == 0 ? nodes - 1 : min(nodes - 1, window + 1);
}

// Adds to `crowds` the mean number of pairs that each vector is in while every walk is at one of its
// windows. A row has two entries: its input's, and `context_entry` after that its context's.
KERNEL skip_gram_crowds(float* crowds, u32 context_entry, const u32* walks, u64 count, u32 length,
                        const u32* noise, u64 noise_count, u32 window, u32 negatives) {
  if (warp_index() >= count) return;
  float draws = (float)count * min(negatives, SKIP_GRAM_GROUP) / noise_count;
  for (u64 at = thread_index(); at < noise_count; at += count * WARP) {
    atomicAdd(crowds + 2ull * noise[at] + context_entry, draws * skip_gram_inputs(length, window));
  }

  const u32* walk = walks + warp_index() * length;
  u32 nodes = skip_gram_nodes(walk, length);
  if (nodes < 2) return;
  float inputs = skip_gram_inputs(nodes, window), group = min(1 + negatives, SKIP_GRAM_GROUP);
  for (u32 position = lane_index(); position < nodes; position += WARP) {
    float* crowd = crowds + 2ull * walk[position];
    if (window > 0) {
      atomicAdd(crowd, group * inputs / nodes);
      atomicAdd(crowd + context_entry, inputs / nodes);
    } else if (position > 0) {
      atomicAdd(crowd, group);
    } else {
      atomicAdd(crowd + context_entry, inputs);
    }
  }
}

// `input` and `context` are where those vectors start in a row of `row_width` values. The learning
// rates of the pairs that a vector is in at a time add up to at most `most_stale`.
KERNEL skip_gram(float* table, u64 row_width, u64 input, u64 context, u32 width, u64 batch_key,
                 float rate, float most_stale, const float* crowds, u32 context_entry,
                 const u32* walks, u64 count, u32 length, const u32* noise, u64 noise_count,
                 u32 window, u32 negatives) {
  const u32 GROUP = SKIP_GRAM_GROUP, ADDED = SKIP_GRAM_ADDED;
  if (warp_index() >= count) return;
  const u32* walk = walks + warp_index() * length;
  u32 lane = lane_index(), nodes = skip_gram_nodes(walk, length);
  if (nodes < 2) return;
  // The vector at `offset` in the `row` that lane `owner` has. All lanes must call it.
  auto vector_of = [&](u32 owner, u32 row, u64 offset) {
    return table + __shfl_sync(ALL_LANES, row, owner) * row_width + offset;
  };

  for (u32 position = 0; position < (window == 0 ? 1 : nodes); position++) {
    u64 key = key_at(key_at(batch_key, warp_index()), position);
    u32 reach = window == 0 ? nodes : 1 + (u32)key_below(key, window), centre = walk[position];
    u32 low = position - min(position, reach);
    u32 inputs = min(nodes, position + reach + 1) - low - 1;
    for (u32 first = 0; first <= negatives; first += GROUP) {
      // Each of the first lanes draws one of the group. One with a rate of zero takes no part.
      u32 draw = first + lane, drawn = centre;
      float drawn_rate = 0;
      if (lane < GROUP && draw <= negatives) {
        if (draw > 0) drawn = noise[key_below(key_at(key, draw), noise_count)];
        float crowd = crowds[2ull * drawn + context_entry] + inputs;
        if (draw == 0 || drawn != centre) drawn_rate = fminf(rate, most_stale / crowd);
      }
      u32 taking_part = __ballot_sync(ALL_LANES, drawn_rate != 0);

      // Each lane keeps one input's row, rate, and scores and then errors against the group.
      for (u32 start = 0; start < inputs; start += WARP) {
        u32 batch = min(inputs - start, WARP), own_row = centre;
        float own_rate = 0, errors[GROUP] = {};
        if (lane < batch) {
          u32 other = low + start + lane;
          own_row = walk[other + (other >= position)];
          own_rate = fminf(rate, most_stale / (crowds[2ull * own_row] + min(1 + negatives, GROUP)));
        }
        for (u32 column = 4 * lane; column - 4 * lane < width; column += 4 * WARP) {
          SkipGramValues<4> group[GROUP];
          for (u32 index = 0; index < GROUP; index++) {
            group[index] = skip_gram_read<4>(vector_of(index, drawn, context), column, width);
          }
#pragma unroll 2
          for (u32 owner = 0; owner < batch; owner++) {
            float* vector = vector_of(owner, own_row, input);
            SkipGramValues<4> values = skip_gram_read<4>(vector, column, width);
            for (u32 index = 0; index < GROUP; index++) {
              float score = 0;
              for (u32 at = 0; at < 4; at++) score += values.at[at] * group[index].at[at];
              score = warp_sum(score);
              if (lane == owner) errors[index] += score;
            }
          }
        }
        for (u32 index = 0; index < GROUP; index++) {
          float label = first + index == 0 ? 1.0f : 0.0f;
          errors[index] = taking_part >> index & 1 ? label - 1 / (1 + expf(-errors[index])) : 0.0f;
        }

        for (u32 column = ADDED * lane; column - ADDED * lane < width; column += ADDED * WARP) {
          SkipGramValues<ADDED> group[GROUP], group_moves[GROUP] = {};
          for (u32 index = 0; index < GROUP; index++) {
            group[index] = skip_gram_read<ADDED>(vector_of(index, drawn, context), column, width);
          }
#pragma unroll 2
          for (u32 owner = 0; owner < batch; owner++) {
            float* vector = vector_of(owner, own_row, input);
            SkipGramValues<ADDED> values = skip_gram_read<ADDED>(vector, column, width), moves = {};
            for (u32 index = 0; index < GROUP; index++) {
              float error = __shfl_sync(ALL_LANES, errors[index], owner);
              for (u32 at = 0; at < ADDED; at++) {
                moves.at[at] += error * group[index].at[at];
                group_moves[index].at[at] += error * values.at[at];
              }
            }
            skip_gram_add(vector, column, width, __shfl_sync(ALL_LANES, own_rate, owner), moves);
          }
          for (u32 index = 0; index < GROUP; index++) {
            float* vector = vector_of(index, drawn, context);
            float context_rate = __shfl_sync(ALL_LANES, drawn_rate, index);
            skip_gram_add(vector, column, width, context_rate, group_moves[index]);
          }
        }
      }
    }
  }
}
