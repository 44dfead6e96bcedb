#include "base/environment.h"

#include <cstdlib>
#include <utility>

#include "base/error.h"

namespace tare {

std::string environment_variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): tare sets no variables.
    if (value != nullptr && *value != '\0') return value;
  }
  return "";
}

Path cache_folder() {
  for (const auto& [variable, below] :
       {std::pair("TARE_CACHE", ""), {"XDG_CACHE_HOME", "tare"}, {"HOME", ".cache/tare"}}) {
    const Path cache = environment_variable({variable});
    if (!cache.empty()) return cache / below;
  }
  throw Error({.file = "TARE_CACHE", .cause = "neither it nor HOME is set"});
}

}  // namespace tare
