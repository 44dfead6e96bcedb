#include "pipeline/texts/calibration.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <unordered_set>
#include "base/lists.h"

namespace tare {
namespace {

constexpr int64_t kAddedLength = 512;
// Coverage is the share of the built-in text's tokens that occur in the user's text. 16,000 tokens of prose reach the
// first figure, 8,000 of one kind of question lie halfway, and logs or templated prompts have about 0.1.
constexpr double kAmpleCoverage = 0.44;
constexpr double kPoorCoverage = 0.3;

// Tells for each token of the vocabulary whether the text has it.
std::vector<bool> tokens_in(const Windows& text, int64_t vocabulary) {
  std::vector<bool> seen(vocabulary);
  for (const std::vector<int32_t>& window : text.windows) {
    for (const int32_t token : window) seen[token] = true;
  }
  return seen;
}

double coverage(const std::vector<bool>& seen, const Windows& ordinary) {
  int64_t covered = 0;
  for (const std::vector<int32_t>& window : ordinary.windows) {
    covered += std::ranges::count_if(window, [&](int32_t token) { return seen[token]; });
  }
  return static_cast<double>(covered) / static_cast<double>(ordinary.tokens());
}

// The less varied `own` is, the more windows this gives.
Windows windows_to_add(const Windows& own, const TextOptions& text, const Checkpoint& source) {
  const int64_t most = most_added_tokens(source.model);
  const int64_t length = added_length(source.model);
  const WindowRequest request{.samples = most / length,
                              .length = length,
                              .vocabulary = source.model.vocabulary,
                              .tokenizer = text.tokenizer.get()};
  // A file of token ids needs no tokenizer.
  const std::optional<Windows> ordinary = try_windows(request, source.folder);
  const std::vector<bool> seen = tokens_in(own, request.vocabulary);
  const auto share = [](int64_t part, int64_t whole) { return static_cast<double>(part) / static_cast<double>(whole); };
  // Random ids are unlike any text, so they make up only for one that repeats itself, and not for a short one.
  const int64_t pairs = ordinary ? distinct_pairs(*ordinary, most / 2) : std::min(most, own.tokens()) / 2;
  const double breadth =
      ordinary ? (coverage(seen, *ordinary) - kPoorCoverage) / (kAmpleCoverage - kPoorCoverage)
               : 4 * share(std::ranges::count(seen, true), std::min({most, own.tokens(), request.vocabulary}));
  const double enough = std::clamp(std::min(share(distinct_pairs(own, pairs), pairs), breadth), 0.0, 1.0);
  Windows added = ordinary ? *ordinary : random_windows(request, std::mt19937_64::default_seed);
  added.windows.resize(std::lround((1 - enough) * static_cast<double>(added.windows.size())));
  return added;
}

}  // namespace

int64_t distinct_pairs(const Windows& text, int64_t most) {
  std::unordered_set<int64_t> pairs;
  for (const std::vector<int32_t>& window : text.windows) {
    for (size_t i = 1; i < window.size() && std::ssize(pairs) < most; ++i) {
      pairs.insert((int64_t{window[i - 1]} << 32) + window[i]);
    }
  }
  return std::ssize(pairs);
}

std::vector<int64_t> Calibration::added_lengths() const {
  return mapped(std::span(all.windows).subspan(own.windows.size()),
                [](const auto& window) { return std::ssize(window); });
}

int64_t most_added_tokens(const Model& model) { return std::min<int64_t>(8 * model.width, 16384); }

int64_t added_length(const Model& model) {
  return std::clamp<int64_t>(model.context, 2, std::min(kAddedLength, most_added_tokens(model)));
}

Calibration read_calibration(const QuantizeRequest& request, const Checkpoint& source, const Plan& plan,
                             std::vector<std::string>& warnings, const HeldOutTokens& held_out_tokens) {
  const KeptTokenizer kept(request.text.value_or(TextOptions()));
  const Windows own = read_windows(kept.text, source.model, source.folder, warnings);
  Calibration calibration{own, own};
  if (plan.solves() && request.adds_text) {
    const Windows added = windows_to_add(own, kept.text, source);
    calibration.all.windows.insert(calibration.all.windows.end(), added.windows.begin(), added.windows.end());
    calibration.all.source = added.source;
  }
  if (held_out_tokens && !source.model.headless) {
    calibration.held_out = read_held_out(kept.text, calibration.all, held_out_tokens(calibration.all.tokens()), source);
  }
  return calibration;
}

}  // namespace tare
