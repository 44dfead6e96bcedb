// What libFuzzer calls. One program serves all targets, since each link takes long.
#include <fmt/format.h>

#include <cstdint>
#include <cstdlib>

#include "base/error.h"
#include "base/named.h"
#include "targets.h"

namespace {

const tare::FuzzTarget& chosen_target() {
  const char* name = std::getenv("TARE_FUZZ_TARGET");
  if (const auto* target = tare::find_named(tare::fuzz_targets(), name != nullptr ? name : "")) return *target;
  fmt::println(stderr, "set TARE_FUZZ_TARGET to one of {}", tare::names_of(tare::fuzz_targets()));
  std::_Exit(2);
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const tare::FuzzTarget& target = chosen_target();
  try {
    target.run(std::string(data, data + size));
  } catch (const tare::Error& error) {
    tare::expect(!error.problem().cause.empty() && !error.problem().remedy.empty());
  }
  return 0;
}
