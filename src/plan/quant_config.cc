#include "plan/quant_config.h"

#include <fmt/format.h>

#include "base/strings.h"
#include "formats/presets.h"
#include "plan/recipe.h"

namespace tare {
namespace {

[[noreturn]] void refuse_name(const Field& field, const std::string& known) {
  field.fail(fmt::format("tare cannot read {}", printable(dump_json(field.json()), 80)), "it reads " + known);
}

bool says_none(const Field& field) {
  const auto* text = field.json().get_ptr<const std::string*>();
  return !field.present() || (text != nullptr && lower_case(*text) == "none");
}

}  // namespace

bool is_mixed(const Field& entry) {
  return lower_case(entry["quant_algo"].string_or("")) == lower_case(kMixedPrecision);
}

std::optional<Scheme> read_scheme(const Field& entry, bool takes_presets) {
  const Field algo = entry["quant_algo"];
  if (algo.exists() && says_none(algo)) return std::nullopt;
  const Scheme* known = takes_presets ? find_preset(algo.string()) : find_scheme(algo.string());
  if (known == nullptr) refuse_name(algo, takes_presets ? preset_names() : scheme_names());
  Scheme scheme = *known;
  // Old files give a group size beside schemes that have no groups.
  if (const Field size = entry["group_size"];
      size.present() && (scheme.weights.block > 0 || is_coarse_integer(scheme.weights))) {
    set_group_size(scheme, size.integer(), {.file = entry.file(), .place = "group_size"});
  }
  const Field zero_point = entry["has_zero_point"];
  scheme.weights.zero_point = zero_point.boolean_or(scheme.weights.zero_point);
  if (scheme.weights.zero_point && !scheme.weights.element.integer) {
    zero_point.fail(fmt::format("{} has no zero point", scheme.name), "set it to false");
  }
  return scheme;
}

const CacheScheme* read_cache_scheme(const Field& entry) {
  const Field cache = entry["kv_cache_quant_algo"].or_else(entry["kv_cache_scheme"]);
  if (says_none(cache)) return nullptr;
  const bool described = cache.json().is_object();
  const CacheScheme* scheme = find_cache_scheme(
      described ? fmt::format("{}{}", cache["type"].string() == "float" ? "FP" : cache["type"].string(),
                              cache["num_bits"].integer())
                : cache.string());
  if (scheme == nullptr) refuse_name(cache, cache_scheme_names());
  return scheme;
}

int read_group_size(const Field& size) {
  return size.integer_or(kWholeRow) == kWholeRow ? kWholeRow : static_cast<int>(size.count());
}

void read_tile_size(const Field& sizes, Format& format) {
  constexpr int kBandMultiple = 128;
  if (sizes.items().size() != 2) sizes.fail_type("two numbers");
  format.block_rows = static_cast<int>(sizes.items()[0].count());
  format.block = static_cast<int>(sizes.items()[1].count());
  if (kBandMultiple % format.block_rows != 0) {
    sizes.fail("tare reads tiles whose height divides 128", "use the unquantized model");
  }
}

std::vector<std::string> read_names(const Field& list) {
  if (!list.present()) return {};
  return list.json().is_string() ? std::vector{list.string()} : mapped(list.items(), &Field::string);
}

}  // namespace tare
