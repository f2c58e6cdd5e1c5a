// nhop_graph::Key, bit for bit.

DEVICE u64 key_at(u64 key, u64 index) {
  u64 z = key + (index + 1) * 0x9e3779b97f4a7c15ull;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9ull;
  z = (z ^ (z >> 27)) * 0x94d049bb133111ebull;
  return z ^ (z >> 31);
}

DEVICE u64 key_below(u64 key, u64 bound) { return __umul64hi(key, bound); }

DEVICE u32 key_hash(u64 key, u32 index) {
  u32 hash = (u32)key + index * 0x9e3779b9u;
  hash = ((hash ^ (hash >> 16)) * 0x7feb352du) ^ (u32)(key >> 32);
  hash = (hash ^ (hash >> 15)) * 0x846ca68bu;
  return hash ^ (hash >> 16);
}
