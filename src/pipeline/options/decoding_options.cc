#include "pipeline/options/decoding_options.h"

#include <fmt/format.h>

#include "base/named.h"
#include "pipeline/options/option_checks.h"

namespace tare {

void check_decoding(const DecodingOptions& options) {
  const double temperature = options.temperature.value_or(0);
  if (!(temperature >= 0 && temperature <= 100)) {
    refuse_option("--temperature", fmt::format("{} is out of range", temperature), "give a number from 0 to 100");
  }
  if (!(options.top_p >= 0 && options.top_p <= 1)) {
    refuse_option("--top-p", fmt::format("{} is out of range", options.top_p), "give a number above 0 and at most 1");
  }
  require_within("--attention-window", options.attention_window, 1, INT32_MAX);
  find_cache_option(options.kv_cache);
  const bool is_eagle = drafter_of(options) == Drafter::kEagle;
  if (is_eagle && options.draft.empty())
    refuse_option("--speculate eagle", "it needs an EAGLE-3 head", "name one with --draft");
  if (!is_eagle && !options.draft.empty())
    refuse_option("--draft", "only --speculate eagle uses it", "add that, or leave this out");
}

Drafter drafter_of(const DecodingOptions& options) {
  if (options.speculate.empty()) return Drafter::kNone;
  const NamedDrafter* row = find_named(kDrafters, options.speculate);
  if (row == nullptr) refuse_choice("--speculate", options.speculate, lower_case(names_of(kDrafters)));
  return row->drafter;
}

Sampling sampling_of(const DecodingOptions& options, uint64_t seed) {
  const double top_p = options.top_p > 0 ? options.top_p : 1;
  return {options.temperature.value_or(options.top_p > 0 ? 1 : 0), top_p, seed};
}

}  // namespace tare
