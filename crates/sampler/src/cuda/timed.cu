// Draws from each row's past, as cpu/timed.rs does. A fanout of NONE takes it all.

typedef long long i64;

// `arrivals` has the edge by which each row was reached, and is null for the seeds. `offsets` is first the number of
// edges for each of the `rows`, with a last 0, and after the scan their starts.
#define PAST_PARAMETERS                                                                                      \
  const u64 *run_offsets, const u64 *run_starts, const i64 *times, const u32 *events, u64 node_count,        \
      const u32 *nodes, const i64 *nows, const u64 *arrivals, u64 rows, u32 fanout, u32 *offsets

// How many edges of `run` may be drawn at `now`, for a row that was reached by the event `arrival`.
DEVICE u32 past_length(const u64* run_starts, const i64* times, const u32* events, u64 run, i64 now, u32 arrival) {
  u64 first = run_starts[run], low = first, end = run_starts[run + 1];
  while (low < end) {
    u64 middle = low + (end - low) / 2;
    if (times[middle] < now) low = middle + 1;
    else end = middle;
  }
  return low - first == 1 && events[first] == arrival ? 0 : (u32)(low - first);
}

#define FOR_PASTS(row) for (u64 run = run_offsets[nodes[row]]; run < run_offsets[(u64)nodes[row] + 1]; run++)
#define PAST_LENGTH(row) \
  past_length(run_starts, times, events, run, nows[row], arrivals ? events[arrivals[row]] : NONE)

KERNEL count_past(PAST_PARAMETERS) {
  u64 row = thread_index(), count = 0;
  if (row > rows) return;
  if (row < rows && nodes[row] < node_count) {
    FOR_PASTS(row) count += min(PAST_LENGTH(row), fanout);
  }
  offsets[row] = (u32)min(count, (u64)NONE);
}

// A warp for each row.
KERNEL draw_past(PAST_PARAMETERS, const u16* run_relations, const u32* sources, u64 hop_key, u32 latest,
                 u32* new_nodes, i64* new_nows, u64* edges, u16* relations, u32* ranks) {
  u64 row = warp_index();
  if (row >= rows || offsets[row + 1] == offsets[row]) return;
  u32 at = offsets[row];
  FOR_PASTS(row) {
    u32 length = PAST_LENGTH(row), count = min(length, fanout), pick = 0;
    if (count == 0) continue;
    u64 last = run_starts[run] + length - 1;
    u64 key = key_at(key_at(key_at(hop_key, (u64)nows[row]), run_relations[run]), (u64)times[last]);
    bool distinct = !latest && count < length;
    if (distinct && count <= WARP) pick = few_distinct(key, length - count, count);
    if (distinct && count > WARP) many_distinct(key, length - count, count, ranks + at);
    for (u32 index = lane_index(); index < count; index += WARP) {
      u32 rank = distinct ? (count <= WARP ? pick : ranks[at + index]) : index;
      new_nodes[at + index] = sources[last - rank];
      new_nows[at + index] = nows[row];
      edges[at + index] = last - rank;
      relations[at + index] = run_relations[run];
      ranks[at + index] = rank;
    }
    at += count;
  }
}
