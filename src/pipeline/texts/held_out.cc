// Finds text that a job did not calibrate on, to measure its output on.
#include "pipeline/texts/calibration.h"

#include <algorithm>
#include <unordered_map>

#include "base/sizes.h"

namespace tare {
namespace {

using Window = std::vector<int32_t>;

template <class Visit>
void for_each_run(const Window& window, size_t length, const Visit& visit) {
  for (size_t first = 0; first + length <= window.size(); ++first) {
    visit(std::string_view(reinterpret_cast<const char*>(&window[first]), length * sizeof(int32_t)));
  }
}

// The two texts may be cut at other places, so they are compared by runs of tokens. A window counts as seen if over a
// quarter of its runs are.
void drop_seen(const Windows& seen, Windows& text) {
  constexpr int64_t kLongestRun = 32;
  const int64_t shorter = std::min(longest_window(seen), longest_window(text));
  const auto length = static_cast<size_t>(std::min(shorter, std::clamp<int64_t>(shorter / 4, 8, kLongestRun)));
  std::unordered_map<std::string_view, bool> is_seen;
  for (const Window& window : text.windows) {
    for_each_run(window, length, [&](std::string_view run) { is_seen[run] = false; });
  }
  for (const Window& window : seen.windows) {
    for_each_run(window, length, [&](std::string_view run) {
      if (const auto found = is_seen.find(run); found != is_seen.end()) found->second = true;
    });
  }
  std::vector<Window> unseen;
  for (const Window& window : text.windows) {
    size_t seen_runs = 0;
    for_each_run(window, length, [&](std::string_view run) { seen_runs += is_seen.at(run) ? 1 : 0; });
    if (window.size() >= length && 4 * seen_runs <= window.size() - length + 1) unseen.push_back(window);
  }
  text.windows = std::move(unseen);
}

// Gives the windows in use and some more of the same data. A pipe has none, since it cannot be read again.
std::optional<Windows> later_windows(const TextOptions& calibration, const WindowRequest& wanted, const Model& model,
                                     const Path& folder) {
  if (!is_file(calibration.file) && !is_folder(calibration.file)) return std::nullopt;
  std::vector<std::string> warnings;
  WindowRequest more = calibration.request_for(model, warnings);
  more.samples += wanted.samples;
  std::optional<Windows> text = try_windows(more, folder);
  // Embedded samples cannot be told apart by their ids.
  if (!text || std::ssize(text->windows) <= calibration.window_count() || !text->embedded.empty()) return std::nullopt;
  for (Window& window : text->windows) window.resize(std::min(wanted.length, std::ssize(window)));
  return text;
}

}  // namespace

Windows read_held_out(const TextOptions& calibration, const Windows& seen, int64_t tokens, const Checkpoint& source) {
  const Model& model = source.model;
  const int64_t samples = divide_up(tokens, TextOptions().window_length(model));
  WindowRequest wanted{.builtin = BuiltinText::kEvaluation,
                       .samples = samples,
                       .length = std::max<int64_t>(tokens / samples, 2),
                       .vocabulary = model.vocabulary,
                       .tokenizer = calibration.tokenizer.get()};
  const auto unseen_of = [&](std::optional<Windows> text, std::string_view name) -> std::optional<Windows> {
    if (text) drop_seen(seen, *text);
    if (!text || text->windows.empty()) return std::nullopt;
    text->windows.resize(std::min(samples, std::ssize(text->windows)));
    text->source = name;
    return text;
  };
  if (auto text = unseen_of(try_windows(wanted, source.folder), kEvaluationText)) return *std::move(text);
  if (auto text = unseen_of(later_windows(calibration, wanted, model, source.folder), kLaterWindows)) {
    return *std::move(text);
  }
  constexpr uint64_t kSeed = 17;  // It must differ from the seed of the calibration's random ids.
  Windows drawn = random_windows(wanted, kSeed);
  drawn.source = kRandomIds;
  return drawn;
}

}  // namespace tare
