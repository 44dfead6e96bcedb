#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "io/field.h"

namespace tare {

struct Piece {
  std::string_view text;  // It is never empty.
  bool starts_text;       // Nothing, not even an added token, comes before it.
};

// tokenizer.json's `pre_tokenizer`: cuts text into the words that merges stay within.
class PreTokenizer {
 public:
  // A piece lasts only for the call that is given it.
  using Sink = std::function<void(Piece)>;
  using Step = std::function<void(Piece, const Sink&)>;

  PreTokenizer() = default;
  explicit PreTokenizer(const Field& pre_tokenizer);

  void split(Piece piece, const Sink& sink) const { split_from(0, piece, sink); }

 private:
  void split_from(size_t step, Piece piece, const Sink& sink) const;

  std::vector<Step> steps_;
};

// Maps each byte to the one character that a byte-level vocabulary has for it.
std::string byte_level_spelling(std::string_view bytes);

}  // namespace tare
