// Bias, activation and dropout: a warp for each row.

#define RELU 1u
#define ELU 2u

KERNEL activate(const void* x, u32 x_bf16, u64 rows, u64 width, const float* bias, u32 activation,
                MASK_PARAMETERS, void* out, u32 out_bf16) {
  u64 row = warp_index();
  if (row >= rows) return;
  Mask mask = ROW_MASK(row);
  for (u64 column = lane_index(); column < width; column += WARP) {
    float value = load(x, x_bf16, row * width + column) + (bias ? bias[column] : 0.0f);
    if (value < 0.0f && activation == RELU) value = 0.0f;
    if (value < 0.0f && activation == ELU) value = expm1f(value);
    store(out, out_bf16, row * width + column, value * mask_factor(mask, (u32)column));
  }
}

// The gradient before the activation, from the gradient and the output after it.
KERNEL activate_backward(const void* gradient, const void* output, u32 bf16, u64 rows, u64 width,
                         u32 activation, MASK_PARAMETERS, void* for_x) {
  u64 row = warp_index();
  if (row >= rows) return;
  Mask mask = ROW_MASK(row);
  for (u64 column = lane_index(); column < width; column += WARP) {
    u64 at = row * width + column;
    float y = load(output, bf16, at), slope = 1.0f;
    if (activation == RELU) slope = y > 0.0f;
    if (activation == ELU) slope = fminf(y, 0.0f) / scale + 1.0f;
    store(for_x, bf16, at, load(gradient, bf16, at) * slope * mask_factor(mask, (u32)column));
  }
}
