#pragma once

#include <string>
#include <string_view>

#include "formats/format.h"

namespace tare {

// What a `quant_algo` name stands for.
struct Scheme {
  std::string_view name;
  Format weights;
  Format inputs;
};

// What a `kv_cache_quant_algo` name stands for.
struct CacheScheme {
  std::string_view name;
  Format format;
};

// In any letter case. Null for an unknown name.
const Scheme* find_scheme(std::string_view name);
const CacheScheme* find_cache_scheme(std::string_view name);

std::string scheme_names();
std::string cache_scheme_names();

}  // namespace tare
