#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <utility>

#include "base/error.h"
#include "text/tokenizer_parts.h"
#include "text/unicode.h"
#include "text/unsupported.h"

namespace tare {
namespace {

using Sink = PreTokenizer::Sink;
using SplitStep = PreTokenizer::Step;

// What becomes of the delimiters that a pattern finds.
enum class Behavior : uint8_t { kRemoved, kIsolated, kMergedWithPrevious, kMergedWithNext, kContiguous };

Behavior read_behavior(const Field& field) {
  // The names are in the order of Behavior.
  constexpr std::array kNames{"Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"};
  const auto* found = std::find(kNames.begin(), kNames.end(), field.string_or("Isolated"));
  if (found != kNames.end()) return static_cast<Behavior>(found - kNames.begin());
  field.fail_type("Removed, Isolated, MergedWithPrevious, MergedWithNext or Contiguous");
}

bool joins(Behavior behavior, bool left_is_delimiter, bool right_is_delimiter) {
  return (behavior == Behavior::kMergedWithPrevious && !left_is_delimiter && right_is_delimiter) ||
         (behavior == Behavior::kMergedWithNext && left_is_delimiter && !right_is_delimiter) ||
         (behavior == Behavior::kContiguous && left_is_delimiter == right_is_delimiter);
}

// With `invert`, the delimiters are what the pattern does not match.
SplitStep split_at(Regex pattern, Behavior behavior, bool invert = false) {
  return [pattern = std::move(pattern), behavior, invert](Piece piece, const Sink& sink) {
    size_t begin = 0;
    size_t end = 0;
    bool after_delimiter = false;
    const auto flush = [&] {
      const bool removed = after_delimiter && behavior == Behavior::kRemoved;
      if (begin < end && !removed) sink({piece.text.substr(begin, end - begin), piece.starts_text && begin == 0});
      begin = end;
    };
    const auto visit = [&](std::string_view part, bool is_match) {
      const bool is_delimiter = is_match != invert;
      if (!joins(behavior, after_delimiter, is_delimiter)) flush();
      end += part.size();
      after_delimiter = is_delimiter;
    };
    pattern.partition(piece.text, std::ref(visit));
    flush();
  };
}

void add_leading_space(Piece piece, const Sink& sink) {
  if (piece.text.starts_with(' ')) return sink(piece);
  sink({" " + std::string(piece.text), piece.starts_text});
}

// A byte-level vocabulary spells each visible Latin-1 byte as itself, and the rest as U+0100 and up, in order.
std::array<std::string, 256> byte_spellings() {
  std::array<std::string, 256> spellings;
  int32_t next = 0x100;
  for (int32_t byte = 0; byte < 256; ++byte) {
    const bool visible = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    append_character(spellings[byte], visible ? byte : next++);
  }
  return spellings;
}

void spell_bytes(Piece piece, const Sink& sink) { sink({byte_level_spelling(piece.text), piece.starts_text}); }

std::vector<SplitStep> byte_level(const Field& step) {
  constexpr std::string_view kGpt2Words =
      R"('(?:[stmd]|re|ve|ll)| ?\p{L}+| ?\p{N}+| ?[^\p{WSpace}\p{L}\p{N}]+|\p{WSpace}+(?!\P{WSpace})|\p{WSpace}+)";
  std::vector<SplitStep> steps;
  if (step["add_prefix_space"].boolean()) steps.emplace_back(add_leading_space);
  if (step["use_regex"].boolean_or(true)) steps.push_back(split_at(Regex(kGpt2Words), Behavior::kIsolated));
  steps.emplace_back(spell_bytes);
  return steps;
}

const std::string& one_character(const Field& field) {
  const std::string& text = field.string();
  if (text.empty() || first_character(text) != text) field.fail_type("one character");
  return text;
}

std::vector<SplitStep> metaspace(const Field& step) {
  const std::string mark = one_character(step["replacement"]);
  const std::string scheme =
      step["prepend_scheme"].string_or(step["add_prefix_space"].boolean_or(true) ? "always" : "never");
  const bool always = scheme == "always";
  const bool first = scheme == "first";
  if (!always && !first && scheme != "never") step["prepend_scheme"].fail_type("always, first or never");

  std::vector<SplitStep> steps;
  steps.emplace_back([mark, always, first](Piece piece, const Sink& sink) {
    const bool has_mark = piece.text.starts_with(' ') || piece.text.starts_with(mark);
    std::string marked = !has_mark && (always || (first && piece.starts_text)) ? mark : "";
    for (const char& byte : piece.text) marked += byte == ' ' ? mark : std::string_view(&byte, 1);
    sink({marked, piece.starts_text});
  });
  if (step["split"].boolean_or(true)) steps.push_back(split_at(Regex::literal(mark), Behavior::kMergedWithNext));
  return steps;
}

std::vector<SplitStep> read_steps(const Field& step) {
  const std::string type = step["type"].string();
  if (type == "ByteLevel") return byte_level(step);
  if (type == "Metaspace") return metaspace(step);
  if (type == "Split") {
    return {split_at(read_pattern(step["pattern"]), read_behavior(step["behavior"]), step["invert"].boolean_or(false))};
  }
  if (type == "Digits") {
    const bool individual = step["individual_digits"].boolean_or(false);
    return {split_at(Regex(R"(\p{N})"), individual ? Behavior::kIsolated : Behavior::kContiguous)};
  }
  if (type == "Punctuation") return {split_at(Regex(R"([\p{P}$+<=>^`|~])"), read_behavior(step["behavior"]))};
  if (type == "Whitespace") {
    const std::string words =
        fmt::format(R"([{0}]+|[^{0}\p{{WSpace}}]+)", R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control})");
    return {split_at(Regex(words), Behavior::kRemoved, /*invert=*/true)};
  }
  if (type == "WhitespaceSplit") return {split_at(Regex(R"(\p{WSpace})"), Behavior::kRemoved)};
  if (type == "CharDelimiterSplit") {
    return {split_at(Regex::literal(one_character(step["delimiter"])), Behavior::kRemoved)};
  }
  refuse_unsupported(step, fmt::format("the pre-tokenizer {}", printable(type, 80)));
}

}  // namespace

std::string byte_level_spelling(std::string_view bytes) {
  static const std::array<std::string, 256> kSpellings = byte_spellings();
  std::string spelled;
  for (const char byte : bytes) spelled += kSpellings[static_cast<unsigned char>(byte)];
  return spelled;
}

PreTokenizer::PreTokenizer(const Field& pre_tokenizer) {
  int byte_levels = 0;
  for (const Field& step : flatten_steps(pre_tokenizer, "pretokenizers")) {
    // Each one can double the text.
    if (step["type"].string() == "ByteLevel" && ++byte_levels > 1) refuse_unsupported(step, "a second ByteLevel");
    for (SplitStep& part : read_steps(step)) steps_.push_back(std::move(part));
  }
}

void PreTokenizer::split_from(size_t step, Piece piece, const Sink& sink) const {
  if (step == steps_.size()) return sink(piece);
  const auto next = [&](Piece part) { split_from(step + 1, part, sink); };
  steps_[step](piece, std::ref(next));
}

}  // namespace tare
