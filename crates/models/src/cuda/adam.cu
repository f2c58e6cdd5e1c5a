// The updates of Adam and Adagrad. `state` holds `count` weights, and then as many values of each
// moment: the gradient's running mean and variance, or for Adagrad the sum of its squares.

#define STEP_PARAMETERS                                                                  \
  float gradient_scale, float weight_decay, float beta1, float beta2, float epsilon,     \
      float step_size, float variance_scale, float shrinkage
#define STEP gradient_scale, weight_decay, beta1, beta2, epsilon, step_size, variance_scale, shrinkage

DEVICE void move(float* weight, u64 count, float gradient, u32 is_adagrad, STEP_PARAMETERS) {
  gradient = gradient_scale * gradient + weight_decay * *weight;
  if (is_adagrad) {
    weight[count] += gradient * gradient;
    *weight -= step_size * gradient / (sqrtf(weight[count]) + epsilon);
    return;
  }
  float mean = beta1 * weight[count] + (1.0f - beta1) * gradient;
  float variance = beta2 * weight[2 * count] + (1.0f - beta2) * gradient * gradient;
  *weight = shrinkage * *weight - step_size * mean / (sqrtf(variance) * variance_scale + epsilon);
  weight[count] = mean;
  weight[2 * count] = variance;
}

KERNEL adam(float* state, const float* gradients, u64 count, STEP_PARAMETERS) {
  u64 index = thread_index();
  if (index < count) move(state + index, count, gradients[index], 0, STEP);
}

// A thread for each of the `values` in the gradient of `rows`, no two of which are the same. NONE is skipped.
KERNEL update_rows(float* state, u64 count, const u32* rows, const float* gradients, u64 values,
                   u64 width, u32 is_adagrad, STEP_PARAMETERS) {
  u64 index = thread_index();
  if (index >= values || rows[index / width] == NONE) return;
  move(state + rows[index / width] * width + index % width, count, gradients[index], is_adagrad, STEP);
}
