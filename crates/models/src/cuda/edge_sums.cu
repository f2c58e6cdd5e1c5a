// Messages and scores that depend on each edge, as cpu/edge_sums.rs has them. All is f32. Flows are the
// block's `edges`, padding included, and for scores then each destination's self loop.

#define EDGE_PARAMETERS                                                                         \
  BLOCK_PARAMETERS, u32 edges, const float *x, const float *y, u32 width, const float *features, \
      const float *weight, u32 feature_count, const float *edge_weights, const float *attention, \
      u32 heads, float slope
#define EDGE_INPUT \
  EdgeInput{edges, x, y, width, features, weight, feature_count, edge_weights, attention, heads, slope}

// The rows of the weight's gradient that one thread adds up.
#define FEATURES_AT_ONCE 16u

struct EdgeInput {
  u32 edges;
  const float *x, *y;
  u32 width;
  const float *features, *weight;
  u32 feature_count;
  const float *edge_weights, *attention;
  u32 heads;
  float slope;
};

struct Flow {
  u32 index, source, destination;
};

DEVICE float edge_sum(const EdgeInput& in, Flow flow, u32 column) {
  float sum = in.x[(u64)flow.source * in.width + column] + in.y[(u64)flow.destination * in.width + column];
  for (u32 i = 0; flow.index < in.edges && i < in.feature_count; i++) {
    sum += in.features[(u64)flow.index * in.feature_count + i] * in.weight[i * in.width + column];
  }
  return sum;
}

DEVICE float score_gradient(const EdgeInput& in, Flow flow, u32 column, const float* gradient) {
  return gradient[(u64)flow.index * in.heads + column / (in.width / in.heads)];
}

// The gradient of a flow's `sum`, from that of the output.
DEVICE float edge_partial(const EdgeInput& in, Flow flow, u32 column, float sum, const float* gradient) {
  if (in.attention) {
    return score_gradient(in, flow, column, gradient) * in.attention[column] * (sum > 0.0f ? 1.0f : in.slope);
  }
  float factor = in.edge_weights ? in.edge_weights[flow.index] : 1.0f;
  return sum > 0.0f ? factor * gradient[(u64)flow.destination * in.width + column] : 0.0f;
}

KERNEL edge_messages(EDGE_PARAMETERS, float* out) {
  Cell cell = own_cell(width, 1);
  if (cell.row >= rows) return;
  float total = 0.0f;
  for (u32 edge = offsets[cell.row]; edge < offsets[cell.row + 1]; edge++) {
    float sum = edge_sum(EDGE_INPUT, {edge, sources[edge], (u32)cell.row}, cell.column);
    total += (edge_weights ? edge_weights[edge] : 1.0f) * fmaxf(sum, 0.0f);
  }
  out[cell.row * width + cell.column] = total;
}

// For each flow and head, by a `team` of lanes. `keys` and `reads` are those of `list_flows`.
KERNEL edge_scores(EDGE_PARAMETERS, const u32* keys, const u32* reads, u32 team, float* out) {
  u64 task = thread_index() / team, index = task / heads;
  u32 head = task % heads, member = threadIdx.x % team, head_width = width / heads;
  bool is_inside = index < (u64)edges + rows;
  float total = 0.0f;
  if (is_inside && keys[index] < source_count) {
    Flow flow = {(u32)index, keys[index], reads[index]};
    for (u32 column = head * head_width + member; column < (head + 1) * head_width; column += team) {
      total += attention[column] * leaky(edge_sum(EDGE_INPUT, flow, column), slope);
    }
  }
  total = team_sum(total, team);
  if (is_inside && member == 0) out[task] = total;
}

// Each source's gradient, from its flows `order[flow_offsets[source]..]`.
KERNEL edge_sources_backward(EDGE_PARAMETERS, const u32* flow_offsets, const u32* order, const u32* reads,
                             const float* gradient, float* for_x) {
  Cell cell = own_cell(width, 1);
  if (cell.row >= source_count) return;
  float total = 0.0f;
  for (u32 position = flow_offsets[cell.row]; position < flow_offsets[cell.row + 1]; position++) {
    Flow flow = {order[position], (u32)cell.row, reads[order[position]]};
    total += edge_partial(EDGE_INPUT, flow, cell.column, edge_sum(EDGE_INPUT, flow, cell.column), gradient);
  }
  for_x[cell.row * width + cell.column] = total;
}

// Each destination's gradient; and for each of `stripes`, that of the weight's rows and then that of the
// vectors. A stripe has `parts` threads for each column, which divide the weight's rows.
KERNEL edge_destinations_backward(EDGE_PARAMETERS, u64 stripes, u32 parts, const float* gradient, float* for_y,
                                  float* sums) {
  Cell cell = own_cell(width, 1);
  if (cell.row >= stripes * parts) return;
  u64 stripe = cell.row / parts;
  u32 first = (u32)(cell.row % parts) * FEATURES_AT_ONCE;
  float for_weight[FEATURES_AT_ONCE] = {}, for_vector = 0.0f;
  for (u64 row = stripe; row < rows; row += stripes) {
    u32 end = offsets[row + 1], self_row = attention ? OWN_ROW(row) : NONE;
    float total = 0.0f;
    for (u32 edge = offsets[row]; edge < end + (self_row != NONE); edge++) {
      Flow flow = {edge < end ? edge : edges + (u32)row, edge < end ? sources[edge] : self_row, (u32)row};
      float sum = edge_sum(EDGE_INPUT, flow, cell.column);
      float partial = edge_partial(EDGE_INPUT, flow, cell.column, sum, gradient);
      total += partial;
      if (attention) for_vector += score_gradient(EDGE_INPUT, flow, cell.column, gradient) * leaky(sum, slope);
#pragma unroll
      for (u32 i = 0; i < FEATURES_AT_ONCE; i++) {
        if (edge < end && first + i < feature_count) {
          for_weight[i] += partial * features[(u64)edge * feature_count + first + i];
        }
      }
    }
    if (first == 0) for_y[row * width + cell.column] = total;
  }
  float* own_sums = sums + stripe * (feature_count + 1) * width + cell.column;
#pragma unroll
  for (u32 i = 0; i < FEATURES_AT_ONCE; i++) {
    if (first + i < feature_count) own_sums[(first + i) * width] = for_weight[i];
  }
  if (first == 0) own_sums[feature_count * width] = for_vector;
}
