// Draws each destination's edges, as cpu/uniform.rs does. A fanout of NONE takes them all.

DEVICE u64 hop_key(const u64* step_key, u32 purpose, u32 hop) {
  return key_at(key_at(*step_key, purpose), hop);
}

// Writes how many edges each of `rows` destinations gets, and a last 0 for the scan.
KERNEL count_edges(const u64* graph_offsets, const u32* nodes, u64 rows, u32 fanout, u32 replace,
                   u32* counts) {
  u64 row = thread_index();
  if (row > rows) return;
  u32 node = row < rows ? nodes[row] : NONE;
  u64 degree = node == NONE ? 0 : graph_offsets[(u64)node + 1] - graph_offsets[node];
  counts[row] = replace && degree > 0 ? fanout : (u32)min(degree, (u64)fanout);
}

// Floyd's algorithm with a draw in each lane's register.
DEVICE u32 few_distinct(u64 key, u32 spare, u32 count) {
  u32 lane = lane_index();
  u32 own = (u32)key_below(key_at(key, lane), (u64)spare + lane + 1);
  for (u32 index = 1; index < count; index++) {
    u32 drawn = __shfl_sync(ALL_LANES, own, index);
    bool taken = __any_sync(ALL_LANES, lane < index && own == drawn);
    if (taken && lane == index) own = spare + index;
  }
  return own;
}

// Floyd's algorithm with the earlier draws in `out`. A lane reads only those that it wrote.
DEVICE void many_distinct(u64 key, u32 spare, u32 count, u32* out) {
  for (u32 index = 0; index < count; index++) {
    u32 drawn = (u32)key_below(key_at(key, index), (u64)spare + index + 1);
    bool seen = false;
    for (u32 earlier = lane_index(); earlier < index; earlier += WARP) seen |= out[earlier] == drawn;
    bool taken = __any_sync(ALL_LANES, seen);
    if (index % WARP == lane_index()) out[index] = taken ? spare + index : drawn;
  }
}

// A warp for each destination. It reads only the edges that it draws.
KERNEL draw_uniform(const u64* graph_offsets, const u32* graph_sources, const u32* nodes, u64 rows,
                    const u32* offsets, const u64* step_key, u32 purpose, u32 hop, u32 replace,
                    u32* sources) {
  u64 row = warp_index();
  if (row >= rows) return;
  u32 count = offsets[row + 1] - offsets[row];
  if (count == 0) return;
  u32 node = nodes[row], *out = sources + offsets[row];
  u64 first = graph_offsets[node], key = key_at(hop_key(step_key, purpose, hop), node);
  u32 degree = (u32)(graph_offsets[(u64)node + 1] - first);

  bool distinct = !replace && count < degree;
  u32 own = 0;
  if (distinct && count <= WARP) own = few_distinct(key, degree - count, count);
  if (distinct && count > WARP) many_distinct(key, degree - count, count, out);
  for (u32 index = lane_index(); index < count; index += WARP) {
    u32 edge = replace    ? (u32)key_below(key_at(key, index), degree)
               : distinct ? (count <= WARP ? own : out[index])
                          : index;
    out[index] = graph_sources[first + edge];
  }
}
