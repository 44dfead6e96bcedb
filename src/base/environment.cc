#include "base/environment.h"

#include <cstdlib>

namespace tare {

std::string environment_variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): tare sets no variables.
    if (value != nullptr && *value != '\0') return value;
  }
  return "";
}

}  // namespace tare
