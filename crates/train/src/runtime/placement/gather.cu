// Reading the features of `nodes`, as f32, with a warp for each row. A table is of the `count` nodes from
// `first` on. The rows of other nodes, and of padding, become zeros if `clears` is set, and else stay.

#define STORED_F32 0u
#define STORED_F16 1u
#define CACHE_LINE 128u

#define TABLE_PARAMETERS const u32 *nodes, u64 rows, u32 first, u32 count
// Each of the rows that fall to this warp, with its row of the table as `own`.
#define FOR_ROWS(...)                                                                     \
  for (u64 row = warp_index(); row < rows; row += (u64)gridDim.x * (BLOCK / WARP)) {     \
    u32 node = nodes[row], table_row = node != NONE && node - first < count ? node - first : NONE; \
    __VA_ARGS__                                                                           \
  }

template <class T, u32 N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Values {
  T at[N];
};

// A finite half-precision number. Its exponent is raised by a product, which also serves denormals.
DEVICE float from_f16(u32 bits) {
  float size = __uint_as_float((bits & 0x7fffu) << 13) * __uint_as_float(0x77800000u);
  return bits & 0x8000u ? -size : size;
}

DEVICE float widen(float value, u32) { return value; }
DEVICE float widen(u16 bits, u32 storage) {
  return storage == STORED_F16 ? from_f16(bits) : __uint_as_float((u32)bits << 16);
}

// Each read of the warp starts on a cache line, wherever the row does, so the bus carries whole lines.
template <class T, u32 N>
DEVICE void copy_row(const T* from, u32 storage, u64 width, float* out) {
  u64 lead = (u64)from % CACHE_LINE / (N * sizeof(T));
  for (u64 at = lane_index(); at < lead + width / N; at += WARP) {
    if (at < lead) continue;
    Values<T, N> stored = ((const Values<T, N>*)from)[at - lead];
    Values<float, N> wide;
#pragma unroll
    for (u32 i = 0; i < N; i++) wide.at[i] = widen(stored.at[i], storage);
    ((Values<float, N>*)out)[at - lead] = wide;
  }
}

// Sixteen bytes at a time, if both rows allow that.
template <class T>
DEVICE void read_row(const T* from, u32 storage, u64 width, float* out) {
  constexpr u32 N = 16 / sizeof(T);
  if (width % N == 0 && (u64)from % 16 == 0 && (u64)out % (4 * N) == 0) copy_row<T, N>(from, storage, width, out);
  else copy_row<T, 1>(from, storage, width, out);
}

DEVICE void clear_row(float* out, u64 width) {
  for (u64 column = lane_index(); column < width; column += WARP) out[column] = 0.0f;
}

// A node with a slot is read from the cache instead.
KERNEL gather_rows(TABLE_PARAMETERS, u32 clears, u64 width, float* out, const void* table, u32 storage,
                   const float* cache, const u32* slots) {
  FOR_ROWS(
    float* to = out + row * width;
    u32 slot = slots && table_row != NONE ? slots[node] : NONE;
    if (table_row == NONE) clear_row(to, clears ? width : 0);
    else if (slot != NONE) read_row(cache + slot * width, STORED_F32, width, to);
    else if (storage == STORED_F32) read_row((const float*)table + table_row * width, storage, width, to);
    else read_row((const u16*)table + table_row * width, storage, width, to);
  )
}

// No column repeats within a row.
#define SPARSE_PARAMETERS const u64 *offsets, const u32 *columns, const float *values

KERNEL gather_sparse_rows(TABLE_PARAMETERS, u32 clears, u64 width, float* out, SPARSE_PARAMETERS) {
  FOR_ROWS(
    clear_row(out + row * width, clears || table_row != NONE ? width : 0);
    if (table_row == NONE) continue;
    __syncwarp();
    for (u64 at = offsets[table_row] + lane_index(); at < offsets[table_row + 1]; at += WARP) {
      out[row * width + columns[at]] = values[at];
    }
  )
}

// Each row's number of values, after a first 0.
KERNEL measure_sparse_rows(TABLE_PARAMETERS, const u64* offsets, u32* lengths) {
  u64 row = thread_index();
  if (row == 0) lengths[0] = 0;
  if (row >= rows) return;
  u32 table_row = nodes[row] - first;
  lengths[row + 1] = nodes[row] != NONE && table_row < count ? (u32)(offsets[table_row + 1] - offsets[table_row]) : 0;
}

// The rows' columns and values one after another, from `starts`, the sum of those lengths.
KERNEL list_sparse_rows(TABLE_PARAMETERS, SPARSE_PARAMETERS, const u32* starts, u32* out_columns, float* out_values) {
  FOR_ROWS(
    for (u32 at = lane_index(); at < starts[row + 1] - starts[row]; at += WARP) {
      out_columns[starts[row] + at] = columns[offsets[table_row] + at];
      out_values[starts[row] + at] = values[offsets[table_row] + at];
    }
  )
}

// Adds up the nodes' `lengths`. A sum that does not fit becomes NONE.
KERNEL count_nonzeros(const u32* nodes, u64 rows, const u32* lengths, u32* total) {
  __shared__ u64 sums[BLOCK / WARP];
  u64 sum = 0;
  for (u64 row = thread_index(); row < rows; row += (u64)gridDim.x * BLOCK) {
    sum += nodes[row] == NONE ? 0 : lengths[nodes[row]];
  }
  sum = warp_sum(sum);
  if (lane_index() == 0) sums[threadIdx.x / WARP] = sum;
  __syncthreads();
  if (threadIdx.x > 0) return;
  for (u32 warp = 1; warp < BLOCK / WARP; warp++) sum += sums[warp];
  // After an overflow, the last block to add anything overflows too or comes before this maximum.
  u32 part = (u32)min(sum, (u64)NONE);
  if (part > 0 && atomicAdd(total, part) > NONE - part) atomicMax(total, NONE);
}
