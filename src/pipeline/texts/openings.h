// The first few tokens of the passages that a model writes for its own calibration.
#pragma once

#include <vector>

#include "eval/schedule.h"
#include "text/tokenizer.h"

namespace tare {

inline constexpr int64_t kLongestOpening = 16;  // It does not count a BOS.

// Of every four openings, two are a few tokens from the built-in text, one is a token of the model's vocabulary, and
// one begins a user's turn in its chat format. Each starts with the model's BOS, if it has one.
std::vector<Prompt> draw_openings(const Tokenizer& tokenizer, std::string_view user_turn, int64_t vocabulary,
                                  int64_t count, uint64_t seed);

}  // namespace tare
