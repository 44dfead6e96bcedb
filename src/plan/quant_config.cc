#include "plan/quant_config.h"

#include <fmt/format.h>

#include "base/error.h"

namespace tare {
namespace {

[[noreturn]] void refuse_name(const Field& field, const std::string& known) {
  field.fail(fmt::format("tare cannot read {}", printable(field.json().dump(), 80)), "it reads " + known);
}

}  // namespace

const Scheme* read_scheme(const Field& entry) {
  const Field algo = entry["quant_algo"];
  if (algo.exists() && !algo.present()) return nullptr;
  const Scheme* scheme = find_scheme(algo.string());
  if (scheme == nullptr) refuse_name(algo, scheme_names());
  return scheme;
}

const CacheScheme* read_cache_scheme(const Field& entry) {
  const Field cache = entry["kv_cache_quant_algo"].or_else(entry["kv_cache_scheme"]);
  if (!cache.present()) return nullptr;
  const bool described = cache.json().get<Json::Object>() != nullptr;
  const bool fp8 = described && cache["type"].string() == "float" && cache["num_bits"].integer() == 8;
  const CacheScheme* scheme = !described || fp8 ? find_cache_scheme(fp8 ? "FP8" : cache.string()) : nullptr;
  if (scheme == nullptr) refuse_name(cache, cache_scheme_names());
  return scheme;
}

std::vector<std::string> read_exclusions(const Field& entry) {
  const Field list = entry["exclude_modules"].or_else(entry["ignore"]);
  std::vector<std::string> patterns;
  if (!list.present()) return patterns;
  for (const Field& item : list.items()) patterns.push_back(item.string());
  return patterns;
}

}  // namespace tare
