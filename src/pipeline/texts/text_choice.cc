#include "pipeline/texts/text_choice.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/environment.h"
#include "base/lists.h"
#include "base/message.h"
#include "base/option_errors.h"
#include "base/ranks.h"
#include "io/fingerprint.h"
#include "pipeline/estimate/forecast.h"
#include "pipeline/resume/run_identity.h"
#include "tare/version.h"

namespace tare {
namespace {

// A model's own text lacks some of the variety of real code and languages, so one window of the built-in text joins
// every so many of its own.
constexpr int64_t kOwnPerBuiltin = 4;

// A broken or collapsed model repeats itself.
bool is_varied(const Windows& written, const Windows& builtin) {
  const int64_t tokens = std::min(written.tokens(), builtin.tokens());
  return 3 * distinct_pairs(written, tokens) >= distinct_pairs(builtin, tokens);
}

}  // namespace

TextChoice::TextChoice(const QuantizeRequest& request, const Checkpoint& source, const Plan& plan, const TopUp& top_up,
                       const Resources& resources, int64_t file_tokens)
    : request_(request), source_(source), resources_(resources) {
  const bool is_asked_for = request.own_text == OwnTextUse::kAlways;
  if (!request.text || !request.runs(source.model)) return;
  if (!is_asked_for && (request.own_text == OwnTextUse::kNever || !plan.solves())) return;
  const bool has_file = !request.text->file.empty();
  const std::vector<int64_t>& added = top_up.lengths;
  const int64_t length = request.text->window_length(source.model);
  lengths_ = has_file ? added : std::vector<int64_t>(request.text->window_count(), length);
  if (lengths_.empty()) return;
  if (!OwnText::can_be_written_by(source.model)) {
    obstacle_ = source.model.headless || source.model.classifies ? "it has no LM head" : "its context is too short";
    if (is_asked_for) refuse_option("--calib", "this model cannot write text, since " + obstacle_, "leave it out");
    return;
  }
  if (top_up.is_random) {
    obstacle_ = "it has no tokenizer";
    return;
  }
  text_.emplace(source, lengths_, request.options.common.seed);
  const int64_t added_tokens = std::reduce(added.begin(), added.end());
  if (!has_file)
    more_tokens_ = std::max<int64_t>((request.text->window_count() / kOwnPerBuiltin * length) - added_tokens, 0);
  usual_tokens_ = added_tokens + (has_file ? file_tokens : request.text->window_count() * length);
  if (is_asked_for) return;
  // Products are counted and nothing is timed, so that the same job always makes the same choice.
  const auto job = [&](int64_t tokens) { return job_products(source, plan, tokens, resources.compute); };
  if (text_->products(resources.compute) + job(usual_tokens_ + more_tokens_) > 2 * job(usual_tokens_)) {
    obstacle_ = "writing that would more than double the job";
  } else if (world().sum(text_->fits(resources) ? 0 : 1) > 0) {
    obstacle_ = fmt::format("the model does not fit in {}memory", current_device() != nullptr ? "the GPU's " : "");
  }
}

const OwnText* TextChoice::to_write() const {
  if (!text_ || !obstacle_.empty()) return nullptr;
  return load_on_all_ranks([&] { return cache_file(); }) ? nullptr : &*text_;
}

// Making it reads the tokenizer and a part of every weight file, so that is done once, and only where it is needed.
const std::string& TextChoice::key() const {
  if (key_.empty() && text_) key_ = text_->fingerprint();
  return key_;
}

// The name has all that changes a drawn token, so that a job gives the same bytes with the cache as without it.
Path TextChoice::cache_file() const {
  Fingerprint name;
  name.add_model(source_.folder);
  name.add(fmt::format("{} {} {}", key(), machine_name(resources_.compute), version()));
  return cache_folder() / "texts" / name.hex();
}

std::optional<TokenWindows> TextChoice::load_on_all_ranks(const std::function<Path()>& file) const {
  Message sent;
  try {
    if (text_ && world().leads()) {
      for (const auto& window : load_text(file(), key(), lengths_, source_.model.vocabulary).value_or(TokenWindows()))
        sent.put(window);
    }
  } catch (const Error&) {
    sent = {};  // There may be no cache, and a dry run may have no weights to name the text by.
  }
  TokenWindows windows;
  for (Message received(world().gather(sent.bytes())[0]); !received.is_empty();) received.take(windows.emplace_back());
  return windows.empty() ? std::nullopt : std::optional(std::move(windows));
}

TokenWindows TextChoice::write_and_cache(const ProgressSink& progress, std::vector<std::string>& warnings) const {
  if (!text_) return {};
  resources_.announce(warnings);
  TokenWindows windows = text_->write(resources_, progress);
  return_freed_pages();
  if (!world().leads()) return windows;
  try {
    const Path file = cache_file();
    make_folders(file.parent_path());
    store_text(file, key(), windows);
  } catch (const Error& error) {
    warnings.push_back(
        fmt::format("{} could not be cached: {}: {}", kOwnText, error.problem().file, error.problem().cause));
  }
  return windows;
}

bool TextChoice::substitute(const TokenWindows& windows, Calibration& calibration) const {
  const Windows written{windows, std::string(kOwnText), calibration.own.starts_with_bos};
  const auto own_count = std::ssize(calibration.own.windows);
  Windows added{{calibration.all.windows.begin() + own_count, calibration.all.windows.end()}, calibration.all.source};
  const bool has_file = !request_.text.value_or(TextOptions()).file.empty();
  if (!is_varied(written, has_file ? added : calibration.own)) return false;
  if (has_file) {
    added = written;
  } else {
    Windows builtin = std::exchange(calibration.own, written);
    builtin.windows.resize(std::min(std::ssize(windows) / kOwnPerBuiltin, own_count));
    if (builtin.tokens() > added.tokens()) added = builtin;
  }
  calibration.all = {calibration.own.windows, added.source, calibration.own.starts_with_bos};
  append(calibration.all.windows, added.windows);
  return true;
}

void TextChoice::settle(Calibration& calibration, const Staging& staging, Resume& resume, const ProgressSink& progress,
                        std::vector<std::string>& warnings) const {
  // Another machine would write another text, so an unfinished run keeps its own copy.
  const Path copy = staging.scratch() / "own-text";
  std::optional<TokenWindows> windows = load_on_all_ranks([&] { return Path(copy); });
  if (!windows) calibration.why_builtin = obstacle_;
  if (text_ && calibration.why_builtin.empty() && request_.own_text != OwnTextUse::kAlways &&
      resume.began_with(kCalibrationInput, fingerprint_of(calibration.all)))
    calibration.why_builtin = "the run began without it";
  if (!text_ || !calibration.why_builtin.empty())
    return require_same_calibration(&calibration.all, resources_.compute, resume);

  const TextOptions text = request_.text.value_or(TextOptions());
  const std::string shortage = shortage_warning(calibration.own, text.window_count());
  const bool was_short = text.file.empty() && std::erase(warnings, shortage) > 0;
  if (!windows) windows = load_on_all_ranks([&] { return cache_file(); });
  if (!windows) windows = write_and_cache(progress, warnings);
  if (!substitute(*windows, calibration)) {
    if (was_short) warnings.push_back(shortage);
    calibration.why_builtin = "that repeats itself";
  }
  require_same_calibration(&calibration.all, resources_.compute, resume);
  // A copy that is there is left alone, since a crash while it was written again would cost the run its text.
  if (world().leads() && load_text(copy, key(), lengths_, source_.model.vocabulary) != windows)
    store_text(copy, key(), *windows);
}

}  // namespace tare
