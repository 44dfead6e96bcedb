#include "jobs/option_checks.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/nearest.h"
#include "base/sizes.h"
#include "base/strings.h"

namespace tare {

void refuse_option(std::string_view option, const std::string& cause, const std::string& remedy) {
  throw Error({.place = std::string(option), .cause = cause, .remedy = remedy});
}

void require_within(std::string_view option, int64_t value, int64_t least, int64_t most) {
  if (value == 0 || (value >= least && value <= most)) return;
  refuse_option(option, fmt::format("{} is out of range", value),
                fmt::format("give a number from {} to {}", least, most));
}

void refuse_choice(std::string_view option, std::string_view value, const std::string& choices) {
  std::vector<std::string> names;
  for (const std::string_view name : split(choices, ',')) names.emplace_back(trim(name));
  const std::string nearest = value.empty() ? "" : suggest(value, names, "");
  refuse_option(option, value.empty() ? "it is required" : fmt::format("\"{}\" is not one that tare has", value),
                nearest.empty() ? "choose one of " + choices : fmt::format("{} Or choose one of {}", nearest, choices));
}

Engines find_targets(const std::string& names) {
  Engines engines;
  if (names.empty()) return engines;
  for (const std::string_view name : split(names, ',')) {
    const Engine* engine = find_engine(trim(name));
    if (engine == nullptr) refuse_choice("--target", trim(name), comma_list(names_of_engines(all_engines())));
    if (std::ranges::count(engines, engine) == 0) engines.push_back(engine);
  }
  return engines;
}

const Gpu* find_gpu_option(const std::string& name) {
  const Gpu* gpu = find_gpu(name);
  if (gpu == nullptr && !name.empty()) refuse_choice("--gpu", name, gpu_names());
  return gpu;
}

const CacheScheme* find_cache_option(const std::string& name) {
  const CacheScheme* cache = find_cache_scheme(name);
  if (cache == nullptr && !name.empty() && lower_case(name) != "none")
    refuse_choice("--kv-cache", name, cache_scheme_names() + ", none");
  return cache;
}

std::pair<ModelRequest, ModelRequest> requests_for(const std::string& model, const std::string& against,
                                                   const std::string& revision, const ProgressSink& progress) {
  const bool revises_source = is_folder(model) && !against.empty();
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

}  // namespace tare
