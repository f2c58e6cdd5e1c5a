// Takes the edges between hidden pairs out of a hop that has been drawn, as cpu/mod.rs does.

// A hop that has `drawn` more edges than its `room` has none.
#define HOP_PARAMETERS u32 *offsets, u64 rows, const u32 *drawn, u64 room, u32 *kept

// `hidden` has `count` ascending pairs of a destination and a source.
DEVICE bool is_hidden(const u32* hidden, u64 count, u32 node, u32 source) {
  u64 wanted = (u64)node << 32 | source;
  for (u64 low = 0; low < count;) {
    u64 middle = low + (count - low) / 2, pair = (u64)hidden[2 * middle] << 32 | hidden[2 * middle + 1];
    if (pair == wanted) return true;
    if (pair < wanted) low = middle + 1;
    else count = middle;
  }
  return false;
}

// Sets `kept`, which is all 0, to 1 for each edge that stays. A warp for each destination.
KERNEL flag_shown(HOP_PARAMETERS, const u32* nodes, const u32* sources, const u32* hidden, u64 count) {
  u64 row = warp_index();
  if (row >= rows || *drawn > room) return;
  for (u64 edge = (u64)offsets[row] + lane_index(); edge < offsets[row + 1]; edge += WARP) {
    kept[edge] = !is_hidden(hidden, count, nodes[row], sources[edge]);
  }
}

// With `kept` scanned, moves each edge that stays from the copies to its place, and each offset with it.
KERNEL close_gaps(HOP_PARAMETERS, const u32* old_sources, u32* sources, const u16* old_relations, u16* relations,
                  const u64* old_ids, u64* edge_ids) {
  u64 at = thread_index();
  if (*drawn > room) return;
  if (at <= rows) offsets[at] = kept[offsets[at]];
  if (at >= *drawn || kept[at + 1] == kept[at]) return;
  sources[kept[at]] = old_sources[at];
  if (relations) relations[kept[at]] = old_relations[at];
  if (edge_ids) edge_ids[kept[at]] = old_ids[at];
}
