// Layer norm, the epilogue and then a residual, as cpu/layer_norm.rs. A warp takes a row.

// `moments` has each row's mean, and one over its spread.
#define LAYER_NORM_PARAMETERS                                                                    \
  const void *x, u32 x_bf16, u64 rows, u32 width, u32 vector, float *moments, const float *weight, \
      const float *bias, EPILOGUE_PARAMETERS

template <u32 N>
DEVICE Vec<N> standardised(Vec<N> value, float mean, float factor) {
  for (u32 i = 0; i < N; i++) value.at[i] = (value.at[i] - mean) * factor;
  return value;
}

template <u32 N>
DEVICE Vec<N> affine(Vec<N> value, const float* weight, const float* bias) {
  for (u32 i = 0; i < N; i++) value.at[i] = value.at[i] * weight[i] + bias[i];
  return value;
}

// This lane's cells of `row`.
#define FOR_CELLS(...)                                                                           \
  for (u32 column = lane_index() * N; column < width; column += WARP * N) {                      \
    u64 at = row * width + column;                                                               \
    Vec<N> value = load<N>(x, x_bf16, at);                                                       \
    __VA_ARGS__                                                                                  \
  }

// Of the cell `value` at `at`: it standardised, and the gradient before the epilogue, whose output is computed again.
#define ENTER_BACKWARD(column)                                                                   \
  Vec<N> normed = standardised(value, moments[2 * row], moments[2 * row + 1]);                   \
  Vec<N> activated = EPILOGUE(affine(normed, weight + column, bias + column), row, column);      \
  Vec<N> before = EPILOGUE_BACKWARD(load<N>(gradient, bf16, at), activated, row, column)

// `residual` may be null, and is of the kind of `out`.
KERNEL layer_norm(LAYER_NORM_PARAMETERS, float epsilon, const void* residual, void* out, u32 out_bf16) {
  u64 row = thread_index() / WARP;
  if (row >= rows) return;
  WITH_VECTOR(
    float sum = 0.0f, squares = 0.0f;
    FOR_CELLS(for (u32 i = 0; i < N; i++) sum += value.at[i];)
    float mean = warp_sum(sum) / width;
    FOR_CELLS(for (u32 i = 0; i < N; i++) squares += (value.at[i] - mean) * (value.at[i] - mean);)
    float factor = 1.0f / sqrtf(warp_sum(squares) / width + epsilon);
    if (lane_index() == 0) moments[2 * row] = mean, moments[2 * row + 1] = factor;
    FOR_CELLS(
      value = EPILOGUE(affine(standardised(value, mean, factor), weight + column, bias + column), row, column);
      if (residual) add_scaled(value, 1.0f, load<N>(residual, out_bf16, at));
      store(out, out_bf16, at, value);
    )
  )
}

KERNEL layer_norm_backward(LAYER_NORM_PARAMETERS, const void* gradient, u32 bf16, void* for_x) {
  u64 row = thread_index() / WARP;
  if (row >= rows) return;
  WITH_VECTOR(
    float shift = 0.0f, slope = 0.0f;
    FOR_CELLS(
      ENTER_BACKWARD(column);
      for (u32 i = 0; i < N; i++) {
        shift += before.at[i] * weight[column + i];
        slope += before.at[i] * weight[column + i] * normed.at[i];
      }
    )
    shift = warp_sum(shift) / width;
    slope = warp_sum(slope) / width;
    FOR_CELLS(
      ENTER_BACKWARD(column);
      for (u32 i = 0; i < N; i++) {
        before.at[i] = moments[2 * row + 1] * (before.at[i] * weight[column + i] - shift - slope * normed.at[i]);
      }
      store(for_x, x_bf16, at, before);
    )
  )
}

// Stripes of the gradients of the bias and then of the weight, as in `norm_sums`.
KERNEL layer_norm_sums(LAYER_NORM_PARAMETERS, const void* gradient, u32 bf16, u64 stripes, float* out) {
  Cell cell = own_cell(width, vector);
  if (cell.row >= stripes) return;
  WITH_VECTOR(
    Vec<N> for_bias = {}, for_weight = {};
    for (u64 row = cell.row; row < rows; row += stripes) {
      u64 at = row * width + cell.column;
      Vec<N> value = load<N>(x, x_bf16, at);
      ENTER_BACKWARD(cell.column);
      add_scaled(for_bias, 1.0f, before);
      for (u32 i = 0; i < N; i++) for_weight.at[i] += before.at[i] * normed.at[i];
    }
    store(out, 0, 2 * cell.row * width + cell.column, for_bias);
    store(out, 0, (2 * cell.row + 1) * width + cell.column, for_weight);
  )
}
