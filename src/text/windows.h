// Turns a user's data into windows of tokens, for calibration and evaluation.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "base/progress.h"
#include "text/data/embedded_sample.h"
#include "text/data/sample.h"
#include "text/tokenizer.h"

namespace tare {

// Two varied texts that share no passage, so that a model is not scored on what it was calibrated with.
enum class BuiltinText : uint8_t { kCalibration, kEvaluation };

std::string_view builtin_text(BuiltinText text);

// A window needs one token to predict, and one to predict it from.
inline constexpr int64_t kShortestWindow = 2;

struct WindowRequest {
  std::optional<Path> file;                         // It may be a folder, or with `downloaded` a name on the hub.
  BuiltinText builtin = BuiltinText::kCalibration;  // This is used if there is no file.
  int64_t samples = 0;                              // At most this many windows are made.
  int64_t length = 0;                               // A window has at most this many tokens, BOS included.
  int64_t vocabulary = 0;                           // Every id must be below it.
  std::optional<Tokenizer>* tokenizer = nullptr;    // If not null, it keeps the tokenizer for later requests.
  std::optional<uint64_t> seed;  // It draws the windows from all of the data. Without one, the first are taken.
  DataChoice choice;
  std::vector<Path> downloaded;
  // If this is above 0, a chat gives one window of up to so many tokens, in which the assistant's are marked.
  int64_t scored_chat_length = 0;
  ProgressSink progress;
  bool draws_plain_text = true;  // If not, data that starts with plain text gives its first windows despite a seed.
  EmbeddedShape embedded;
  int64_t embedded_length = 0;  // Such a sample gives one window of up to so many tokens, to keep its pictures whole.

  std::string source() const { return file ? file->string() : "built-in text"; }
};

struct Windows {
  std::vector<std::vector<int32_t>> windows;  // There is at least one, and each has at least 2 tokens.
  std::string source;                         // This is the file as given, or "built-in text".
  bool starts_with_bos = false;               // Every window was given the model's BOS. False for `input_ids`.
  // Tells for each token whether predicting it counts. If this is empty, all but a window's first do.
  std::vector<std::vector<bool>> scored;
  int64_t skipped_records = 0;
  std::vector<std::string> warnings;
  // A window that has an entry here, which is not null, is the start of that sample. The list may end early.
  std::vector<std::shared_ptr<const EmbeddedSample>> embedded;

  int64_t tokens() const;
  std::shared_ptr<const EmbeddedSample> embedded_at(size_t window) const {
    return window < embedded.size() ? embedded[window] : nullptr;
  }
};

// Plain text is cut into consecutive windows, and each record on its own. There may be fewer windows than were asked
// for. If that leaves none out, they are in the data's order. The tokenizer is loaded only if there is text to encode.
Windows load_windows(const WindowRequest& request, const Path& model_folder);
// Reads as much as that would, and refuses what it can without a model.
void check_records(const WindowRequest& request);
// Returns nothing if the input is at fault, as for a model without a tokenizer that tare can use.
std::optional<Windows> try_windows(const WindowRequest& request, const Path& model_folder);
// Returns as many windows as are asked for, of uniformly random ids, under this name.
inline constexpr std::string_view kRandomTopUp = "random ids";
Windows random_windows(const WindowRequest& request, uint64_t seed);

}  // namespace tare
