#include "text/window_cutter.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/strings.h"
#include "io/model_files.h"

namespace tare {
namespace {

int64_t tokens_of(int64_t windows, int64_t length) {
  return std::min(windows, Field::kMaxCount) * std::min(length, Field::kMaxCount);
}

}  // namespace

WindowCutter::WindowCutter(const WindowRequest& request, const Path& model_folder)
    : request_(request),
      model_folder_(model_folder),
      tokenizer_(request.tokenizer != nullptr ? *request.tokenizer : own_tokenizer_) {}

const Tokenizer& WindowCutter::tokenizer() {
  if (!tokenizer_) tokenizer_ = Tokenizer::load(model_folder_);
  return *tokenizer_;
}

std::vector<TokenWindow> WindowCutter::cut_ids(std::span<const int32_t> ids, std::optional<int32_t> bos, int64_t most,
                                               int64_t length) const {
  std::vector<TokenWindow> windows;
  while (std::ssize(windows) < most) {
    std::vector<int32_t> window;
    if (bos) window.push_back(*bos);
    const auto taken = ids.first(std::min(length - std::ssize(window), std::ssize(ids)));
    append(window, taken);
    ids = ids.subspan(taken.size());
    if (std::ssize(window) < kShortestWindow) break;
    // Ids from a file were checked as they were read, so only a tokenizer can fail here.
    if (const int32_t largest = std::ranges::max(window); largest >= request_.vocabulary) {
      throw Error({.file = tokenizer_ ? tokenizer_->file() : model_folder_,
                   .cause = fmt::format("it gives the token {} for {}, but the model's vocabulary has only {} tokens",
                                        largest, request_.source(), request_.vocabulary),
                   .remedy = "use the tokenizer that belongs to this model"});
    }
    windows.push_back({.tokens = std::move(window), .has_bos = bos.has_value()});
  }
  return windows;
}

std::vector<TokenWindow> WindowCutter::cut_text(const TextSource& text, int64_t most, int64_t length) {
  if (is_blank(text)) return {};
  const std::optional<int32_t> bos = tokenizer().bos();
  const std::vector<int32_t> ids = tokenizer().encode_first(text, tokens_of(most, length));
  // Chat templates spell out the BOS, and a second one would harm the model.
  const bool has_bos = !ids.empty() && ids.front() == bos;
  return cut_ids(std::span(ids).subspan(has_bos ? 1 : 0), bos, most, length);
}

std::vector<TokenWindow> WindowCutter::cut(const TextSource& text, int64_t most) {
  return cut_text(text, most, request_.length);
}

// Returns the record's ids, without the padding that an attention_mask marks.
std::vector<int32_t> WindowCutter::read_ids(const Record& record, int64_t most) const {
  const Field mask = record.outline()["attention_mask"];
  std::vector<bool> attended;
  if (mask.present()) {
    record.for_each_item("attention_mask", [&](const Field& item) { attended.push_back(item.integer() != 0); });
  }
  std::vector<int32_t> ids;
  size_t items = 0;
  record.for_each_item("input_ids", [&](const Field& item) {
    const size_t at = items++;
    if (mask.present() && (at >= attended.size() || !attended[at])) return;
    const int64_t id = item.integer();
    if (id < 0 || id >= request_.vocabulary) {
      item.fail(fmt::format("the token {} is outside the model's vocabulary of {}", id, request_.vocabulary),
                "tokenize the data with this model's tokenizer");
    }
    if (std::ssize(ids) < tokens_of(most, request_.length)) ids.push_back(static_cast<int32_t>(id));
  });
  if (mask.present() && attended.size() != items) {
    mask.fail(fmt::format("it has {} entries, but input_ids has {}", attended.size(), items),
              "give one entry for each id, or leave it out");
  }
  return ids;
}

std::vector<TokenWindow> WindowCutter::read_embedded(const RecordText& record) const {
  const Field name = Record(record).outline()["inputs_embeds"];
  if (!name.json().is_string() || !is_inner_name(name.string()))
    name.fail_type("the name of a safetensors file beside this one");
  auto sample =
      std::make_shared<const EmbeddedSample>(Path(record.file).parent_path() / name.string(), request_.embedded,
                                             request_.vocabulary, request_.embedded_length);
  if (request_.choice.is_for_evaluation && !sample->has_ids()) {
    throw Error({.file = sample->path(),
                 .cause = "it has no input_ids, so there is nothing to predict",
                 .remedy = "save them beside inputs_embeds"});
  }
  if (std::ssize(sample->ids()) < kShortestWindow) return {};
  return {{.tokens = sample->ids(), .embedded = std::move(sample)}};
}

// A later window would lack what its answers reply to, so a chat that is scored gives only its first.
std::vector<TokenWindow> WindowCutter::answered_start(const RenderedChat& chat) {
  const int64_t length = request_.scored_chat_length;
  std::vector<TokenWindow> windows = cut_text(source_of(chat.text), 1, length);
  if (windows.empty()) return {};
  TokenWindow& window = windows[0];
  const auto token_at = [&](size_t byte) {
    const std::vector<TokenWindow> before = cut_text(source_of(std::string_view(chat.text).substr(0, byte)), 1, length);
    if (before.empty()) return std::ptrdiff_t{1};
    return std::ranges::mismatch(window.tokens, before[0].tokens).in1 - window.tokens.begin();
  };
  window.scored.resize(window.tokens.size());
  int64_t end = 0;
  for (const auto& [first_byte, end_byte] : chat.answers) {
    const int64_t first = std::max<int64_t>(token_at(first_byte), 1);
    if (first >= std::ssize(window.tokens)) break;
    // The token after an answer ends the turn, which the model has to choose too.
    const int64_t own_end = std::clamp<int64_t>(token_at(end_byte) + 1, first + 1, std::ssize(window.tokens));
    std::fill(window.scored.begin() + first, window.scored.begin() + own_end, true);
    end = std::max(end, own_end);
  }
  if (end == 0) return {};
  window.tokens.resize(end);
  window.scored.resize(end);
  return windows;
}

std::vector<TokenWindow> WindowCutter::cut_chat(const RecordText& record, int64_t most, bool is_repeat) {
  constexpr int64_t kMostCharactersPerToken = 16;
  if (!template_) template_.emplace(model_folder_);
  const RenderedChat chat = template_->render(record, kMostCharactersPerToken * request_.scored_chat_length);
  const bool is_scored = request_.scored_chat_length > 0;
  std::vector<TokenWindow> windows = is_scored ? answered_start(chat) : cut(source_of(chat.text), most);
  if (is_repeat) return windows;
  if (!chat.rejection.empty()) {
    if (chats_.rejected++ == 0)
      first_rejection_ = {.file = record.file, .place = record.place, .cause = chat.rejection};
    // The rest of a large file would be rejected too.
    constexpr int64_t kEnoughToTell = 1000;
    if (chats_.rejected > kEnoughToTell) require_mostly_taken();
  } else if (chat.text.empty()) {
    ++chats_.empty;
  } else {
    ++chats_.taken;
    chats_.other_parts += chat.other_parts;
    chats_.unshown += chat.unshown;
    chats_.unanswered += is_scored && windows.empty() ? 1 : 0;
  }
  return windows;
}

std::vector<TokenWindow> WindowCutter::cut(const Sample& sample, int64_t most, bool is_repeat) {
  switch (sample.kind) {
    case Sample::Kind::kPassage:
      return cut(source_of(sample.record.source), most);
    case Sample::Kind::kText:
      return cut(Record(sample.record).text(), most);
    case Sample::Kind::kIds:
      return cut_ids(read_ids(Record(sample.record), most), std::nullopt, most, request_.length);
    case Sample::Kind::kEmbedded:
      return read_embedded(sample.record);
    case Sample::Kind::kChat:
      return cut_chat(sample.record, most, is_repeat);
    case Sample::Kind::kEmpty:
    case Sample::Kind::kUnknown:
      break;
  }
  return {};
}

void WindowCutter::require_mostly_taken() const {
  if (chats_.rejected == 0 || chats_.rejected < chats_.taken) return;
  Problem problem = first_rejection_;
  problem.cause = fmt::format("the model's chat template rejects {} of {}, and this one with {}", chats_.rejected,
                              counted(chats_.rejected + chats_.taken, "chat"), problem.cause);
  problem.remedy = "mend the messages, or render them yourself and give their text";
  throw Error(problem);
}

Windows WindowCutter::finish(std::vector<TokenWindow> windows, const SkippedRecords& skipped) {
  skipped.require_few();
  require_mostly_taken();
  Windows result{.source = request_.source(), .starts_with_bos = true};
  const int64_t empty_records = skipped.empty + chats_.empty;
  if (windows.empty() && chats_.unanswered > 0) {
    throw Error({.file = result.source,
                 .cause = fmt::format("no chat has an assistant's turn to score within its first {} tokens",
                                      request_.scored_chat_length),
                 .remedy = "give chats with their answers, raise --length, or score one column as text with --column"});
  }
  if (windows.empty()) {
    throw Error({.file = result.source,
                 .cause = fmt::format("it holds no sample of at least {} tokens{}", kShortestWindow,
                                      empty_records > 0 ? ", and " + counted(empty_records, "empty record") : ""),
                 .remedy = "give a file with more text, or none to use the built-in text"});
  }
  const bool has_marks = std::ranges::any_of(windows, [](const TokenWindow& one) { return !one.scored.empty(); });
  int64_t cut_samples = 0;
  for (TokenWindow& window : windows) {
    if (window.embedded) {
      cut_samples += window.embedded->is_cut() ? 1 : 0;
      result.embedded.resize(result.windows.size());
      result.embedded.push_back(std::move(window.embedded));
    }
    result.starts_with_bos = result.starts_with_bos && window.has_bos;
    if (has_marks) result.scored.emplace_back(std::move(window.scored)).resize(window.tokens.size(), true);
    result.windows.push_back(std::move(window.tokens));
  }
  result.skipped_records = empty_records + skipped.unknown + chats_.rejected + chats_.unanswered;
  const auto warn = [&](int64_t count, std::string_view noun, const std::string& rest) {
    if (count > 0)
      result.warnings.push_back(fmt::format("{}: left out {}{}", result.source, counted(count, noun), rest));
  };
  warn(empty_records, "empty record", "");
  const auto such_as = [](const Problem& first) {
    return fmt::format(", such as {} of {}", first.place, Path(first.file).filename().native());
  };
  warn(skipped.unknown, "record", " of another form" + such_as(skipped.first_unknown));
  warn(chats_.rejected, "chat",
       fmt::format(" that the model's template rejects{} with {}", such_as(first_rejection_), first_rejection_.cause));
  warn(chats_.unshown, "message", " that the model's template does not show, such as calls to tools or unknown roles");
  warn(chats_.unanswered, "chat",
       fmt::format(" with no assistant's turn in the first {} tokens", request_.scored_chat_length));
  warn(chats_.other_parts, "part", " of messages with something other than text, such as a picture");
  warn(cut_samples, "end", fmt::format(" of inputs_embeds with more than {} tokens", request_.embedded_length));
  return result;
}

}  // namespace tare
