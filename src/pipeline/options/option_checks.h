#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "engines/engine.h"
#include "formats/scheme.h"
#include "hub/hub.h"

namespace tare {

[[noreturn]] void refuse_option(std::string_view option, const std::string& cause, const std::string& remedy);
// Zero is the default, and always passes.
void require_within(std::string_view option, int64_t value, int64_t least, int64_t most);
// It suggests the choice that is nearest to `meant`, or else to the value.
[[noreturn]] void refuse_choice(std::string_view option, std::string_view value, const std::string& choices,
                                std::string_view meant = "");
// For a name that is no preset. `others` are further choices, each after a comma.
[[noreturn]] void refuse_scheme(std::string_view option, std::string_view name, const std::string& others);

// By --target's names, with commas between them. Empty where the option is not given.
Engines find_targets(const std::string& names);
// By --gpu's names. Null where the option is not given.
const Gpu* find_gpu_option(const std::string& name);

// By --kv-cache's names. Null for "none", and where the option is not given.
const CacheScheme* find_cache_option(const std::string& name);

// A model and the source that it is compared with, which may be unnamed. The revision is the source's if the model is a
// folder.
std::pair<ModelRequest, ModelRequest> requests_for(const std::string& model, const std::string& against,
                                                   const std::string& revision, const ProgressSink& progress);

// Hours of work must not end at a path that cannot be written, nor a slip of the hand cost a file. `is_own` is given
// the start of a file that is there, and `kind` is what that should be, as in "file of answers".
void require_replaceable(std::string_view option, const std::string& path, std::string_view kind,
                         const std::function<bool(std::string_view start)>& is_own);

}  // namespace tare
