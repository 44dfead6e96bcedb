#include "text/bpe.h"

#include <fmt/format.h>

#include <algorithm>
#include <queue>
#include <utility>

#include "base/error.h"
#include "base/strings.h"
#include "text/unicode.h"
#include "text/unsupported.h"

namespace tare {
namespace {

uint64_t pack(int32_t high, int32_t low) { return (static_cast<uint64_t>(high) << 32) | static_cast<uint32_t>(low); }

void require_plain_bpe(const Field& model) {
  // Files from before 2021 name no type.
  const Field type = model["type"];
  if (type.present() && type.string() != "BPE") {
    refuse_unsupported(type, fmt::format("the {} model (unlike BPE)", printable(type.string(), 80)));
  }
  if (!type.present() && model.present() && !model["merges"].present()) {
    refuse_unsupported(model, "a model without merges (Unigram, WordPiece or WordLevel)");
  }
  if (model["dropout"].number_or(0) != 0) refuse_unsupported(model["dropout"], "dropout");
  for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!model[affix].string_or("").empty()) refuse_unsupported(model[affix], "marking parts of words");
  }
}

// A merge is written as "a b" or ["a", "b"].
std::pair<std::string_view, std::string_view> read_pair(const Field& merge) {
  if (const auto* text = merge.json().get_ptr<const std::string*>()) {
    const std::vector<std::string_view> parts = split(*text, ' ');
    if (parts.size() == 2) return {parts[0], parts[1]};
  } else if (const auto* parts = merge.json().get_ptr<const JsonArray*>(); parts != nullptr && parts->size() == 2) {
    const auto* left = parts->front().get_ptr<const std::string*>();
    const auto* right = parts->back().get_ptr<const std::string*>();
    if (left != nullptr && right != nullptr) return {*left, *right};
  }
  merge.fail_type("a pair of tokens");
}

}  // namespace

int32_t read_token_id(const Field& id) {
  constexpr int32_t kLargestId = 1'000'000'000;
  if (id.integer() < 0 || id.integer() > kLargestId) id.fail_type(fmt::format("from 0 to {}", kLargestId));
  return static_cast<int32_t>(id.integer());
}

Bpe::Bpe(const Field& model)
    : fuse_unknown_(model["fuse_unk"].boolean_or(false)),
      ignore_merges_(model["ignore_merges"].boolean_or(false)),
      file_(model.file()) {
  require_plain_bpe(model);
  for (const auto& [token, id] : model["vocab"].members()) vocabulary_[token] = read_token_id(id);
  read_merges(model["merges"]);
  if (model["unk_token"].present()) unknown_token_ = model["unk_token"].string();
  if (model["byte_fallback"].boolean_or(false)) find_byte_tokens();
}

Bpe::Bpe(const Field& vocabulary, const Field& merges) {
  for (const auto& [token, id] : vocabulary.members()) vocabulary_[token] = read_token_id(id);
  read_merges(merges);
}

Bpe::Bpe(StringMap<int32_t> vocabulary, const Options& options)
    : vocabulary_(std::move(vocabulary)), ignore_merges_(options.ignore_merges) {
  if (options.byte_fallback) find_byte_tokens();
}

void Bpe::find_byte_tokens() {
  for (int byte = 0; byte < 256; ++byte) byte_ids_[byte] = find(fmt::format("<0x{:02X}>", byte));
}

bool Bpe::add_merge(std::string_view left, std::string_view right, int32_t rank) {
  const auto first = find(left);
  const auto second = find(right);
  const auto whole = find(std::string(left).append(right));
  if (first && second && whole) merges_.emplace(pack(*first, *second), Merge{.rank = rank, .id = *whole});
  return first && second && whole;
}

void Bpe::merge_all_pairs(const std::function<int32_t(int32_t)>& rank_of) {
  for (const auto& [token, id] : vocabulary_) {
    const int32_t rank = rank_of(id);
    for (size_t cut = 1; cut < token.size(); ++cut) {
      if (continues_character(token[cut])) continue;
      const auto left = find(std::string_view(token).substr(0, cut));
      const auto right = left ? find(std::string_view(token).substr(cut)) : std::nullopt;
      if (left && right) merges_[pack(*left, *right)] = {.rank = rank, .id = id};
    }
  }
}

void Bpe::read_merges(const Field& merges) {
  int32_t rank = 0;
  for (const Field& merge : merges.items()) {
    const auto* line = merge.json().get_ptr<const std::string*>();
    if (line != nullptr && line->starts_with("#version")) continue;
    const auto id_of = [&](std::string_view token) {
      if (const auto id = find(token)) return *id;
      merge.fail(fmt::format("`{}` is not in the vocabulary", printable(token, 80)), "get the file again");
    };
    const auto [left, right] = read_pair(merge);
    const uint64_t pair = pack(id_of(left), id_of(right));
    merges_[pair] = {.rank = rank++, .id = id_of(std::string(left).append(right))};
  }
}

TokenBytes Bpe::bytes(const TokenDecoder& decode) const {
  TokenBytes all;
  for (const auto& [spelling, id] : vocabulary_) all.emplace(id, decode(spelling));
  return all;
}

