// The context of each row of some trees, as Context::of_rows in context.rs gives it.

#define SCALES 12u
#define RANKS 3u
#define RELATIONS 64u
#define ALWAYS (-0x7fffffffffffffffll - 1)
#define NEVER 0x7fffffffffffffffll

// The values of `clock`, and of `label_kind`.
#define CLOCK_OF_DATES 0u
#define CLOCK_OF_REALS 2u
#define CLOCK_OF_ORDER 3u
#define CLASSES 0u
#define NUMBERS 1u

DEVICE double real_time(i64 time) { return __longlong_as_double(time ^ (i64)((u64)(time >> 63) >> 1)); }

// A number that falls from 1 to 0 as the age passes scale number `index`.
DEVICE float recency(u32 clock, double time_scale, i64 now, i64 then, u32 index) {
  if (then == ALWAYS || clock == CLOCK_OF_ORDER) return 0.0f;
  double age = now <= then ? 0.0 : (double)min((u64)now - (u64)then, (u64)NEVER);
  if (clock == CLOCK_OF_DATES) age /= 1e6;
  if (clock == CLOCK_OF_REALS && now > then) age = real_time(now) - real_time(then);
  float scale = 1.0f / (float)(1u << 2 * index);
  return scale / (scale + (float)(age / time_scale));
}

// Column 0 says whether a label is known; the rest are its classes or its standardised numbers.
DEVICE float label_input(const float* label, u32 columns, u32 kind, float centre, float spread, u32 column) {
  if (column == 0) {
    for (u32 at = 0; at < columns; at++) {
      if (label[at] == label[at]) return 1.0f;
    }
    return 0.0f;
  }
  if (kind == CLASSES) return label[0] == (float)(column - 1) ? 1.0f : 0.0f;
  float value = label[column - 1];
  if (value != value) return 0.0f;
  return kind == NUMBERS ? asinhf((value - centre) / spread) : value;
}

// A warp for each row, and a lane for each column. Padding gets zeros.
KERNEL describe_rows(TIMELINE_PARAMETERS, const u32* ends, const u32* nodes, const i64* nows, const u64* edges,
                     const u16* relations, const u32* ranks, u64 rows, const i64* node_times, u32 clock,
                     u64 time_scale_bits, u32 sees_edges, u32 relation_width, const float* features,
                     u32 feature_width, const float* labels, u32 label_columns, u32 label_kind, float centre,
                     float spread, u32 own_row, u64 until, u32* shown, u32 width, float* out) {
  u64 row = warp_index();
  if (row >= rows) return;
  u32 node = nodes[row];
  bool is_real = node < node_count, has_edge = is_real && row >= ends[1];
  i64 since = is_real ? node_times[node] : NEVER, now = nows[row];
  bool is_shown = since < now || (own_row && !has_edge && since == now && since <= (i64)until);
  if (lane_index() == 0) shown[row] = is_shown ? node : NONE;
  u64 edge = row - ends[1], position = has_edge ? edges[edge] : 0, event = has_edge ? events[position] : 0;
  u32 first_rank = SCALES + relation_width, first_relation = first_rank + RANKS;
  u32 first_feature = first_relation + relation_width, first_label = first_feature + feature_width;
  for (u32 column = lane_index(); column < width; column += WARP) {
    float value = 0.0f;
    if (column >= first_rank ? !has_edge : !is_real) {
    } else if (column < SCALES) {
      i64 then = has_edge ? times[position] : is_shown ? since : ALWAYS;
      value = recency(clock, __longlong_as_double((i64)time_scale_bits), now, then, column);
    } else if (column < first_rank) {
      FOR_RUNS_OF(node) {
        if (!sees_edges || run_relations[run] % RELATIONS != column - SCALES) continue;
        value += log1pf((float)past_length(run_starts, times, run, now)) / 3.0f;
      }
    } else if (column < first_relation) {
      float scale = (float)(1u << 2 * (column - first_rank));
      value = scale / (scale + (float)ranks[edge]);
    } else if (column < first_feature) {
      value = relations[edge] % RELATIONS == column - first_relation ? 1.0f : 0.0f;
    } else if (column < first_label) {
      value = features[event * feature_width + column - first_feature];
    } else {
      value = label_input(labels + event * label_columns, label_columns, label_kind, centre, spread,
                          column - first_label);
    }
    out[row * width + column] = value;
  }
}
