// Relational products, as cpu/relational.rs, in one launch for all relations. A thread block takes a
// run of segments of one relation, sums them a square at a time into shared memory, and multiplies
// from there with a thread for each output column.

#define SIDE 32u

// Each run is three numbers: its relation, its first segment and its end. A relation's matrix has
// `blocks` blocks of `inputs` by `width`.
#define SEGMENT_PARAMETERS                                                                      \
  const u32 *runs, const u32 *rows, const u32 *offsets, const u32 *columns, const float *norms, \
      const void *x, u32 x_bf16, u64 blocks, u64 inputs, u64 width

// Sets `square[s][k]` to column `k0 + k` of block `block` in the sum of segment `first + s`, or to
// zero past either end. All threads of the block must call it.
DEVICE void sum_square(float (*square)[SIDE], const u32* offsets, const u32* columns, const float* norms,
                       const void* x, u32 x_bf16, u64 blocks, u64 inputs, u64 block, u64 k0, u32 first, u32 end) {
  __syncthreads();  // The last square may still be being read.
  u64 k = k0 + lane_index();
  for (u32 s = threadIdx.x / WARP; s < SIDE; s += BLOCK / WARP) {
    float total = 0.0f;
    if (first + s < end && k < inputs) {
      u32 stop = offsets[first + s + 1];
      for (u32 run = offsets[first + s]; run < stop; run += RUN) {
        float sum = 0.0f;
        for (u32 edge = run; edge < min(run + RUN, stop); edge++) {
          sum += norms[edge] * load(x, x_bf16, (columns[edge] * blocks + block) * inputs + k);
        }
        total += sum;
      }
    }
    square[s][lane_index()] = total;
  }
  __syncthreads();
}

#define SUM_SQUARE(k0, first) \
  sum_square(square, offsets, columns, norms, x, x_bf16, blocks, inputs, block, k0, first, run[2])

// A run has at most SIDE segments. Adds into `out`, which starts at zero.
KERNEL relational(SEGMENT_PARAMETERS, const float* weights, float* out) {
  __shared__ float square[SIDE][SIDE];
  const u32* run = runs + 3 * (blockIdx.x / blocks);
  u64 block = blockIdx.x % blocks;
  const float* matrix = weights + (run[0] * blocks + block) * inputs * width;
  for (u64 base = 0; base < width; base += BLOCK) {
    u64 column = base + threadIdx.x;
    float sums[SIDE] = {};
    for (u64 k0 = 0; k0 < inputs; k0 += SIDE) {
      SUM_SQUARE(k0, run[1]);
      for (u32 k = 0; k < SIDE && k0 + k < inputs && column < width; k++) {
        float weight = matrix[(k0 + k) * width + column];
#pragma unroll
        for (u32 s = 0; s < SIDE; s++) sums[s] += square[s][k] * weight;
      }
    }
#pragma unroll
    for (u32 s = 0; s < SIDE; s++) {
      if (run[1] + s < run[2] && column < width) {
        atomicAdd(&out[(rows[run[1] + s] * blocks + block) * width + column], sums[s]);
      }
    }
  }
}

// A thread block for each run, block and SIDE rows of it. Adds into `for_weights`, which starts at zero.
KERNEL relational_backward(SEGMENT_PARAMETERS, const float* gradient, float* for_weights) {
  __shared__ float square[SIDE][SIDE];
  u64 bands = (inputs + SIDE - 1) / SIDE, k0 = blockIdx.x % bands * SIDE, block = blockIdx.x / bands % blocks;
  const u32* run = runs + 3 * (blockIdx.x / bands / blocks);
  float* matrix = for_weights + (run[0] * blocks + block) * inputs * width;
  for (u64 base = 0; base < width; base += BLOCK) {
    u64 column = base + threadIdx.x;
    float sums[SIDE] = {};
    for (u32 first = run[1]; first < run[2]; first += SIDE) {
      SUM_SQUARE(k0, first);
      for (u32 s = 0; s < SIDE && first + s < run[2] && column < width; s++) {
        float value = gradient[(rows[first + s] * blocks + block) * width + column];
#pragma unroll
        for (u32 k = 0; k < SIDE; k++) sums[k] += square[s][k] * value;
      }
    }
#pragma unroll
    for (u32 k = 0; k < SIDE; k++) {
      if (k0 + k < inputs && column < width) atomicAdd(&matrix[(k0 + k) * width + column], sums[k]);
    }
  }
}
