#include "base/option_errors.h"

#include <fmt/format.h>

#include "base/error.h"
#include "base/nearest.h"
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

void refuse_choice(std::string_view option, std::string_view value, const std::string& choices,
                   std::string_view meant) {
  const auto names = mapped<std::string>(split(choices, ','), trim);
  const std::string nearest = value.empty() ? "" : suggest(meant.empty() ? value : meant, names, "");
  refuse_option(option, value.empty() ? "it is required" : fmt::format("\"{}\" is not one that tare has", value),
                nearest.empty() ? "choose one of " + choices : fmt::format("{} Or choose one of {}", nearest, choices));
}

}  // namespace tare
