#include "text/added_tokens.h"

#include <algorithm>

#include "text/regex.h"
#include "text/unicode.h"

namespace tare {
namespace {

size_t edge(size_t node, char byte) { return (node * 256) + static_cast<unsigned char>(byte); }

bool touches_word(std::string_view before, std::string_view after) {
  static const Regex kWord(R"([\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control}])");
  return kWord.matches(last_character(before)) || kWord.matches(first_character(after));
}

}  // namespace

void AddedTokens::add(std::string_view spelling, const AddedToken& token) {
  if (spelling.empty()) return;
  first_bytes_.set(edge(0, spelling[0]));
  size_t node = 0;
  for (const char byte : spelling) {
    const auto [child, is_new] = children_.try_emplace(edge(node, byte), nodes_.size());
    if (is_new) nodes_.emplace_back();
    node = child->second;
  }
  nodes_[node] = token;
}

AddedTokens::Match AddedTokens::longest_prefix(std::string_view text) const {
  Match match;
  if (!first_bytes_[edge(0, text[0])]) return match;
  size_t node = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const auto child = children_.find(edge(node, text[at]));
    if (child == children_.end()) break;
    node = child->second;
    if (const auto& token = nodes_[node]) match = {&*token, at + 1};
  }
  return match;
}

void AddedTokens::split(std::string_view text, const std::function<void(int32_t)>& on_token,
                        const std::function<void(std::string_view)>& on_gap) const {
  size_t done = 0;
  size_t space_end = 0;  // This is kept so that tokens within a long run of white space scan it only once.
  for (size_t at = 0; at < text.size();) {
    const auto [token, length] = longest_prefix(text.substr(at));
    const size_t begin = at;
    at += std::max<size_t>(length, 1);
    if (token == nullptr || (token->single_word && touches_word(text.substr(0, begin), text.substr(at)))) continue;

    std::string_view gap = text.substr(done, std::max(begin, done) - done);
    if (token->lstrip) gap.remove_suffix(trailing_space(gap));
    if (!gap.empty()) on_gap(gap);
    if (token->rstrip && space_end <= at) space_end = at + leading_space(text.substr(at));
    const size_t end = token->rstrip ? space_end : at;
    if (token->lstrip && end <= done) continue;  // The token before has taken all of it.
    on_token(token->id);
    done = end;
  }
  if (done < text.size()) on_gap(text.substr(done));
}

}  // namespace tare
