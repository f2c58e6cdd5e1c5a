// Numbers nodes in the order in which they are first met, as cpu/relabel.rs does.
//
// `table` has a slot for every node of the graph: NONE if unseen, its row if numbered, and within
// a hop CLAIMED plus the first edge that names it. A minimum does not depend on the order of the
// threads, so neither does the result. `edge_count` points into the hop's offsets, on the device.

#define CLAIMED 0x80000000u
// A hop with more edges than its `capacity` has drawn none.
#define EDGES (*edge_count <= capacity ? *edge_count : 0)

// Enters `nodes`, which end at the first NONE, into the table, and counts them.
KERNEL enter_nodes(const u32* nodes, u64 rows, u32* table, u32* node_count) {
  u64 row = thread_index();
  if (row >= rows) return;
  if (nodes[row] != NONE) {
    atomicMin(&table[nodes[row]], (u32)row);
    if (row + 1 == rows || nodes[row + 1] == NONE) *node_count = (u32)row + 1;
  } else if (row == 0) {
    *node_count = 0;
  }
}

KERNEL claim_sources(const u32* sources, const u32* edge_count, u64 capacity, u32* table) {
  u64 edge = thread_index();
  if (edge < EDGES) atomicMin(&table[sources[edge]], CLAIMED | (u32)edge);
}

// Flags the edges that bring a new node, over all `capacity` of them and a last 0 for the scan.
KERNEL flag_new(const u32* sources, const u32* edge_count, u64 capacity, const u32* table,
                u32* flags) {
  u64 edge = thread_index();
  if (edge > capacity) return;
  flags[edge] = edge < EDGES && table[sources[edge]] == (CLAIMED | (u32)edge);
}

// `ranks` is the scan of the flags. Appends the new nodes, and turns the sources into rows. The number of
// nodes goes to `numbered`, unless that is null; if it is above `room`, the claims are only withdrawn.
KERNEL number_sources(u32* sources, const u32* edge_count, u64 capacity, u32* table, const u32* ranks,
                      const u32* node_count, u32* nodes, u64 room, u32* numbered) {
  u64 edge = thread_index();
  u32 total = *node_count + ranks[capacity];
  if (edge == 0 && numbered) *numbered = total;
  if (edge >= EDGES) return;
  u32 node = sources[edge], entry = table[node];
  if (total > room) {
    if (entry == (CLAIMED | (u32)edge)) table[node] = NONE;
    return;
  }
  u32 row = entry < CLAIMED ? entry : *node_count + ranks[entry - CLAIMED];
  if (entry == (CLAIMED | (u32)edge)) nodes[row] = node;
  sources[edge] = row;
}

KERNEL forget_nodes(const u32* nodes, u64 rows, u32* table) {
  u64 row = thread_index();
  if (row < rows && nodes[row] != NONE) table[nodes[row]] = NONE;
}
