// Resolves and checks the options that several commands share.
#pragma once

#include <array>
#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "base/option_errors.h"
#include "engines/engine.h"
#include "eval/sampling.h"
#include "formats/scheme.h"
#include "hub/hub.h"
#include "tare/tare.h"

namespace tare {

// Refuses a name that is no preset. `others` lists further choices, each after a comma.
[[noreturn]] void refuse_scheme(std::string_view option, std::string_view name, const std::string& others);

// These resolve --target (a comma-separated list), --gpu and --kv-cache. The result is empty or null if the option is
// not given, and for "--kv-cache none".
Engines find_targets(const std::string& names);
const Gpu* find_gpu_option(const std::string& name);
const CacheScheme* find_cache_option(const std::string& name);

// Gives the requests for a model and for its source, which may be unnamed. If the model is a local folder, --revision
// applies to the source.
std::pair<ModelRequest, ModelRequest> requests_for(const std::string& model, const std::string& against,
                                                   const std::string& revision, const ProgressSink& progress);

// Checks before a long run that `path` can be written, and holds nothing of the user's. `is_own` judges an existing
// file by its first bytes, and `kind` names what it should be, as in "file of answers".
void require_replaceable(std::string_view option, const std::string& path, std::string_view kind,
                         const std::function<bool(std::string_view start)>& is_own);

enum class Drafter : uint8_t { kNone, kNgram, kMtp, kEagle };

struct NamedDrafter {
  std::string_view name;  // Reference tables spell it this way. --speculate takes any letter case.
  Drafter drafter;
};

inline constexpr auto kDrafters =
    std::to_array<NamedDrafter>({{"NGram", Drafter::kNgram}, {"MTP", Drafter::kMtp}, {"Eagle", Drafter::kEagle}});

// These check and resolve the options of `eval` and `generate` that say how a model decodes.
void check_decoding(const DecodingOptions& options);
void check_chat(bool chat, const std::string& system);
Drafter drafter_of(const DecodingOptions& options);
Sampling sampling_of(const DecodingOptions& options, uint64_t seed);

}  // namespace tare
