#include "text/windows.h"

#include <fmt/format.h>

#include <algorithm>
#include <random>
#include <span>
#include <utility>

#include "base/error.h"
#include "io/field.h"
#include "text/data_file.h"
#include "text/unicode.h"

namespace tare {
namespace {

// A window needs one token to predict, and one to predict it from.
constexpr int64_t kShortestWindow = 2;

bool is_blank(const TextSource& source) {
  for (size_t bytes = 1;;) {
    const std::string_view text = source(bytes);
    if (leading_space(text) < text.size()) return false;
    if (text.size() < bytes) return true;
    bytes = 2 * text.size();
  }
}

class WindowCutter {
 public:
  WindowCutter(const WindowRequest& request, const Path& model_folder)
      : request_(request),
        model_folder_(model_folder),
        tokenizer_(request.tokenizer != nullptr ? *request.tokenizer : own_tokenizer_) {
    result_.source = request.file ? request.file->string() : "built-in text";
    result_.starts_with_bos = true;
  }

  bool full() const { return missing() == 0; }

  void add_text(const TextSource& text) {
    if (is_blank(text)) return;
    if (!tokenizer_) tokenizer_ = Tokenizer::load(model_folder_);
    const std::optional<int32_t> bos = tokenizer_->bos();
    const std::vector<int32_t> ids = tokenizer_->encode_first(text, missing_tokens());
    // Chat templates spell out the BOS, and a second one would harm the model.
    const bool has_bos = !ids.empty() && ids.front() == bos;
    const size_t before = result_.windows.size();
    cut(std::span(ids).subspan(has_bos ? 1 : 0), bos);
    for (const auto& window : std::span(result_.windows).subspan(before)) require_in_vocabulary(window);
  }

  void add_record(const Record& record) {
    const Field& outline = record.outline();
    if (outline.json().is_string() || !outline["input_ids"].present()) return add_text(record.text());
    cut(read_ids(record), std::nullopt);
  }

  Windows take() && {
    if (!result_.windows.empty()) return std::move(result_);
    throw Error({.file = result_.source,
                 .cause = fmt::format("it holds no sample of at least {} tokens", kShortestWindow),
                 .remedy = "give a file with more text, or none to use the built-in text"});
  }

 private:
  int64_t missing() const { return request_.samples - std::ssize(result_.windows); }
  int64_t missing_tokens() const {
    return std::min(missing(), Field::kMaxCount) * std::min(request_.length, Field::kMaxCount);
  }

  void cut(std::span<const int32_t> ids, std::optional<int32_t> bos) {
    while (!full()) {
      std::vector<int32_t> window;
      if (bos) window.push_back(*bos);
      const auto taken = ids.first(std::min(request_.length - std::ssize(window), std::ssize(ids)));
      window.insert(window.end(), taken.begin(), taken.end());
      ids = ids.subspan(taken.size());
      if (std::ssize(window) < kShortestWindow) return;
      result_.windows.push_back(std::move(window));
      result_.starts_with_bos = result_.starts_with_bos && bos.has_value();
    }
  }

  void require_in_vocabulary(const std::vector<int32_t>& window) const {
    const int32_t largest = std::ranges::max(window);
    if (largest < request_.vocabulary) return;
    throw Error({.file = tokenizer_->file(),
                 .cause = fmt::format("it gives the token {} for {}, but the model's vocabulary has only {} tokens",
                                      largest, result_.source, request_.vocabulary),
                 .remedy = "use the tokenizer that belongs to this model"});
  }

  // Returns the record's ids, without the padding that an attention_mask marks.
  std::vector<int32_t> read_ids(const Record& record) const {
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
      if (std::ssize(ids) < missing_tokens()) ids.push_back(static_cast<int32_t>(id));
    });
    if (mask.present() && attended.size() != items) {
      mask.fail(fmt::format("it has {} entries, but input_ids has {}", attended.size(), items),
                "give one entry for each id, or leave it out");
    }
    return ids;
  }

  const WindowRequest& request_;
  const Path& model_folder_;
  std::optional<Tokenizer> own_tokenizer_;
  std::optional<Tokenizer>& tokenizer_;
  Windows result_;
};

void require_at_least(std::string_view what, int64_t value, int64_t least) {
  if (value >= least) return;
  throw Error({.cause = fmt::format("the {} is {}", what, value), .remedy = fmt::format("give at least {}", least)});
}

}  // namespace

int64_t Windows::tokens() const {
  int64_t total = 0;
  for (const auto& window : windows) total += std::ssize(window);
  return total;
}

Windows load_windows(const WindowRequest& request, const Path& model_folder) {
  require_at_least("number of samples", request.samples, 1);
  require_at_least("length of a sample", request.length, kShortestWindow);
  expect(request.vocabulary > 0 && request.vocabulary <= INT32_MAX);
  WindowCutter cutter(request, model_folder);
  if (!request.file) {
    cutter.add_text(source_of(builtin_text(request.builtin)));
    return std::move(cutter).take();
  }
  DataFile data(*request.file);
  if (!data.has_records()) cutter.add_text(data.text());
  while (data.has_records() && !cutter.full()) {
    const std::optional<Record> record = data.next_record();
    if (!record) break;
    cutter.add_record(*record);
  }
  return std::move(cutter).take();
}

std::optional<Windows> try_windows(const WindowRequest& request, const Path& model_folder) try {
  return load_windows(request, model_folder);
} catch (const Error& error) {
  if (error.problem().fault != Fault::kInput) throw;
  return std::nullopt;
}

Windows random_windows(const WindowRequest& request, uint64_t seed) {
  std::mt19937_64 random(seed);
  Windows drawn{.source = std::string(kRandomTopUp)};
  drawn.windows.assign(request.samples, std::vector<int32_t>(request.length));
  for (std::vector<int32_t>& window : drawn.windows) {
    for (int32_t& token : window) token = static_cast<int32_t>(random() % request.vocabulary);
  }
  return drawn;
}

}  // namespace tare
