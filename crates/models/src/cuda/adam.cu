// Adam's update. `state` holds the weights, then the gradient's running mean, then its variance.

KERNEL adam(float* state, const float* gradients, u64 count, float gradient_scale,
            float weight_decay, float beta1, float beta2, float epsilon, float step_size,
            float variance_scale) {
  u64 index = thread_index();
  if (index >= count) return;
  float gradient = gradient_scale * gradients[index] + weight_decay * state[index];
  float mean = beta1 * state[count + index] + (1.0f - beta1) * gradient;
  float variance = beta2 * state[2 * count + index] + (1.0f - beta2) * gradient * gradient;
  state[index] -= step_size * mean / (sqrtf(variance) * variance_scale + epsilon);
  state[count + index] = mean;
  state[2 * count + index] = variance;
}
