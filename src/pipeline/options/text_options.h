// Reads a command's calibration or evaluation text as windows of tokens.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "hub/hub.h"
#include "model/model.h"
#include "tare/tare.h"
#include "text/windows.h"

namespace tare {

// The `_option` members hold the flags' names, for messages.
struct TextOptions {
  std::string file;  // It may be a folder, or a data set on the hub.
  BuiltinText builtin;
  int64_t samples;
  int64_t default_samples;
  std::string_view samples_option;
  int64_t length;
  std::string_view length_option;
  DataOptions reading;
  uint64_t seed = 0;
  ProgressSink progress;
  // read_windows caches its result here. Copies share it, since a job may ask twice and a pipe can be read only once.
  std::shared_ptr<std::optional<Windows>> windows = std::make_shared<std::optional<Windows>>();
  // If it is not null, read_windows leaves the tokenizer here for a job's other texts; see KeptTokenizer.
  std::shared_ptr<std::optional<Tokenizer>> tokenizer;

  int64_t window_count() const { return samples > 0 ? samples : default_samples; }
  int64_t window_length(const Model& model) const;

  DataChoice choice() const { return {reading.split, reading.column, builtin == BuiltinText::kEvaluation}; }
  // This downloads what is needed of a data set on the hub.
  WindowRequest request_for(const Model& model, std::vector<std::string>& warnings) const;

  // Makes the checks that need no model, so that they can come before any download.
  void check() const;
  // Refuses windows that are longer than the model's table of learned positions, if it has one.
  void require_positions(const Model& model) const;
};

// Keeps the tokenizer loaded while it lives, for all texts that are read with `text` or a copy of it.
struct KeptTokenizer {
  explicit KeptTokenizer(TextOptions options);
  ~KeptTokenizer();

  TextOptions text;
};

Windows read_windows(const TextOptions& options, const Model& model, const Path& folder,
                     std::vector<std::string>& warnings);
// For a dry run: refuses a user's data if the job would, without the model's weights. The windows are then at hand,
// unless the model is a lone config or the data is a pipe, which can be read only once.
void preview_windows(const TextOptions& options, const Model& model, const ModelRequest& source,
                     std::vector<std::string>& warnings);

std::string shortage_warning(const Windows& windows, int64_t samples);

// Gives the system the pages that a tokenizer or a KV cache has freed, since the job's budget counts on them.
void return_freed_pages();

// "32 windows of 512 tokens from built-in text (16384 tokens)"
std::string describe(const Windows& windows);
int64_t longest_window(const Windows& windows);

}  // namespace tare
