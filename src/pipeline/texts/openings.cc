#include "pipeline/texts/openings.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "base/lists.h"
#include "text/windows.h"

namespace tare {
namespace {

constexpr int64_t kQuotedTokens = 8;

// A vocabulary follows its model's languages and subjects, and common tokens have low ids, which the square favours.
// Reserved tokens lie at the two ends.
int32_t token_at(double draw, int64_t vocabulary) {
  return static_cast<int32_t>((0.02 + (0.93 * draw * draw)) * static_cast<double>(vocabulary));
}

}  // namespace

std::vector<Prompt> draw_openings(const Tokenizer& tokenizer, std::string_view user_turn, int64_t vocabulary,
                                  int64_t count, uint64_t seed) {
  const std::vector<int32_t> text = tokenizer.encode(builtin_text(BuiltinText::kCalibration));
  const std::vector<int32_t> turn = tokenizer.encode(user_turn);
  const bool has_chats = !turn.empty() && std::ssize(turn) <= kLongestOpening;
  std::mt19937_64 random(seed);
  std::vector<Prompt> openings(count);
  for (int64_t index = 0; index < count; ++index) {
    // The standard's distributions differ from one library to another.
    const double draw = std::ldexp(static_cast<double>(random() >> 11), -53);
    std::vector<int32_t>& tokens = openings[index].tokens;
    if (index % 4 == 0 && has_chats) {
      tokens = turn;
    } else if (index % 4 != 2 && std::ssize(text) > kQuotedTokens) {
      const auto first = text.begin() + std::lround(draw * static_cast<double>(std::ssize(text) - kQuotedTokens));
      tokens.assign(first, first + kQuotedTokens);
    }
    std::erase_if(tokens, [&](int32_t token) { return token >= vocabulary; });
    if (tokens.empty()) tokens = {token_at(draw, vocabulary)};
    if (const std::optional<int32_t> bos = tokenizer.bos()) tokens.insert(tokens.begin(), *bos);
  }
  return openings;
}

}  // namespace tare
