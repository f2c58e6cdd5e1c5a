// Writes a subgraph's lists as the 64-bit numbers that torch indexes by.

KERNEL list_nodes(const u32* nodes, u64 count, u64* listed) {
  if (thread_index() < count) listed[thread_index()] = nodes[thread_index()];
}

// A warp for each of a hop's `rows` destinations, the first of which is row `first_row`. `places` are the edges' places in
// the graph, and `ids`, unless it is null, has the id of each of those.
KERNEL list_edges(const u32* offsets, u64 rows, u64 first_row, const u32* sources, const u64* places, const u32* ids,
                  u64* listed_sources, u64* listed_destinations, u64* listed_ids) {
  u64 row = warp_index();
  if (row >= rows) return;
  for (u64 edge = offsets[row] + lane_index(); edge < offsets[row + 1]; edge += WARP) {
    listed_sources[edge] = sources[edge];
    listed_destinations[edge] = first_row + row;
    listed_ids[edge] = ids ? ids[places[edge]] : places[edge];
  }
}
