// Every function of the shim that can fail returns null, or a message that the caller frees.
#pragma once

#include <c10/util/Exception.h>

#include <cstring>

// Runs `body` so that no exception reaches Rust.
template <class Body>
char* guarded(Body&& body) noexcept {
  try {
    body();
    return nullptr;
  } catch (const c10::Error& error) {
    return strdup(error.what_without_backtrace());
  } catch (const std::exception& error) {
    return strdup(error.what());
  } catch (...) {
    return strdup("an unknown C++ exception");
  }
}
