// Device and pinned memory, both of which are the host's and start as zeros; copies and fills.
#pragma once

#include <stddef.h>

#include "streams.h"

namespace stand_in {

enum class Memory { Pageable, Pinned, Registered, Device };

struct Range {
  Memory memory;
  int gpu;
  size_t bytes;
};

// Null if there is no room.
void* allocate(Memory memory, size_t bytes, const char* call);
// False if a part of the range is pinned already.
bool pin(void* start, size_t bytes, const char* call);
// Frees or unpins.
void release(Memory memory, void* start, const char* call);

size_t free_bytes();

// What `address` lies in, with the bytes that are left from there.
Range range_at(const void* address);

void copy(Stream& stream, void* to, const void* from, size_t bytes, const char* call);
void copy_and_block(void* to, const void* from, size_t bytes, const char* call);
void fill(Stream& stream, void* to, int byte, size_t bytes);

}  // namespace stand_in
