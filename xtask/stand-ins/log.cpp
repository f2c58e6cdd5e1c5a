#include "log.h"

#include <cxxabi.h>
#include <dlfcn.h>
#include <execinfo.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <unordered_map>

namespace stand_in {
namespace {

constexpr int kFrames = 64, kBrokenStatus = 70;
constexpr size_t kLongestName = 240;

int open_log() {
  const char* folder = getenv("NHOP_STAND_IN_LOGS");
  std::string path = folder ? folder + ("/" + std::to_string(getpid())) + ".log" : "/dev/null";
  int file = open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
  if (file < 0) perror(path.c_str()), _exit(kBrokenStatus);
  return file;
}

}  // namespace

void log(const char* kind, const std::string& name, uint64_t amount, int stream, How how) {
  static const int file = open_log();
  static const char* const hows[] = {"called", "captured", "replayed"};
  std::string line = std::string(kind) + '\t' + hows[int(how)] + '\t' + std::to_string(stream) +
                     '\t' + std::to_string(amount) + '\t' + name + '\n';
  // Unbuffered, because a rank may be killed.
  if (write(file, line.data(), line.size()) != ssize_t(line.size())) {
    perror("the stand-ins' log"), _exit(kBrokenStatus);
  }
}

std::string caller() {
  static const bool is_wanted = getenv("NHOP_STAND_IN_CALLERS");
  if (!is_wanted) return "";
  // `dladdr` reads all of a library's symbols.
  thread_local std::unordered_map<void*, std::string> operators;
  void* frames[kFrames];
  for (int at = backtrace(frames, kFrames); at-- > 0;) {
    auto [known, is_new] = operators.try_emplace(frames[at]);
    Dl_info info;
    if (is_new && dladdr(frames[at], &info) && info.dli_sname &&
        strncmp(info.dli_sname, "_ZN2at4_ops", 11) == 0) {
      std::string name = demangled(info.dli_sname).substr(strlen("at::_ops::"));
      known->second = " in " + name.substr(0, name.find(':'));
    }
    if (!known->second.empty()) return known->second;
  }
  return "";
}

void broken(const std::string& rule) {
  log("broken", rule);
  void* frames[kFrames];
  backtrace_symbols_fd(frames, backtrace(frames, kFrames), STDERR_FILENO);
  fprintf(stderr, "error: the stand-in GPU refuses: %s\n", rule.c_str());
  _exit(kBrokenStatus);
}

void unimplemented(const std::string& what) {
  broken(what + " has no stand-in; add one in xtask/stand-ins");
}

uint64_t setting(const char* name, uint64_t otherwise) {
  const char* text = getenv(name);
  if (!text) return otherwise;
  char* end;
  uint64_t value = strtoull(text, &end, 10);
  if (end == text || *end) broken(std::string(name) + " is not a whole number");
  return value;
}

std::string demangled(const char* name) {
  char* plain = strncmp(name, "_Z", 2) == 0 ? abi::__cxa_demangle(name, 0, 0, 0) : nullptr;
  std::string result = plain ? plain : name;
  free(plain);
  return result.substr(0, kLongestName);
}

}  // namespace stand_in

// The generated definition of each function that libtorch imports, but that has no stand-in, calls this.
extern "C" void nhop_stand_in_lacks(const char* name) { stand_in::unimplemented(name); }
