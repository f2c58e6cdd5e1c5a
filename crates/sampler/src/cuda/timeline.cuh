// nhop_graph::Timeline.

typedef long long i64;

#define TIMELINE_PARAMETERS                                                                    \
  const u64 *run_offsets, const u64 *run_starts, const u16 *run_relations, const i64 *times,   \
      const u32 *timeline_sources, const u32 *events, u64 node_count

#define FOR_RUNS_OF(node) for (u64 run = run_offsets[node]; run < run_offsets[(u64)(node) + 1]; run++)

// How many edges of `run` are strictly before `now`.
DEVICE u32 past_length(const u64* run_starts, const i64* times, u64 run, i64 now) {
  u64 low = run_starts[run], end = run_starts[run + 1];
  while (low < end) {
    u64 middle = low + (end - low) / 2;
    if (times[middle] < now) low = middle + 1;
    else end = middle;
  }
  return (u32)(low - run_starts[run]);
}
