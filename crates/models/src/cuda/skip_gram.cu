// Skip-gram, with a warp for each walk. Windows and negatives are those that the CPU draws.

// Context vectors that meet a window at once.
#define GROUP 6u

// `input` and `context` are where those vectors start in a row of `row_width` values.
KERNEL skip_gram(float* table, u64 row_width, u64 input, u64 context, u32 width, const u32* walks,
                 u64 count, u32 length, const u32* noise, u64 noise_count, u32 window, u32 negatives,
                 u64 lesson_key, float rate) {
  if (warp_index() >= count) return;
  const u32* walk = walks + warp_index() * length;
  u32 lane = lane_index(), nodes = 0;
  while (nodes < length && walk[nodes] != NONE) nodes++;
  if (nodes < 2) return;

  for (u32 position = 0; position < (window == 0 ? 1 : nodes); position++) {
    u64 key = key_at(key_at(lesson_key, warp_index()), position);
    u32 reach = window == 0 ? nodes : 1 + (u32)key_below(key, window);
    u32 low = position - min(position, reach), end = min(nodes, position + reach + 1);
    for (u32 first = 0; first <= negatives; first += GROUP) {
      float* contexts[GROUP];
      float rates[GROUP];
      for (u32 index = 0; index < GROUP; index++) {
        u32 draw = first + index, node = walk[position];
        if (draw > 0) node = noise[key_below(key_at(key, draw), noise_count)];
        contexts[index] = table + node * row_width + context;
        rates[index] = draw > negatives || (draw > 0 && node == walk[position]) ? 0.0f : rate;
      }
      // Each lane keeps the steps of one input.
      for (u32 start = low; start < end; start += WARP) {
        u32 stop = min(end, start + WARP);
        float steps[GROUP] = {};
        for (u32 other = start; other < stop; other++) {
          if (other == position) continue;
          const float* vector = table + walk[other] * row_width + input;
          for (u32 index = 0; index < GROUP; index++) {
            float score = 0;
            for (u32 at = lane; at < width; at += WARP) score += vector[at] * contexts[index][at];
            score = warp_sum(score);
            float label = first + index == 0 ? 1.0f : 0.0f;
            if (lane == other - start) steps[index] = rates[index] * (label - 1 / (1 + expf(-score)));
          }
        }
        for (u32 at = lane; at - lane < width; at += WARP) {
          bool inside = at < width;
          float old[GROUP], moves[GROUP] = {};
          for (u32 index = 0; index < GROUP; index++) old[index] = inside ? contexts[index][at] : 0.0f;
          for (u32 other = start; other < stop; other++) {
            if (other == position) continue;
            float* vector = table + walk[other] * row_width + input;
            float before = inside ? vector[at] : 0.0f, move = 0;
            for (u32 index = 0; index < GROUP; index++) {
              float step = __shfl_sync(ALL_LANES, steps[index], other - start);
              move += step * old[index];
              moves[index] += step * before;
            }
            if (inside) atomicAdd(vector + at, move);
          }
          for (u32 index = 0; index < GROUP; index++) {
            if (inside && rates[index] != 0) atomicAdd(contexts[index] + at, moves[index]);
          }
        }
      }
    }
  }
}
