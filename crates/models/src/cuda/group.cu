// A counting sort by key, around a prefix sum of the counts. Items with the same key end up in the
// order in which their threads ran. Keys of `bound` or more are left out.

// `counts` has `bound + 1` zeros, of which the first stays.
KERNEL count_keys(const u32* keys, u64 count, u32 bound, u32* counts, u32* ranks) {
  u64 item = thread_index();
  if (item < count && keys[item] < bound) ranks[item] = atomicAdd(&counts[keys[item] + 1], 1u);
}

// Positions past the last group get item 0.
KERNEL place_keys(const u32* keys, u64 count, u32 bound, const u32* offsets, const u32* ranks, u32* order) {
  u64 item = thread_index();
  if (item >= count) return;
  if (keys[item] < bound) order[offsets[keys[item]] + ranks[item]] = (u32)item;
  if (item >= offsets[bound]) order[item] = 0;
}
