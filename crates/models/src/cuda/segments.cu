// Grouping a block's edges by relation; see segments.rs. Lists have the block's `edges`, padding
// included, and then perhaps a self loop for each destination, which is of the last relation.

// Each edge's row and source, and as its key `row * row_stride + relation`, or `bound` if it is unused.
KERNEL key_by_relation(BLOCK_PARAMETERS, const u16* relations, u32 edges, u64 count, u32 relation_count,
                       u32 row_stride, u32 bound, u32* keys, u32* edge_rows, u32* edge_sources) {
  u64 edge = thread_index();
  if (edge >= count) return;
  u32 row = 0, source = NONE, relation = relation_count - 1;
  if (edge >= edges) {
    row = (u32)(edge - edges), source = OWN_ROW(row);
  } else if (edge < offsets[rows]) {
    row = last_at_most(offsets, rows, (u32)edge), source = sources[edge];
    relation = relations ? relations[edge] : 0;
  }
  keys[edge] = source == NONE ? bound : row * row_stride + relation;
  edge_rows[edge] = row;
  edge_sources[edge] = source == NONE ? 0 : source;
}

// `order` lists the edges by relation and then by row. After a first 0, flags those that start a segment.
KERNEL flag_segments(const u32* order, const u32* keys, const u32* edge_rows, u64 count, u32 bound, u32* flags) {
  u64 at = thread_index();
  if (at == 0) flags[0] = 0;
  if (at >= count) return;
  u32 edge = order[at], last = order[at == 0 ? 0 : at - 1];
  flags[at + 1] = keys[edge] < bound && (at == 0 || keys[last] != keys[edge] || edge_rows[last] != edge_rows[edge]);
}

// `starts` is where each relation starts in `order`, and `before` the sum of the flags. One thread
// gives each relation its whole tiles, and leaves the first of each in `first_tiles`.
KERNEL count_tiles(const u32* starts, u32 relation_count, const u32* before, u32 tile, u32* first_tiles) {
  if (thread_index() > 0) return;
  u32 tiles = 0;
  for (u32 relation = 0; relation < relation_count; relation++) {
    first_tiles[relation] = tiles;
    tiles += (before[starts[relation + 1]] - before[starts[relation]] + tile - 1) / tile;
  }
  first_tiles[relation_count] = tiles;
}

// Each slot's first edge in `order`, with one more for the end; its row, or `rows` if it is empty; and
// its relation, which for a tile that none needs is the last.
KERNEL fill_slots(const u32* order, const u32* edge_rows, u32 count, u32 rows, const u32* starts,
                  u32 relation_count, const u32* before, u32 tile, const u32* first_tiles, u32 slots,
                  u32* offsets, u32* slot_rows, u32* slot_relations) {
  if (thread_index() > slots) return;
  u32 slot = (u32)thread_index(), relation = last_at_most(first_tiles, relation_count, slot / tile);
  u32 segment = before[starts[relation]] + (slot - first_tiles[relation] * tile), end = starts[relation + 1];
  bool is_used = segment < before[end];
  u32 first = is_used ? last_at_most(before, count + 1, segment) : end;
  offsets[slot] = first;
  if (slot == slots) return;
  slot_rows[slot] = is_used ? edge_rows[order[first]] : rows;
  slot_relations[slot] = relation;
}
