#include "formats/scheme.h"

#include <array>

#include "base/named.h"

namespace tare {
namespace {

constexpr std::array kSchemes{
    Scheme{.name = "NVFP4", .weights = kNvfp4, .inputs = kNvfp4},
    Scheme{.name = "FP8", .weights = kFp8, .inputs = kFp8},
};

constexpr std::array kCacheSchemes{CacheScheme{.name = "FP8", .format = kFp8}};

}  // namespace

const Scheme* find_scheme(std::string_view name) { return find_named(kSchemes, name); }
const CacheScheme* find_cache_scheme(std::string_view name) { return find_named(kCacheSchemes, name); }

std::string scheme_names() { return names_of(kSchemes); }
std::string cache_scheme_names() { return names_of(kCacheSchemes); }

}  // namespace tare
