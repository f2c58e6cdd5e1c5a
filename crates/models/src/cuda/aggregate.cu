// Gathering and reducing neighbours.

#define MEAN 0u
#define MEAN_WITH_SELF 1u
#define MAX 2u
#define SUM 3u

struct Factors {
  float neighbors, self_loop;
};

// `row_norms` may be null.
DEVICE Factors factors(u32 reduce, u32 degree, const float* row_norms, u64 row) {
  if (row_norms) return {row_norms[2 * row], row_norms[2 * row + 1]};
  if (reduce == MEAN_WITH_SELF) return {1.0f / (degree + 1), 1.0f / (degree + 1)};
  return {reduce >= MAX ? 1.0f : 1.0f / max(degree, 1u), 0.0f};
}

// `skip` is 0, or `width` to put each destination's own row before its result. `own_weights`, unless
// null, has that row's factor for each head.
KERNEL aggregate_sum(SUM_PARAMETERS, const u32* own_rows, u32 source_count, u32 skip, u32 reduce,
                     const float* row_norms, const float* own_weights, void* out, u32 out_bf16) {
  Cell cell = own_cell(width, vector);
  if (cell.row >= list_rows) return;
  u32 first = list_offsets[cell.row], end = list_offsets[cell.row + 1], self_row = OWN_ROW(cell.row);
  u32 head = heads == 1 ? 0 : cell.column / head_width;
  Factors factor = factors(reduce, end - first, row_norms, cell.row);
  if (own_weights) factor.self_loop = own_weights[cell.row * heads + head];
  if (self_row != NONE && source_norms) factor.self_loop *= source_norms[self_row];
  u64 at = cell.row * (skip + width) + cell.column;
  WITH_VECTOR(
    Vec<N> result = {};
    if (self_row != NONE && (skip || factor.self_loop != 0.0f)) {
      result = load<N>(x, x_bf16, (u64)self_row * x_width + cell.column + head * step - head * head_width);
    }
    Vec<N> sum = sum_row<N, FORWARD>(SUM_TERMS, first, end, pieces, width, cell.column);
    if (skip) store(out, out_bf16, at, result);
    for (u32 i = 0; i < N; i++) result.at[i] = factor.neighbors * sum.at[i] + factor.self_loop * result.at[i];
    store(out, out_bf16, at + skip, result);
  )
}

// Also notes the edge that won each value, or NONE, unless `winners` is null.
KERNEL aggregate_max(BLOCK_PARAMETERS, const void* x, u32 x_bf16, u32 width, u32 vector, u32 skip,
                     u32* winners, void* out, u32 out_bf16) {
  Cell cell = own_cell(width, vector);
  if (cell.row >= rows) return;
  u32 first = offsets[cell.row], end = offsets[cell.row + 1], self_row = OWN_ROW(cell.row);
  u64 at = cell.row * (skip + width) + cell.column;
  WITH_VECTOR(
    Vec<N> best = {};
    Words<N> winner;
    for (u32 i = 0; i < N; i++) winner.at[i] = NONE;
    for (u32 edge = first; edge < end; edge++) {
      Vec<N> value = load<N>(x, x_bf16, (u64)sources[edge] * width + cell.column);
      for (u32 i = 0; i < N; i++) {
        if (edge == first || value.at[i] > best.at[i]) best.at[i] = value.at[i], winner.at[i] = edge;
      }
    }
    if (skip) {
      store(out, out_bf16, at, self_row == NONE ? Vec<N>{} : load<N>(x, x_bf16, (u64)self_row * width + cell.column));
    }
    store(out, out_bf16, at + skip, best);
    if (winners) *(Words<N>*)(winners + cell.row * width + cell.column) = winner;
  )
}

// Lists where gradients flow: the block's `edges`, padding included; then with `adds_own` an edge from
// each destination's own row into its result; and then with `beside` one into the copy before that.
// Each gets its source as a key, or `source_count` if it is unused; the row of the gradient that it
// reads, in which a result and the copy before it are two rows; and its factor, unless that list is null.
KERNEL list_flows(BLOCK_PARAMETERS, u32 edges, u32 adds_own, u32 beside, u32 reduce,
                  const float* source_norms, const float* row_norms, const float* edge_norms,
                  u32* keys, u32* reads, float* weights) {
  u64 flow = thread_index();
  if (flow >= edges + (u64)(adds_own + beside) * rows) return;
  bool is_edge = flow < edges, is_copy = flow >= edges + (u64)adds_own * rows;
  u32 row = 0, source = NONE;
  if (!is_edge) {
    row = (u32)(flow - edges) % rows, source = OWN_ROW(row);
  } else if (flow < offsets[rows]) {
    row = last_at_most(offsets, rows, (u32)flow), source = sources[flow];
  }
  keys[flow] = min(source, source_count);
  reads[flow] = beside ? 2 * row + !is_copy : row;
  if (!weights || source == NONE) return;
  Factors factor = factors(reduce, offsets[row + 1] - offsets[row], row_norms, row);
  float weight = is_edge ? factor.neighbors * (edge_norms ? edge_norms[flow] : 1.0f) : factor.self_loop;
  weights[flow] = is_copy ? 1.0f : weight * (source_norms ? source_norms[source] : 1.0f);
}

// Each source's gradient, from its flows `order[flow_offsets[source]..]`.
KERNEL aggregate_max_backward(const u32* flow_offsets, u32 source_count, const u32* order,
                              const u32* reads, u32 edges, u32 beside, const u32* winners,
                              const void* gradient, u32 bf16, u32 width, u32 vector, void* out,
                              u32 out_bf16) {
  Cell cell = own_cell(width, vector);
  if (cell.row >= source_count) return;
  WITH_VECTOR(
    Vec<N> sum = {};
    for (u32 position = flow_offsets[cell.row]; position < flow_offsets[cell.row + 1]; position++) {
      u32 flow = order[position], read = reads[flow];
      Vec<N> value = load<N>(gradient, bf16, (u64)read * width + cell.column);
      Words<N> winner = *(const Words<N>*)(winners + (u64)(read >> beside) * width + cell.column);
      for (u32 i = 0; i < N; i++) {
        if (flow >= edges || winner.at[i] == flow) sum.at[i] += value.at[i];
      }
    }
    store(out, out_bf16, cell.row * width + cell.column, sum);
  )
}
