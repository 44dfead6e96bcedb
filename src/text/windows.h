// Turns a data file into windows of tokens, for calibration and evaluation.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "text/tokenizer.h"

namespace tare {

// Two varied texts that share no passage, so that a model is not scored on what it was calibrated with.
enum class BuiltinText : uint8_t { kCalibration, kEvaluation };

std::string_view builtin_text(BuiltinText text);

struct WindowRequest {
  std::optional<Path> file;
  BuiltinText builtin = BuiltinText::kCalibration;  // This is used if there is no file.
  int64_t samples = 0;                              // At most this many windows are made.
  int64_t length = 0;                               // A window has at most this many tokens, BOS included.
  int64_t vocabulary = 0;                           // Every id must be below it.
  std::optional<Tokenizer>* tokenizer = nullptr;    // If not null, it keeps the tokenizer for later requests.
};

struct Windows {
  std::vector<std::vector<int32_t>> windows;  // There is at least one, and each has at least 2 tokens.
  std::string source;                         // This is the file as given, or "built-in text".
  bool starts_with_bos = false;               // Every window was given the model's BOS. False for `input_ids`.

  int64_t tokens() const;
};

// Plain text is tokenized once and cut into consecutive windows; each JSON record is cut on its own. There may be
// fewer windows than were asked for. The tokenizer is loaded only if there is text to encode.
Windows load_windows(const WindowRequest& request, const Path& model_folder);
// Returns nothing if the input is at fault, as for a model without a tokenizer that tare can use.
std::optional<Windows> try_windows(const WindowRequest& request, const Path& model_folder);
// Returns as many windows as are asked for, of uniformly random ids, under this name.
inline constexpr std::string_view kRandomTopUp = "random ids";
Windows random_windows(const WindowRequest& request, uint64_t seed);

}  // namespace tare
