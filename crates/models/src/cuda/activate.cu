// Bias, activation and dropout.

#define RELU 1u
#define ELU 2u

#define EPILOGUE_PARAMETERS u32 activation, MASK_PARAMETERS
#define EPILOGUE(value, row, column) epilogue(value, column, activation, ROW_MASK(row, stream))
// ReLU's output is positive only where it was kept, so that its gradient needs no mask.
#define EPILOGUE_BACKWARD(gradient, output, row, column)                \
  (activation == RELU ? through_relu(gradient, output, scale)  \
                      : epilogue_backward(gradient, output, column, activation, ROW_MASK(row, stream)))

template <u32 N>
DEVICE Vec<N> epilogue(Vec<N> values, u32 column, u32 activation, Mask mask) {
#pragma unroll
  for (u32 i = 0; i < N; i++) {
    float value = values.at[i];
    if (value < 0.0f && activation == RELU) value = 0.0f;
    if (value < 0.0f && activation == ELU) value = expm1f(value);
    values.at[i] = value * mask_factor(mask, column + i);
  }
  return values;
}

template <u32 N>
DEVICE Vec<N> through_relu(Vec<N> gradient, Vec<N> output, float scale) {
#pragma unroll
  for (u32 i = 0; i < N; i++) gradient.at[i] *= output.at[i] > 0.0f ? scale : 0.0f;
  return gradient;
}

// The gradient before the activation, from the gradient and the output after it.
template <u32 N>
DEVICE Vec<N> epilogue_backward(Vec<N> gradient, Vec<N> output, u32 column, u32 activation, Mask mask) {
#pragma unroll
  for (u32 i = 0; i < N; i++) {
    float slope = activation == ELU ? fminf(output.at[i], 0.0f) / mask.scale + 1.0f : 1.0f;
    gradient.at[i] *= slope * mask_factor(mask, column + i);
  }
  return gradient;
}

KERNEL activate(const void* x, u32 x_bf16, u64 rows, u32 width, u32 vector, const float* bias,
                EPILOGUE_PARAMETERS, void* out, u32 out_bf16) {
  Cell cell = own_cell(width, vector);
  if (cell.row >= rows) return;
  u64 at = cell.row * width + cell.column;
  WITH_VECTOR(
    Vec<N> value = load<N>(x, x_bf16, at);
    for (u32 i = 0; i < N; i++) value.at[i] += bias ? bias[cell.column + i] : 0.0f;
    store(out, out_bf16, at, EPILOGUE(value, cell.row, cell.column));
  )
}

// A thread takes every `stripes`-th row, and leaves their sum in its own cell of `for_bias`, unless
// that is null. The stripes are then added up in a fixed order.
KERNEL activate_backward(const void* gradient, const void* output, u32 bf16, u64 rows, u32 width,
                         u32 vector, u64 stripes, EPILOGUE_PARAMETERS, void* for_x, float* for_bias) {
  Cell cell = own_cell(width, vector);
  if (cell.row >= stripes) return;
  WITH_VECTOR(
    Vec<N> sum = {};
    for (u64 row = cell.row; row < rows; row += stripes) {
      u64 at = row * width + cell.column;
      Vec<N> after = load<N>(gradient, bf16, at), result = load<N>(output, bf16, at);
      Vec<N> value = EPILOGUE_BACKWARD(after, result, row, cell.column);
      store(for_x, bf16, at, value);
      add_scaled(sum, 1.0f, value);
    }
    if (for_bias) store(for_bias, 0, cell.row * width + cell.column, sum);
  )
}