std::optional<int32_t> Bpe::find(std::string_view token) const {
  const auto found = vocabulary_.find(token);
  return found == vocabulary_.end() ? std::nullopt : std::optional(found->second);
}

const Bpe::Merge* Bpe::find_merge(int32_t left, int32_t right) const {
  const auto found = merges_.find(pack(left, right));
  return found == merges_.end() ? nullptr : &found->second;
}

void Bpe::encode(std::string_view word, std::vector<int32_t>& ids) const {
  if (const auto whole = ignore_merges_ ? find(word) : std::nullopt) return ids.push_back(*whole);
  if (word.size() > INT32_MAX) {
    throw Error({.cause = "the text holds a word of more than 2 GiB", .remedy = "give a shorter text"});
  }
  std::vector<int32_t> tokens = spell(word);
  merge(tokens);
  ids.insert(ids.end(), tokens.begin(), tokens.end());
}

Bpe::Trace Bpe::trace_merges() const {
  Trace trace;
  for (const auto& [token, id] : vocabulary_) {
    if (first_character(token) == token) continue;
    std::vector<int32_t> parts;
    for (std::string_view rest = token; !rest.empty(); rest.remove_prefix(first_character(rest).size())) {
      parts.push_back(find(first_character(rest)).value_or(INT32_MAX));
    }
    const Step last = merge(parts);
    if (parts.size() == 1) {
      trace.steps.push_back(last);
      continue;
    }
    trace.unreached.push_back(id);
    if (parts.size() == 2) trace.unmerged_pairs.push_back(id);
  }
  std::ranges::sort(trace.steps, {}, &Step::rank);
  return trace;
}

// As in the tokenizers library, an unknown character's token waits for the next character that is not spelled as
// bytes.
std::vector<int32_t> Bpe::spell(std::string_view word) const {
  std::vector<int32_t> ids;
  ids.reserve(word.size());
  bool unknown_waits = false;
  const auto flush_unknown = [&] {
    if (std::exchange(unknown_waits, false)) ids.push_back(unknown_id());
  };
  while (!word.empty()) {
    const std::string_view character = first_character(word);
    word.remove_prefix(character.size());
    if (const auto id = find(character)) {
      flush_unknown();
      ids.push_back(*id);
    } else if (!spell_as_bytes(character, ids) && unknown_token_) {
      if (!fuse_unknown_) flush_unknown();
      unknown_waits = true;
    }
  }
  flush_unknown();
  return ids;
}

bool Bpe::spell_as_bytes(std::string_view character, std::vector<int32_t>& ids) const {
  const size_t before = ids.size();
  for (const char byte : character) {
    const std::optional<int32_t> id = byte_ids_[static_cast<unsigned char>(byte)];
    if (!id) {
      ids.resize(before);
      return false;
    }
    ids.push_back(*id);
  }
  return true;
}

// Files whose vocabulary covers every text may name a token that they lack, so this fails only on use.
int32_t Bpe::unknown_id() const {
  const std::string token = unknown_token_.value_or("");
  if (const auto id = find(token)) return *id;
  throw Error({.file = file_,
               .place = "model.unk_token",
               .cause = fmt::format("the text needs `{}`, which is not in the vocabulary", printable(token, 80)),
               .remedy = std::string(kTokenizeYourself)});
}

// The tokens form a linked list over their first positions. A queued merge whose tokens have since changed is skipped
// when its turn comes.
Bpe::Step Bpe::merge(std::vector<int32_t>& ids) const {
  constexpr int32_t kAbsorbed = -1;
  struct Links {
    int32_t previous;
    int32_t next;
  };
  const auto count = static_cast<int32_t>(ids.size());
  std::vector<Links> links(count);
  for (int32_t at = 0; at < count; ++at) links[at] = {at - 1, at + 1};
  const auto merge_at = [&](int32_t at) {
    return at >= 0 && ids[at] != kAbsorbed && links[at].next < count ? find_merge(ids[at], ids[links[at].next])
                                                                     : nullptr;
  };
  std::priority_queue<uint64_t, std::vector<uint64_t>, std::greater<>> queue;  // It is ordered by rank, then position.
  const auto offer = [&](int32_t at) {
    if (const Merge* found = merge_at(at)) queue.push(pack(found->rank, at));
  };

  Step last{};
  for (int32_t at = 0; at < count; ++at) offer(at);
  while (!queue.empty()) {
    const uint64_t queued = queue.top();
    queue.pop();
    const auto at = static_cast<int32_t>(queued & UINT32_MAX);
    const Merge* found = merge_at(at);
    if (found == nullptr || pack(found->rank, at) != queued) continue;
    const int32_t right = links[at].next;
    last = {found->rank, ids[at], ids[right], found->id};
    ids[at] = found->id;
    ids[right] = kAbsorbed;
    links[at].next = links[right].next;
    if (links[at].next < count) links[links[at].next].previous = at;
    offer(links[at].previous);
    offer(at);
  }
  std::erase(ids, kAbsorbed);
  return last;
}

}  // namespace tare
