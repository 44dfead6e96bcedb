#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "io/field.h"

namespace tare {

// tokenizer.json's `normalizer`: rewrites text before it is cut into words.
class Normalizer {
 public:
  Normalizer() = default;
  explicit Normalizer(const Field& normalizer);

  std::string apply(std::string_view text) const;
  // Whether the result has lost the text's first character.
  bool strips_start_of(std::string_view text) const;

 private:
  std::vector<std::function<std::string(std::string_view)>> steps_;
  bool strips_left_ = false;
  std::string file_;
};

}  // namespace tare
