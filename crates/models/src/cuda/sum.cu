// The weighted sum of the rows that a list of edges names, which every gather is made of, forward
// and backward. Nothing is added atomically.

// A hub's edges are summed beforehand in pieces, each by other threads. That also keeps rounding
// from swallowing the later ones.
#define PIECE 256u
// Rows that a thread asks for before it waits for the first. Going back, most sources have an edge or
// two, and the registers are better spent on more threads.
#define FORWARD 4u
#define BACKWARD 2u

// Position `p` of the list is edge `order[p]`, which reads row `sources[edge]` of `x`. It is scaled by
// that row's `source_norms` and its own `weights`, of which it has one for each of `heads`. Any of
// those four may be null. Each head makes `head_width` columns of the result from columns that start
// `step` after the last head's; with a `fold` above one, that many heads are added up instead.
#define SUM_PARAMETERS                                                                          \
  const u32 *list_offsets, u32 list_rows, const u32 *order, const u32 *list_sources,            \
      const float *source_norms, const float *weights, u32 heads, u32 head_width, u32 step,     \
      u32 fold, const void *x, u32 x_bf16, u32 x_width, u32 width, u32 vector, float *pieces
#define SUM_TERMS                                                                               \
  Terms{order, list_sources, source_norms, weights, heads, head_width, step, fold, x, x_bf16, x_width}

struct Terms {
  const u32 *order, *sources;
  const float *source_norms, *weights;
  u32 heads, head_width, step, fold;
  const void* x;
  u32 bf16, x_width;
};

// A plain sum is the commonest, and takes a third of the instructions.
template <u32 N, u32 IN_FLIGHT, u32 BF16, bool PLAIN>
DEVICE void add_edges_of(Vec<N>& sum, const Terms& terms, u32 first, u32 end, u32 head, u32 column) {
#pragma unroll 1
  for (u32 base = first; base < end; base += IN_FLIGHT) {
    Vec<N> rows[IN_FLIGHT];
    float factors[IN_FLIGHT];
    // Past the end the last edge is read again, which the cache serves, so that no load is conditional.
#pragma unroll
    for (u32 i = 0; i < IN_FLIGHT; i++) {
      u32 position = min(base + i, end - 1), edge = !PLAIN && terms.order ? terms.order[position] : position;
      u32 source = PLAIN || terms.sources ? terms.sources[edge] : edge;
      rows[i] = load<N>(terms.x, BF16, (u64)source * terms.x_width + column);
      factors[i] = !PLAIN && terms.weights ? terms.weights[(u64)edge * terms.heads + head] : 1.0f;
      if (!PLAIN && terms.source_norms) factors[i] *= terms.source_norms[source];
    }
#pragma unroll
    for (u32 i = 0; i < IN_FLIGHT; i++) {
      if (base + i < end) add_scaled(sum, factors[i], rows[i]);
    }
  }
}

// Adds positions `first` to `end` to `sum`, which is of the result's `column`.
template <u32 N, u32 IN_FLIGHT>
DEVICE void add_edges(Vec<N>& sum, const Terms& terms, u32 first, u32 end, u32 column) {
  // Eight columns at once are always bf16.
  bool is_bf16 = N == 8 || terms.bf16;
  if (IN_FLIGHT == FORWARD && terms.sources && !terms.order && !terms.weights && !terms.source_norms) {
    if (is_bf16) add_edges_of<N, IN_FLIGHT, 1, true>(sum, terms, first, end, 0, column);
    else if constexpr (N < 8) add_edges_of<N, IN_FLIGHT, 0, true>(sum, terms, first, end, 0, column);
    return;
  }
  u32 own_head = terms.heads == 1 ? 0 : column / terms.head_width;
#pragma unroll 1
  for (u32 head = own_head; head < own_head + terms.fold; head++) {
    u32 from = head * terms.step + column - own_head * terms.head_width;
    if (is_bf16) add_edges_of<N, IN_FLIGHT, 1, false>(sum, terms, first, end, head, from);
    else if constexpr (N < 8) add_edges_of<N, IN_FLIGHT, 0, false>(sum, terms, first, end, head, from);
  }
}

// The sum of positions `first` to `end`, which are one row's. Without `pieces`, hubs are only slower.
template <u32 N, u32 IN_FLIGHT>
DEVICE Vec<N> sum_row(const Terms& terms, u32 first, u32 end, const float* pieces, u32 width, u32 column) {
  Vec<N> sum = {};
  u32 low = (first + PIECE - 1) / PIECE, high = end / PIECE, gap = end, resume = end;
  if (pieces && low < high) {
#pragma unroll 2
    for (u32 piece = low; piece < high; piece++) {
      add_scaled(sum, 1.0f, load<N>(pieces, 0, (u64)piece * width + column));
    }
    gap = low * PIECE, resume = high * PIECE;
  }
#pragma unroll 1
  for (u32 side = 0; side < (resume < end ? 2 : 1); side++) {
    add_edges<N, IN_FLIGHT>(sum, terms, side ? resume : first, side ? end : gap, column);
  }
  return sum;
}

// A row of `pieces` for each PIECE positions, of which those within one row are filled.
KERNEL sum_pieces(SUM_PARAMETERS) {
  Cell cell = own_cell(width, vector);
  if (cell.row >= list_offsets[list_rows] / PIECE) return;
  u32 first = (u32)cell.row * PIECE;
  if (list_offsets[last_at_most(list_offsets, list_rows, first) + 1] < first + PIECE) return;
  WITH_VECTOR(
    Vec<N> sum = {};
    add_edges<N, FORWARD>(sum, SUM_TERMS, first, first + PIECE, cell.column);
    store(pieces, 0, cell.row * width + cell.column, sum);
  )
}

// Each row's sum. If `output` is not null, the sums are the gradient of an activation with that
// output, and are taken back through it as in `activate_backward`.
KERNEL sum_rows(SUM_PARAMETERS, u64 stripes, const void* output, EPILOGUE_PARAMETERS, void* out,
                u32 out_bf16, float* for_bias) {
  Cell cell = own_cell(width, vector);
  if (cell.row >= stripes) return;
  WITH_VECTOR(
    Vec<N> total = {};
    _Pragma("unroll 1") for (u64 row = cell.row; row < list_rows; row += stripes) {
      u64 at = row * width + cell.column;
      u32 first = list_offsets[row], end = list_offsets[row + 1];
      Vec<N> sum = sum_row<N, BACKWARD>(SUM_TERMS, first, end, pieces, width, cell.column);
      if (output) {
        Vec<N> result = load<N>(output, out_bf16, at);
        sum = EPILOGUE_BACKWARD(sum, result, row, cell.column);
      }
      store(out, out_bf16, at, sum);
      add_scaled(total, 1.0f, sum);
    }
    if (for_bias) store(for_bias, 0, cell.row * width + cell.column, total);
  )
}
