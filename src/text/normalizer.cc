#include <fmt/format.h>

#include "base/error.h"
#include "text/tokenizer_parts.h"
#include "text/unicode.h"
#include "text/unsupported.h"

namespace tare {
namespace {

using Step = std::function<std::string(std::string_view)>;

// Together these keep a chain of replacements from growing a text without bound. NFKC grows one 11 times at most.
constexpr size_t kLongestInsertion = 64;
constexpr size_t kMostGrowth = 64;

const std::string& insertion(const Field& field) {
  if (field.string().size() > kLongestInsertion) {
    refuse_unsupported(field, fmt::format("inserting more than {} bytes", kLongestInsertion));
  }
  return field.string();
}

Step prepend(const Field& step) {
  return [prefix = insertion(step["prepend"])](std::string_view text) {
    return text.empty() ? std::string() : prefix + std::string(text);
  };
}

Step replace(const Field& step) {
  return [pattern = read_pattern(step["pattern"]), content = insertion(step["content"])](std::string_view text) {
    std::string replaced;
    pattern.partition(text, [&](std::string_view part, bool is_match) { replaced += is_match ? content : part; });
    return replaced;
  };
}

Step strip(const Field& step) {
  return [left = step["strip_left"].boolean(), right = step["strip_right"].boolean()](std::string_view text) {
    if (left) text.remove_prefix(leading_space(text));
    if (right) text.remove_suffix(trailing_space(text));
    return std::string(text);
  };
}

Step read_step(const Field& step) {
  const std::string type = step["type"].string();
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    return [type](std::string_view text) { return normal_form(text, type); };
  }
  if (type == "Lowercase") return unicode_lower_case;
  if (type == "Prepend") return prepend(step);
  if (type == "Replace") return replace(step);
  if (type == "Strip") return strip(step);
  refuse_unsupported(step, fmt::format("the normalizer {}", printable(type, 80)));
}

}  // namespace

Normalizer::Normalizer(const Field& normalizer) : file_(normalizer.file()) {
  for (const Field& step : flatten_steps(normalizer, "normalizers")) {
    steps_.push_back(read_step(step));
    strips_left_ = strips_left_ || step["strip_left"].boolean_or(false);
  }
}

std::string Normalizer::apply(std::string_view text) const {
  std::string normal(text);
  for (const Step& step : steps_) {
    normal = step(normal);
    if (normal.size() <= kMostGrowth * (text.size() + 1)) continue;
    throw Error({.file = file_,
                 .place = "normalizer",
                 .cause = fmt::format("it makes the text more than {} times as long", kMostGrowth),
                 .remedy = std::string(kTokenizeYourself)});
  }
  return normal;
}

bool Normalizer::strips_start_of(std::string_view text) const { return strips_left_ && leading_space(text) > 0; }

}  // namespace tare
