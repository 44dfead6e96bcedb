#pragma once

#include <vector>

#include "formats/scheme.h"
#include "methods/method.h"
#include "plan/pattern.h"

namespace tare {

// What the user asked for, before it meets a model.
struct Recipe {
  const Scheme* scheme = nullptr;
  const CacheScheme* cache = nullptr;  // Null leaves the KV cache as it is.
  const Method* method = nullptr;
  std::vector<Pattern> exclude;
};

}  // namespace tare
