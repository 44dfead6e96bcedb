// tare's C++ API: one function per command. Fields are named after the command's options, and an empty or zero
// value means the option's default. Failures are thrown as tare::Error.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tare/error.h"     // IWYU pragma: export
#include "tare/progress.h"  // IWYU pragma: export
#include "tare/version.h"   // IWYU pragma: export

namespace tare {

// Called like a ProgressSink, before a job's long work starts, once for each warning that is known by then. The report
// has those warnings too.
using WarningSink = std::function<void(std::string_view)>;

struct CommonOptions {
  int threads = 0;
  std::string max_memory;  // Such as "2G".
  std::string compute;     // "bf16", "i16" or "f32".
  uint64_t seed = 0;
  ProgressSink progress;
  WarningSink on_warning;
  std::string device;  // "auto", "cpu", "cuda" or "cuda:N".
};

struct Report {
  std::string json;     // One object, as --json prints it.
  std::string summary;  // A few lines for people.
  std::vector<std::string> warnings;
  bool passed = true;  // False if a check failed, which the program reports with exit code 1.
};

// How the text of `calib` or `data` is read.
struct DataOptions {
  std::string split;  // Of a folder or of a data set on the hub, as SPLIT or SUBSET/SPLIT.
  std::string column;
  std::string order;  // "random" draws from all of it by the seed, and "first" takes its start.
};

struct QuantizeOptions {
  std::string model;  // A folder or a hub name.
  std::string revision;
  std::string output;
  std::string algo;
  std::vector<std::string> formats;  // For MIXED_PRECISION to choose among,
  double bits = 0;                   // within this many nominal bits per weight.
  std::string recipe;
  std::string kv_cache;
  std::string layout;
  std::string target;  // One engine, or several with commas between them.
  std::string method;
  int64_t group_size = 0;  // -1 for whole rows.
  std::string scope;
  std::vector<std::string> exclude;
  std::string calib;  // A file, a folder, a data set on the hub, "self", "builtin" or "none".
  int64_t calib_samples = 0;
  int64_t calib_length = 0;
  std::string shard_size;
  bool dry_run = false;
  bool overwrite = false;
  CommonOptions common;
  bool transforms = false;  // They lower the error, but convert() must then rewrite the source's adapters.
  std::string gpu;
  std::string scale_fmt;  // Of FP8 tiles: "ue8m0" for powers of two, or "float".
  DataOptions calib_reading;
  int64_t distill_tokens = 0;  // The method "distill" trains on this many. 0 stands for the default.
  std::string adapter;         // This folder's LoRA adapter is merged into the model.
  std::string size;            // GGUF's types are chosen so that the files have at most this size, such as "5G".
};

Report quantize(const QuantizeOptions& options);

struct CompareOptions {
  std::string model;  // With `dry_run` it may be a lone config.
  std::string revision;
  std::string gpu;
  std::vector<std::string> algos;
  std::string target;
  std::string calib;
  bool dry_run = false;
  std::string html;
  CommonOptions common;
  DataOptions calib_reading;
};

Report compare(const CompareOptions& options);

struct InspectOptions {
  std::string path;  // A folder, a lone file or a hub name.
  std::string revision;
  CommonOptions common;
  std::string gpu;
};

Report inspect(const InspectOptions& options);

struct VerifyOptions {
  std::string checkpoint;
  std::string revision;  // Of `checkpoint`; of `against` if only that is a hub name.
  std::string against;
  std::string target;
  CommonOptions common;
  std::string gpu;
};

Report verify(const VerifyOptions& options);

struct ConvertOptions {
  std::string checkpoint;
  std::string revision;
  std::string output;
  std::string layout;
  std::string shard_size;
  bool overwrite = false;
  CommonOptions common;
  std::string adapter;  // If this names a LoRA adapter of the checkpoint's source, that is rewritten instead.
};

Report convert(const ConvertOptions& options);

// How a model is run.
struct DecodingOptions {
  std::optional<double> temperature;
  double top_p = 0;
  int64_t attention_window = 0;
  std::string kv_cache;
  std::string speculate;
  std::string draft;
};

inline constexpr int64_t kAllSamples = -1;

struct EvaluateOptions {
  std::string model;
  std::string revision;  // Of `model`; of `against` if only that is a hub name.
  std::string task;
  std::string data;
  std::string against;
  int64_t samples = 0;
  int64_t length = 0;
  std::string html;  // Where to write the report as a page too.
  std::optional<double> max_loss;
  DecodingOptions decoding;

  // For mmlu and gsm8k.
  std::string protocol;
  std::optional<int64_t> shots;
  int64_t batch_size = 0;
  std::string answers;
  std::string references;
  std::string reference_model;
  std::vector<std::string> reference_spec;  // Each is FIELD=VALUE.
  bool record = false;

  CommonOptions common;

  // The model is computed as this engine would on this GPU.
  std::string target;
  std::string gpu;

  DataOptions reading;  // For perplexity and kl.
  bool chat = false;    // The questions of mmlu and gsm8k go through the chat template, after any system prompt.
  std::string system;
};

Report evaluate(const EvaluateOptions& options);

struct GenerateOptions {
  std::string model;
  std::string revision;
  std::string prompt;
  int64_t max_tokens = 0;
  DecodingOptions decoding;
  std::function<void(std::string_view)> on_text;  // Is given the text as it comes, in whole characters.
  CommonOptions common;
  bool chat = false;  // The prompt is a user's turn, and goes through the chat template.
  std::string system;
  // In a chat, this gives the user's further turns until it returns nothing. It gives the first too if `prompt` is
  // empty.
  std::function<std::optional<std::string>()> next_turn;
};

Report generate(const GenerateOptions& options);

struct BuildOptions {
  std::string config;  // In Pulsar2's form. The next four override it.
  std::string input;
  std::string output_dir;
  std::string output_name;
  std::vector<std::string> settings;  // Each is FIELD=VALUE, as in "quant.calibration_method=MSE".
  std::string method;
  std::vector<std::string> steps;
  double target_cosine = 0;
  bool overwrite = false;
  CommonOptions common;
};

Report build(const BuildOptions& options);

}  // namespace tare
