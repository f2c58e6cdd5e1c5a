// An exclusive prefix sum in two launches: the sum of each tile, then each tile's running sums.

#define PER_THREAD 8u
#define TILE (BLOCK * PER_THREAD)

// The sum of `value` over the threads before this one. All threads of the block must call it.
DEVICE u64 sum_before(u64 value, u64& total) {
  __shared__ u64 warp_totals[BLOCK / WARP];
  u64 running = value;
  for (u32 gap = 1; gap < WARP; gap *= 2) {
    u64 lower = __shfl_up_sync(ALL_LANES, running, gap);
    if (lane_index() >= gap) running += lower;
  }
  __syncthreads();  // An earlier call may still be reading.
  if (lane_index() == WARP - 1) warp_totals[threadIdx.x / WARP] = running;
  __syncthreads();
  total = 0;
  for (u32 warp = 0; warp < BLOCK / WARP; warp++) {
    if (warp == threadIdx.x / WARP) running += total;
    total += warp_totals[warp];
  }
  return running - value;
}

DEVICE u64 own_sum(const u32* values, u64 count) {
  u64 sum = 0, first = thread_index() * PER_THREAD;
  for (u64 i = first; i < min(first + PER_THREAD, count); i++) sum += values[i];
  return sum;
}

KERNEL sum_tiles(const u32* values, u64 count, u64* tile_sums) {
  u64 total;
  sum_before(own_sum(values, count), total);
  if (threadIdx.x == 0) tile_sums[blockIdx.x] = total;
}

// In place. A sum that does not fit becomes NONE.
KERNEL scan_tiles(u32* values, u64 count, const u64* tile_sums) {
  u64 part = 0, running, unused;
  for (u32 tile = threadIdx.x; tile < blockIdx.x; tile += BLOCK) part += tile_sums[tile];
  sum_before(part, running);
  running += sum_before(own_sum(values, count), unused);
  u64 first = thread_index() * PER_THREAD;
  for (u64 i = first; i < min(first + PER_THREAD, count); i++) {
    u32 value = values[i];
    values[i] = (u32)min(running, (u64)NONE);
    running += value;
  }
}
