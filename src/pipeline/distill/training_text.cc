#include "pipeline/distill/training_text.h"

#include <fmt/format.h>

#include <algorithm>
#include <random>

#include "base/lists.h"
#include "base/ranks.h"

namespace tare {
namespace {

constexpr int64_t kWindowsPerStep = 12;
constexpr int64_t kWindowsPerPiece = 128 * kWindowsPerStep;

}  // namespace

std::vector<KeptText> training_pieces(const QuantizeRequest& request, const Checkpoint& source,
                                      const Resources& resources, std::vector<std::string>& warnings) {
  const int64_t length = std::min(kStepTokens / kWindowsPerStep, source.model.context);
  std::vector<KeptText> pieces;
  // The calibration text has the seed itself.
  for (const Range piece : cut(divide_up(request.distill_tokens(), length), kWindowsPerPiece)) {
    pieces.emplace_back(source, std::vector<int64_t>(piece.count, length),
                        request.options.common.seed + pieces.size() + 1, resources);
  }
  if (world().sum(pieces[0].text().fits(resources) ? 0 : 1) > 0 && !pieces.back().is_cached()) {
    warnings.push_back(fmt::format("the model does not fit in {}memory, so writing its training text will be very slow",
                                   current_device() != nullptr ? "the GPU's " : ""));
  }
  return pieces;
}

TrainingText gather_training_text(const std::vector<KeptText>& pieces, const Windows& given, uint64_t seed,
                                  const Staging& staging, const ProgressSink& progress,
                                  std::vector<std::string>& warnings) {
  TokenWindows windows;
  for (size_t index = 0; index < pieces.size(); ++index) {
    const Path copy = staging.scratch() / fmt::format("training-text-{}", index);
    std::optional<TokenWindows> own = pieces[index].load_copy(copy);
    if (!own) {
      const std::string task = fmt::format("writing training text {}/{}", index + 1, pieces.size());
      own = pieces[index].load_or_write(progress, task, warnings);
      pieces[index].store_copy(copy, *own);
    }
    append(windows, *own);
  }
  const int64_t held = std::clamp<int64_t>(std::ssize(windows) / 16, 1, 4 * kWindowsPerStep);
  TrainingText text{.held_back = make_batches({windows.end() - held, windows.end()}, kStepTokens)};
  windows.resize(windows.size() - held);
  for (size_t index = 0; index < given.windows.size(); ++index) {
    if (given.embedded_at(index)) continue;  // Its ids say nothing of its pictures.
    const std::vector<int32_t>& window = given.windows[index];
    windows.emplace_back(window.begin(), window.begin() + std::min(std::ssize(window), kStepTokens));
  }
  std::ranges::shuffle(windows, std::mt19937_64(seed));
  text.steps = make_batches(windows, kStepTokens);
  return text;
}

}  // namespace tare
