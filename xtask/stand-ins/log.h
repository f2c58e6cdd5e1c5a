// The log that `cargo xtask gpu-trace` reads: a file for each process in $NHOP_STAND_IN_LOGS, with a
// line for each call. Its fields, between tabs, are the kind, how it came about, the stream, an
// amount (bytes, blocks or operations) and a name.
#pragma once

#include <stdint.h>

#include <string>

namespace stand_in {

enum class How { Called, Captured, Replayed };

void log(const char* kind, const std::string& name, uint64_t amount = 0, int stream = 0,
         How how = How::Called);

// With $NHOP_STAND_IN_CALLERS set, " in " and the libtorch operator that this thread is in, if any.
std::string caller();

// Logs the mistake, prints it with a backtrace, and ends the process. CUDA would return an error,
// which a caller might overlook.
[[noreturn]] void broken(const std::string& rule);

[[noreturn]] void unimplemented(const std::string& what);

// The number in the environment's variable `name`.
uint64_t setting(const char* name, uint64_t otherwise);

std::string demangled(const char* name);

}  // namespace stand_in
