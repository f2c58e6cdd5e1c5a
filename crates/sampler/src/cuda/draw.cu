// Draws each destination's edges, as cpu/uniform.rs does. A fanout of NONE takes them all.

// `runs` is null, or the graph's relations if each is drawn from separately. `offsets` is first the
// number of edges for each of the `rows` destinations, with a last 0, and after the scan their starts.
#define RULE_PARAMETERS \
  const u64 *graph_offsets, const u16 *runs, const u32 *nodes, u64 rows, u32 fanout, u32 replace, u32 *offsets
// The relations are null for a graph without any, and the edges' ids unless they are wanted.
// The number of edges goes to `drawn`, unless that is
// null; if it is above `room`, none is drawn.
#define DRAW_PARAMETERS                                                                        \
  RULE_PARAMETERS, const u64 *step_key, u32 purpose, u32 hop, const u32 *graph_sources,        \
      u32 *sources, const u16 *graph_relations, u16 *relations, u64 *edge_ids, u64 room, u32 *drawn
#define ENTER_DRAW                                                  \
  u64 row = warp_index();                                           \
  if (thread_index() == 0 && drawn) *drawn = offsets[rows];         \
  if (row >= rows || offsets[rows] > room || offsets[row + 1] == offsets[row]) return

// The length of the run that starts at edge `first`, among a node's edges up to `end`.
DEVICE u32 run_length(const u16* runs, u64 first, u64 end) {
  for (u64 low = first + 1; runs && low < end;) {
    u64 middle = low + (end - low) / 2;
    if (runs[middle] == runs[first]) low = middle + 1;
    else end = middle;
  }
  return (u32)(end - first);
}

// A loop over the runs of `node`, each `degree` edges from `first`.
#define FOR_RUNS(node)                                                                         \
  for (u64 first = graph_offsets[node], end = graph_offsets[(u64)(node) + 1], degree;          \
       first < end && (degree = run_length(runs, first, end)); first += degree)

#define HOP_KEY key_at(key_at(*step_key, purpose), hop)
#define RUN_KEY(node) (runs ? key_at(key_at(HOP_KEY, node), runs[first]) : key_at(HOP_KEY, node))

// Makes the graph's `edge` the hop's edge `at`.
#define TAKE(at, edge)                                        \
  do {                                                        \
    u64 taken_edge = (edge);                                  \
    sources[at] = graph_sources[taken_edge];                  \
    if (relations) relations[at] = graph_relations[taken_edge]; \
    if (edge_ids) edge_ids[at] = taken_edge;                  \
  } while (0)

DEVICE u32 to_draw(u32 drawable, u32 fanout, u32 replace) {
  return replace && drawable > 0 ? fanout : min(drawable, fanout);
}

KERNEL count_edges(RULE_PARAMETERS) {
  u64 row = thread_index(), count = 0;
  if (row > rows) return;
  u32 node = row < rows ? nodes[row] : NONE;
  if (node != NONE) {
    FOR_RUNS(node) count += to_draw((u32)degree, fanout, replace);
  }
  offsets[row] = (u32)min(count, (u64)NONE);
}

// Floyd's algorithm with a draw in each lane's register.
DEVICE u32 few_distinct(u64 key, u32 spare, u32 count) {
  u32 lane = lane_index();
  u32 pick = (u32)key_below(key_at(key, lane), (u64)spare + lane + 1);
  for (u32 index = 1; index < count; index++) {
    u32 drawn = __shfl_sync(ALL_LANES, pick, index);
    bool taken = __any_sync(ALL_LANES, lane < index && pick == drawn);
    if (taken && lane == index) pick = spare + index;
  }
  return pick;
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
KERNEL draw_uniform(DRAW_PARAMETERS) {
  ENTER_DRAW;
  u32 node = nodes[row], at = offsets[row];
  FOR_RUNS(node) {
    u64 key = RUN_KEY(node);
    u32 count = to_draw((u32)degree, fanout, replace), pick = 0;
    bool distinct = !replace && count < degree;
    if (distinct && count <= WARP) pick = few_distinct(key, (u32)degree - count, count);
    if (distinct && count > WARP) many_distinct(key, (u32)degree - count, count, sources + at);
    for (u32 index = lane_index(); index < count; index += WARP) {
      u32 edge = replace    ? (u32)key_below(key_at(key, index), degree)
                 : distinct ? (count <= WARP ? pick : sources[at + index])
                            : index;
      TAKE(at + index, first + edge);
    }
    at += count;
  }
}
