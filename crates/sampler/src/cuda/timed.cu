// Draws from each row's past, as cpu/timed.rs does. A fanout of NONE takes it all.

// The lists of GpuTrees. `ends` has a first 0, and then the number of rows after each depth.
#define TREE_PARAMETERS u32 *ends, u32 *nodes, i64 *nows, u32 *names, u64 *edges

// Starts trees that have `room` for so many rows from `seeds`, and counts up to there in `numbers`.
KERNEL plant_seeds(TREE_PARAMETERS, u32* numbers, u64 room, u64 seeds, const u32* seed_nodes, const i64* seed_nows,
                   const u32* seed_names) {
  u64 row = thread_index();
  if (row == 0) ends[0] = 0, ends[1] = (u32)seeds;
  if (row <= room) numbers[row] = (u32)row;
  if (row >= room) return;
  nodes[row] = row < seeds ? seed_nodes[row] : NONE;
  nows[row] = row < seeds ? seed_nows[row] : 0;
  names[row] = row < seeds ? seed_names[row] : NONE;
}

// `offsets` is first the number of edges for each of the `rows` that there is room for, with a last 0, and after the
// scan their starts.
#define HOP_PARAMETERS TIMELINE_PARAMETERS, TREE_PARAMETERS, u32 hop, u32 fanout, u64 rows, u32 *offsets

// Whether `row` draws in this hop. None does once an earlier hop has run out of room.
#define DRAWS(row) (ends[hop] <= row && row < ends[hop + 1] && ends[hop + 1] <= rows && nodes[row] < node_count)

// The event by which `row` was reached.
#define ARRIVAL(row) (hop > 0 ? events[edges[row - ends[1]]] : NONE)

// How many edges of `run` may be drawn at `now`, for a row that was reached by the event `arrival`.
DEVICE u32 drawable(const u64* run_starts, const i64* times, const u32* events, u64 run, i64 now, u32 arrival) {
  u32 length = past_length(run_starts, times, run, now);
  return length == 1 && events[run_starts[run]] == arrival ? 0 : length;
}

// The rows of earlier hops keep the edges that `earlier` gives them.
KERNEL count_past(HOP_PARAMETERS, const u32* earlier) {
  u64 row = thread_index(), count = 0;
  if (row > rows) return;
  if (row < ends[hop] && row < ends[hop + 1] && ends[hop + 1] <= rows) count = earlier[row + 1] - earlier[row];
  if (DRAWS(row)) {
    FOR_RUNS_OF(nodes[row]) count += min(drawable(run_starts, times, events, run, nows[row], ARRIVAL(row)), fanout);
  }
  offsets[row] = (u32)min(count, (u64)NONE);
}

// A warp for each row. The edges and the rows so far go to `sizes`; if those rows are above `room`, none is drawn.
KERNEL draw_past(HOP_PARAMETERS, const u64* step_key, u32 purpose, u32 stream, u32 latest, u64 room, u32* sizes,
                 u32* sources, u16* relations, u32* ranks, u16* bands) {
  u64 row = warp_index(), total = (u64)ends[1] + offsets[rows];
  if (thread_index() == 0) sizes[0] = offsets[rows], sizes[1] = ends[hop + 2] = (u32)min(total, (u64)NONE);
  if (total > room || !DRAWS(row)) return;
  u64 hop_key = key_at(key_at(*step_key, purpose), stream), name_key = key_at(0, names[row]);
  u32 at = offsets[row];
  FOR_RUNS_OF(nodes[row]) {
    u32 length = drawable(run_starts, times, events, run, nows[row], ARRIVAL(row));
    u32 count = min(length, fanout), pick = 0;
    if (count == 0) continue;
    u64 last = run_starts[run] + length - 1;
    u64 key = key_at(key_at(key_at(hop_key, (u64)nows[row]), run_relations[run]), (u64)times[last]);
    bool distinct = !latest && count < length;
    if (distinct && count <= WARP) pick = few_distinct(key, length - count, count);
    if (distinct && count > WARP) many_distinct(key, length - count, count, ranks + at);
    for (u32 index = lane_index(); index < count; index += WARP) {
      u32 edge = at + index, child = ends[1] + edge;
      u32 rank = distinct ? (count <= WARP ? pick : ranks[edge]) : index;
      nodes[child] = timeline_sources[last - rank];
      nows[child] = nows[row];
      names[child] = key_hash(name_key, edge - offsets[row]) >> 1;
      edges[edge] = last - rank;
      sources[edge] = child;
      relations[edge] = run_relations[run];
      ranks[edge] = rank;
      bands[edge] = 4 * run_relations[run] + (rank >= 1) + (rank >= 3) + (rank >= 10);
    }
    at += count;
  }
}
