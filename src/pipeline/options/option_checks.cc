#include "pipeline/options/option_checks.h"

#include <fmt/format.h>

#include "base/named.h"
#include "base/sizes.h"
#include "base/strings.h"
#include "formats/presets.h"
#include "text/unicode.h"

namespace tare {

void refuse_scheme(std::string_view option, std::string_view name, const std::string& others) {
  const std::string lower = lower_case(name);
  // These names are valid in llm-compressor, so they get a reason and not a spelling suggestion.
  const char width = lower.size() > 3 && lower[0] == 'w' && lower[2] == 'a' ? lower[1] : '0';
  if (lower.starts_with("mxfp6") || (width >= '5' && width <= '7')) {
    refuse_option(option, fmt::format("tare reads {}, but does not write it", name),
                  "choose W4A16 or W8A16, or a mix with --algo MIXED_PRECISION");
  }
  if ((width == '2' || width == '3') && (lower.substr(3) == "4" || lower.substr(3) == "8")) {
    refuse_option(option, fmt::format("tare writes INT{} only with activations that stay floats", width),
                  fmt::format("choose W{}A16", width));
  }
  // For these names the nearest spelling would suggest the wrong format, so the suggestion is listed.
  constexpr auto kMeant = std::to_array<std::pair<std::string_view, std::string_view>>({{"int4", "W4A16"},
                                                                                        {"int3", "W3A16"},
                                                                                        {"int2", "W2A16"},
                                                                                        {"gptq", "W4A16"},
                                                                                        {"w4a16_sym", "W4A16"},
                                                                                        {"awq", "W4A16_AWQ"},
                                                                                        {"fp4", "NVFP4"},
                                                                                        {"fp8_static", "FP8"},
                                                                                        {"w8a8_fp8", "FP8"}});
  // A mix of llama.cpp's that tare lacks is nearest to one with as many bits.
  for (const char* meant : {"Q2_K", "Q3_K_M", "Q4_K_M", "Q5_K_M", "Q6_K", "Q8_0"}) {
    const std::string start = lower_case(meant).substr(0, 3);
    if (lower.starts_with(start) || lower.starts_with("i" + start))
      refuse_choice(option, name, preset_names() + others, meant);
  }
  for (const auto& [typed, meant] : kMeant) {
    if (lower == typed) refuse_choice(option, name, preset_names() + others, meant);
  }
  refuse_choice(option, name, preset_names() + others);
}

Engines find_targets(const std::string& names) {
  Engines engines;
  if (names.empty()) return engines;
  for (const std::string_view name : split(names, ',')) {
    const Engine* engine = find_engine(trim(name));
    if (engine == nullptr) refuse_choice("--target", trim(name), comma_list(names_of_engines(all_engines())));
    if (!contains(engines, engine)) engines.push_back(engine);
  }
  return engines;
}

const Gpu* find_gpu_option(const std::string& name) {
  const Gpu* gpu = find_gpu(name);
  if (gpu != nullptr || name.empty()) return gpu;
  // No name is suggested, since one that differs by a letter is a different card.
  refuse_option("--gpu", fmt::format("\"{}\" is not one that tare has", name),
                fmt::format("choose one of {}. Another card loads what one of its generation does", gpu_names()));
}

const CacheScheme* find_cache_option(const std::string& name) {
  const CacheScheme* cache = find_cache_scheme(name);
  if (cache == nullptr && !name.empty() && lower_case(name) != "none")
    refuse_choice("--kv-cache", name, cache_scheme_names() + ", none");
  return cache;
}

std::pair<ModelRequest, ModelRequest> requests_for(const std::string& model, const std::string& against,
                                                   const std::string& revision, const ProgressSink& progress) {
  const bool revises_source = path_exists(model) && !against.empty();
  return {{model, revises_source ? "" : revision, progress}, {against, revises_source ? revision : "", progress}};
}

void require_replaceable(std::string_view option, const std::string& path, std::string_view kind,
                         const std::function<bool(std::string_view start)>& is_own) {
  const Path real = real_path(path);
  const auto refuse = [&](const std::string& cause, const char* remedy) {
    throw Error({.file = path, .place = std::string(option), .cause = cause, .remedy = remedy});
  };
  if (is_folder(real) || path.ends_with('/')) refuse("it is a folder", "name a file");
  if (!is_folder(real.parent_path())) refuse("its folder does not exist", "make the folder, or name another file");
  if (const std::string start = path_exists(real) ? read_start(real, 64 * kKiB) : "";
      !start.empty() && !is_own(start)) {
    refuse(fmt::format("it exists, and is no {}", kind), "name a new file");
  }
  File::temporary(real.parent_path());
}

void check_chat(bool chat, const std::string& system) {
  if (!chat && !system.empty()) refuse_option("--system", "only a chat has a system prompt", "add --chat");
  if (!is_utf8(system)) refuse_option("--system", "it is not UTF-8", "give it in UTF-8");
}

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
