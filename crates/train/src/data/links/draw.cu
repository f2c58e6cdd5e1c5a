// Fills the slots of a batch of links, as mod.rs and negatives.rs do.

struct LinkGraph {
  const u64* offsets;
  const u32* sources;
  // Null without relations.
  const u16* relations;
  // Where each type's nodes start, and last their end.
  const u32* type_starts;
};

DEVICE const u32* type_bounds(LinkGraph graph, u32 node) {
  const u32* bounds = graph.type_starts;
  while (bounds[1] <= node) bounds++;
  return bounds;
}

// A node's edges ascend by relation, and then by source.
DEVICE bool has_link(LinkGraph graph, u32 source, u32 destination, u32 relation) {
  u64 wanted = (u64)relation << 32 | source;
  for (u64 low = graph.offsets[destination], end = graph.offsets[(u64)destination + 1]; low < end;) {
    u64 middle = low + (end - low) / 2;
    u64 edge = (u64)(graph.relations ? graph.relations[middle] : 0) << 32 | graph.sources[middle];
    if (edge == wanted) return true;
    if (edge < wanted) low = middle + 1;
    else end = middle;
  }
  return false;
}

// Whether `link` is in the graph once `node` takes the place of its source or else its destination.
DEVICE bool is_real(LinkGraph graph, const u32* link, u32 for_source, u32 node) {
  u32 source = for_source ? node : link[0], destination = for_source ? link[1] : node;
  if (!graph.relations && (source == destination || has_link(graph, destination, source, 0))) return true;
  return has_link(graph, source, destination, link[2]);
}

DEVICE u32 draw_node(LinkGraph graph, u32 first, u32 end, u32 by_degree, u64 key) {
  u64 edges = by_degree ? graph.offsets[end] - graph.offsets[first] : 0;
  if (edges == 0) return first + (u32)key_below(key, end - first);
  u64 edge = graph.offsets[first] + key_below(key, edges);
  while (end - first > 1) {
    u32 middle = first + (end - first) / 2;
    if (graph.offsets[middle] <= edge) first = middle;
    else end = middle;
  }
  return first;
}

// A node for that end of `link`, or NONE. With `attempts`, it makes no real link.
DEVICE u32 draw_negative(LinkGraph graph, const u32* link, u32 for_source, u32 by_degree, u32 attempts, u64 key) {
  const u32* bounds = type_bounds(graph, link[!for_source]);
  for (u32 attempt = 0; attempt < attempts || attempt == 0; attempt++) {
    u32 node = draw_node(graph, bounds[0], bounds[1], by_degree, key_at(key, attempt));
    if (!attempts || !is_real(graph, link, for_source, node)) return node;
  }
  u32 start = draw_node(graph, bounds[0], bounds[1], 0, key_at(key, attempts)), node = start;
  do {
    if (!is_real(graph, link, for_source, node)) return node;
    node = node + 1 == bounds[1] ? bounds[0] : node + 1;
  } while (node != start);
  return NONE;
}

// A thread for each of `slots`, of which `used` gets the number that are no padding. `links` are triples, of which the
// first is at `*position` in the whole batch. The first field gets the nodes, which sampling turns into rows.
KERNEL fill_slots(const u64* offsets, const u32* sources, const u16* relations, const u32* type_starts,
                  const u32* links, u64 count, const u32* position, const u64* step_key, u32 purpose,
                  u32 pools, u32 pool, u32 pool_first, u32 pool_end, u32 negatives, u32 ends, u32 by_degree,
                  u32 is_shared, u32 attempts, u32* fields, u64 slots, u32* used) {
  u64 slot = thread_index(), key = key_at(*step_key, purpose), each = 2 + (u64)negatives, pooled = (u64)pools * pool;
  if (slot >= slots) return;
  if (slot == 0) *used = (u32)(pooled + count * each);
  LinkGraph graph = {offsets, sources, relations, type_starts};
  u32 node = NONE, tag = 0;
  if (slot < pooled) {
    u64 draw_key = key_at(key_at(key_at(key, 0), (*position + slot / pool) % pools), slot % pool);
    bool is_all = pool == pool_end - pool_first;
    node = is_all ? pool_first + (u32)slot : draw_node(graph, pool_first, pool_end, by_degree, draw_key);
  } else if (slot < pooled + count * each) {
    u64 example = (slot - pooled) / each, index = (slot - pooled) % each;
    const u32* link = links + 3 * example;
    if (index < 2) {
      node = link[index], tag = index == 0 ? link[2] : 0;
    } else {
      u64 own_key = key_at(key, 1 + *position + example);
      u64 draw_key = key_at(is_shared ? key_at(key, 0) : own_key, 2 * (index - 2) + 1);
      tag = (u32)key_below(key_at(own_key, 2 * (index - 2)), ends);
      node = draw_negative(graph, link, tag, by_degree, attempts, draw_key);
      if (node == NONE) tag = !tag, node = draw_negative(graph, link, tag, by_degree, attempts, draw_key);
      // The host has refused any link that has no negative; this only keeps the slot in range.
      if (node == NONE) node = link[!tag];
    }
  }
  const u32* bounds = node == NONE ? 0 : type_bounds(graph, node);
  fields[slot] = bounds ? node : 0;
  fields[slots + slot] = node;
  fields[2 * slots + slot] = bounds ? bounds[0] : 0;
  fields[3 * slots + slot] = bounds ? bounds[1] - bounds[0] : 0;
  fields[4 * slots + slot] = tag;
}
