// Finds the remedy for a job that its layout cannot hold, or that a target does not load.
#include "pipeline/planning/layout_choice.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/strings.h"
#include "formats/presets.h"

namespace tare {
namespace {

std::string describe_change(const QuantizeOptions& asked, const QuantizeOptions& changed) {
  std::vector<std::string> passed;
  std::vector<std::string> omitted;
  const auto compare = [&](const char* option, const std::string& before, const std::string& after) {
    if (after == before) return;
    if (after.empty()) {
      omitted.emplace_back(option);
    } else {
      passed.push_back(fmt::format("{} {}", option, after));
    }
  };
  const auto text_of = [](auto number) { return number == 0 ? std::string() : fmt::format("{}", number); };
  compare("--algo", asked.algo, changed.algo);
  compare("--recipe", asked.recipe, changed.recipe);
  compare("--formats", comma_list(asked.formats), comma_list(changed.formats));
  compare("--bits", text_of(asked.bits), text_of(changed.bits));
  compare("--size", asked.size, changed.size);
  compare("--shard-size", asked.shard_size, changed.shard_size);
  compare("--group-size", text_of(asked.group_size), text_of(changed.group_size));
  compare("--scale-fmt", asked.scale_fmt, changed.scale_fmt);
  compare("--kv-cache", asked.kv_cache, changed.kv_cache);
  compare("--layout", asked.layout, changed.layout);
  compare("--target", asked.target, changed.target);
  std::vector<std::string> parts;
  if (!passed.empty()) parts.push_back(fmt::format("pass {}", fmt::join(passed, " ")));
  if (!omitted.empty()) parts.push_back(fmt::format("leave {} out", fmt::join(omitted, " and ")));
  return fmt::format("{}", fmt::join(parts, ", and "));
}

// Schemes with as many bits as the requested one come first. Each drops the options that belonged to that one.
std::vector<QuantizeOptions> with_other_schemes(const QuantizeRequest& asked) {
  QuantizeOptions other = asked.options;
  if (!asked.targets.empty() && other.target.empty()) {
    other.target = fmt::format("{}", fmt::join(names_of_engines(asked.targets), ","));  // The recipe named them.
  }
  other.recipe = other.scale_fmt = other.size = "";
  other.formats.clear();
  other.bits = 0;
  other.group_size = 0;
  std::vector<std::string> names{"NVFP4", "W4A16_AWQ", "W4A16_NVFP4", "W4A16_MXFP4", "FP8", "FP8_BLOCK_SCALES",
                                 "W8A16", "Q4_K_M",    "Q8_0"};
  if (asked.wants_gguf()) std::ranges::rotate(names, names.end() - 2);
  const int bits = asked.recipe.usual.scheme ? std::max(asked.recipe.usual.scheme->weights.element.bits, 4) : 8;
  std::ranges::stable_partition(
      names, [&](const std::string& name) { return find_preset(name)->weights.element.bits == bits; });
  std::vector<QuantizeOptions> tries(names.size(), other);
  for (size_t i = 0; i < names.size(); ++i) tries[i].algo = names[i];
  return tries;
}

// The smallest change comes first.
std::vector<QuantizeOptions> changes_to_try(const QuantizeRequest& asked) {
  std::vector<QuantizeOptions> tries;
  const auto add = [&](QuantizeOptions options, bool keeps_scheme) {
    const auto in_each_layout = [&](QuantizeOptions changed) {
      tries.push_back(changed);
      if (asked.layout == nullptr) return;
      for (const Layout* layout : all_layouts()) {
        changed.layout = layout->name();
        if (keeps_scheme && layout->holds_codes() && layout != asked.layout) tries.push_back(changed);
      }
      changed.layout = "";
      tries.push_back(changed);
    };
    in_each_layout(options);
    options.kv_cache = "none";
    if (asked.recipe.cache != nullptr) in_each_layout(options);
  };
  add(asked.options, true);
  tries.erase(tries.begin());
  if (asked.wants_gguf() && !asked.options.shard_size.empty())
    tries.insert(tries.begin(), asked.options)->shard_size = "";

  const auto has_groups = [](const Setting* setting) {
    return is_coarse_integer(setting->scheme.value_or(Scheme()).weights);
  };
  if (std::ranges::any_of(asked.recipe.settings(), has_groups)) {
    QuantizeOptions regrouped = asked.options;
    for (const int size : {128, 64, 32}) {
      regrouped.group_size = size;
      if (size != asked.options.group_size) add(regrouped, false);
    }
  }
  for (const QuantizeOptions& other : with_other_schemes(asked)) add(other, false);
  return tries;
}

}  // namespace

std::string refusal_advice(const QuantizeRequest& asked, const std::function<bool(const QuantizeRequest&)>& works) {
  for (const QuantizeOptions& changed : changes_to_try(asked)) {
    try {
      if (works(asked.with(changed))) return describe_change(asked.options, changed);
    } catch (const Error& error) {
      if (error.problem().fault != Fault::kInput) throw;
    }
  }
  return "choose another scheme, engine or GPU";
}

}  // namespace tare
