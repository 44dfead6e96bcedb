#include "pipeline/texts/text_choice.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/lists.h"
#include "base/option_errors.h"
#include "base/ranks.h"
#include "pipeline/estimate/forecast.h"
#include "pipeline/resume/run_identity.h"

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
    : request_(request), resources_(resources) {
  const bool is_asked_for = request.own_text == OwnTextUse::kAlways;
  if (!request.text || !request.runs(source.model)) return;
  if (!is_asked_for && (request.own_text == OwnTextUse::kNever || !plan.solves())) return;
  const bool has_file = !request.text->file.empty();
  const std::vector<int64_t>& added = top_up.lengths;
  const int64_t length = request.text->window_length(source.model);
  const std::vector<int64_t> lengths = has_file ? added : std::vector<int64_t>(request.text->window_count(), length);
  if (lengths.empty()) return;
  if (!OwnText::can_be_written_by(source.model)) {
    obstacle_ = source.model.headless || source.model.classifies ? "it has no LM head" : "its context is too short";
    if (is_asked_for) refuse_option("--calib", "this model cannot write text, since " + obstacle_, "leave it out");
    return;
  }
  if (top_up.is_random) {
    obstacle_ = "it has no tokenizer";
    return;
  }
  text_.emplace(source, lengths, request.options.common.seed, resources);
  const int64_t added_tokens = std::reduce(added.begin(), added.end());
  if (!has_file)
    more_tokens_ = std::max<int64_t>((request.text->window_count() / kOwnPerBuiltin * length) - added_tokens, 0);
  usual_tokens_ = added_tokens + (has_file ? file_tokens : request.text->window_count() * length);
  if (is_asked_for) return;
  // Products are counted and nothing is timed, so that the same job always makes the same choice.
  const auto job = [&](int64_t tokens) { return job_products(source, plan, tokens, resources.compute); };
  if (text_->text().products(resources.compute) + job(usual_tokens_ + more_tokens_) > 2 * job(usual_tokens_)) {
    obstacle_ = "writing that would more than double the job";
  } else if (world().sum(text_->text().fits(resources) ? 0 : 1) > 0) {
    obstacle_ = fmt::format("the model does not fit in {}memory", current_device() != nullptr ? "the GPU's " : "");
  }
}

const OwnText* TextChoice::to_write() const {
  return text_ && obstacle_.empty() && !text_->is_cached() ? &text_->text() : nullptr;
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
  calibration.all.embedded = calibration.own.embedded;
  append(calibration.all.windows, added.windows);
  return true;
}

void TextChoice::settle(Calibration& calibration, const Staging& staging, Resume& resume, const ProgressSink& progress,
                        std::vector<std::string>& warnings) const {
  const Path copy = staging.scratch() / "own-text";
  std::optional<TokenWindows> windows = text_ ? text_->load_copy(copy) : std::nullopt;
  if (!windows) calibration.why_builtin = obstacle_;
  if (text_ && calibration.why_builtin.empty() && request_.own_text != OwnTextUse::kAlways &&
      resume.began_with(kCalibrationInput, fingerprint_of(calibration.all)))
    calibration.why_builtin = "the run began without it";
  if (!text_ || !calibration.why_builtin.empty())
    return require_same_calibration(&calibration.all, resources_.compute, resume);

  const TextOptions text = request_.text.value_or(TextOptions());
  const std::string shortage = shortage_warning(calibration.own, text.window_count());
  const bool was_short = text.file.empty() && std::erase(warnings, shortage) > 0;
  if (!windows) windows = text_->load_or_write(progress, "writing calibration text", warnings);
  if (!substitute(*windows, calibration)) {
    if (was_short) warnings.push_back(shortage);
    calibration.why_builtin = "that repeats itself";
    if (request_.own_text == OwnTextUse::kAlways)
      warnings.emplace_back("the model's own text repeats itself, so the built-in text is used despite --calib self");
  }
  require_same_calibration(&calibration.all, resources_.compute, resume);
  text_->store_copy(copy, *windows);
}

}  // namespace tare
