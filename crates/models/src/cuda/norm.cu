// Batch norm in training, as cpu/norm.rs. Sums over rows are left in stripes, as in `activate_backward`.

// A row's weight is one over the number of rows that its node has, on all ranks together. Without a
// list of those, it is 1; for padding it is 0. `totals` has each column's weighted sum and then the
// sum of the weights, and `squares` the weighted sums of squared distances from the mean.
#define NORM_PARAMETERS                                                                         \
  const void *x, u32 x_bf16, u64 rows, u32 width, u32 vector, const u32 *nodes, const float *row_weights, \
      const float *totals, const float *squares, float epsilon
#define ROW_WEIGHT(row) (nodes[row] == NONE ? 0.0f : row_weights ? row_weights[row] : 1.0f)
#define NODE_COUNT fmaxf(totals[width], 1.0f)
#define MEAN_OF(column) (totals[column] / NODE_COUNT)
#define SCALE_OF(column) (1.0f / sqrtf(squares[column] / NODE_COUNT + epsilon))

// Stripes of `totals`; or if those are known, of `squares`.
KERNEL norm_moment(NORM_PARAMETERS, u64 stripes, float* out) {
  Cell cell = own_cell(width, vector);
  if (cell.row >= stripes) return;
  out += cell.row * (width + 1);
  WITH_VECTOR(
    Vec<N> sum = {}, mean = {};
    float count = 0.0f;
    for (u32 i = 0; i < N; i++) mean.at[i] = totals ? MEAN_OF(cell.column + i) : 0.0f;
    for (u64 row = cell.row; row < rows; row += stripes) {
      float weight = ROW_WEIGHT(row);
      if (weight == 0.0f) continue;
      Vec<N> value = load<N>(x, x_bf16, row * width + cell.column);
      for (u32 i = 0; i < N; i++) {
        float gap = value.at[i] - mean.at[i];
        sum.at[i] += weight * (totals ? gap * gap : gap);
      }
      count += weight;
    }
    for (u32 i = 0; i < N; i++) out[cell.column + i] = sum.at[i];
    if (cell.column == 0) out[width] = count;
  )
}

// The threads of row 0, which a launch always has, also move the running statistics.
KERNEL norm_forward(NORM_PARAMETERS, const float* weight, const float* bias, float momentum,
                    float* running_mean, float* running_variance, EPILOGUE_PARAMETERS, void* out, u32 out_bf16) {
  Cell cell = own_cell(width, vector);
  // One node says nothing of the spread.
  if (cell.row == 0 && totals[width] > 1.5f) {
    for (u32 column = cell.column; column < cell.column + vector; column++) {
      running_mean[column] += momentum * (MEAN_OF(column) - running_mean[column]);
      running_variance[column] += momentum * (squares[column] / (NODE_COUNT - 1.0f) - running_variance[column]);
    }
  }
  if (cell.row >= rows) return;
  u64 at = cell.row * width + cell.column;
  WITH_VECTOR(
    Vec<N> value = load<N>(x, x_bf16, at);
    for (u32 i = 0; i < N; i++) {
      u32 column = cell.column + i;
      value.at[i] = (value.at[i] - MEAN_OF(column)) * (SCALE_OF(column) * weight[column]) + bias[column];
    }
    store(out, out_bf16, at, EPILOGUE(value, cell.row, cell.column));
  )
}

// Stripes of the gradients of the bias and then of the weight.
KERNEL norm_sums(NORM_PARAMETERS, const void* gradient, const void* output, u32 bf16,
                 EPILOGUE_PARAMETERS, u64 stripes, float* out) {
  Cell cell = own_cell(width, vector);
  if (cell.row >= stripes) return;
  WITH_VECTOR(
    Vec<N> for_bias = {}, for_weight = {}, mean;
    for (u32 i = 0; i < N; i++) mean.at[i] = MEAN_OF(cell.column + i);
    for (u64 row = cell.row; row < rows; row += stripes) {
      u64 at = row * width + cell.column;
      Vec<N> after = load<N>(gradient, bf16, at), result = load<N>(output, bf16, at);
      Vec<N> before = EPILOGUE_BACKWARD(after, result, row, cell.column), value = load<N>(x, x_bf16, at);
      add_scaled(for_bias, 1.0f, before);
      for (u32 i = 0; i < N; i++) for_weight.at[i] += before.at[i] * (value.at[i] - mean.at[i]);
    }
    for (u32 i = 0; i < N; i++) for_weight.at[i] *= SCALE_OF(cell.column + i);
    store(out, 0, 2 * cell.row * width + cell.column, for_bias);
    store(out, 0, (2 * cell.row + 1) * width + cell.column, for_weight);
  )
}

// `sums` is those gradients, over all ranks.
KERNEL norm_backward(NORM_PARAMETERS, const void* gradient, const void* output, u32 bf16,
                     EPILOGUE_PARAMETERS, const float* weight, const float* sums, void* for_x) {
  Cell cell = own_cell(width, vector);
  if (cell.row >= rows) return;
  u64 at = cell.row * width + cell.column;
  float share = ROW_WEIGHT(cell.row) / NODE_COUNT;
  WITH_VECTOR(
    Vec<N> after = load<N>(gradient, bf16, at), result = load<N>(output, bf16, at);
    Vec<N> before = EPILOGUE_BACKWARD(after, result, cell.row, cell.column), value = load<N>(x, x_bf16, at);
    for (u32 i = 0; i < N; i++) {
      u32 column = cell.column + i;
      float spread = SCALE_OF(column), normed = (value.at[i] - MEAN_OF(column)) * spread;
      before.at[i] = spread * weight[column] * (before.at[i] - share * (sums[column] + sums[width + column] * normed));
    }
    store(for_x, x_bf16, at, before);
  )
}
