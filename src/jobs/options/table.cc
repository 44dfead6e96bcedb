#include "jobs/options/table.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/strings.h"
#include "engines/engine.h"
#include "formats/presets.h"
#include "graph/quantize/recipe.h"
#include "layouts/layout.h"
#include "methods/method.h"

namespace tare {
namespace {

using enum Option::Resuming;
using enum Option::Syntax;

constexpr std::string_view kCacheFormats = "FP8|INT8|NVFP4|none";
constexpr const char* kAnyModel = "A folder, a name on the Hugging Face hub, or an .onnx file";
constexpr std::string_view kNames = "NAME,NAME...";

// A whole number, of at least `least`.
Option count_option(std::string_view name, Option::Target target, std::string help, int64_t least = 1,
                    Option::Resuming resuming = kMustMatch) {
  return {name, target, "N", std::move(help), resuming, kPlain, least};
}

// A real number, which is above zero unless `least` is 0.
Option real_option(std::string_view name, Option::Target target, std::string_view example, std::string help,
                   int64_t least = 1) {
  return {name, target, "X", std::move(help), kMustMatch, kPlain, least, example};
}

Option model_option(std::string_view name, std::string& model,
                    std::string help = "A folder, or a name on the Hugging Face hub") {
  return {name, &model, "", std::move(help), kFree};
}

Option revision_option(std::string& revision) {
  return {"--revision", &revision, "REV", "The hub's branch, tag or commit (default: main)", kFree};
}

Option output_option(std::string& output) {
  return {"--output", &output, "OUT", "The folder to write", kFree, kPlain, 1, "", "-o"};
}

Option layout_option(std::string& layout) { return {"--layout", &layout, "NAME", layout_names(), kMustMatchInAnyCase}; }

Option shard_size_option(std::string& size) {
  return {"--shard-size", &size, "SIZE", "The most data in one file (default: 5GB; GGUF is one file)"};
}

Option overwrite_option(bool& overwrite) {
  return {"--overwrite", &overwrite, "",
          "Replace a checkpoint that tare wrote at OUT, or an unfinished run with other inputs", kFree};
}

Option targets_option(std::string& targets, const std::string& effect) {
  return {"--target", &targets, "ENGINE,...", comma_list(names_of_engines(all_engines())) + ": " + effect,
          kMustMatchInAnyCase};
}

Option gpu_option(std::string& gpu, const std::string& effect = "claim only what runs and fits on it") {
  return {"--gpu", &gpu, "NAME", gpu_names() + ": " + effect, kMustMatchInAnyCase};
}

OptionTable with_group(OptionTable table, std::string_view group, OptionTable rows) {
  for (Option& row : rows) table.emplace_back(std::move(row)).group = group;
  return table;
}

OptionTable with_reading(DataOptions& o, bool is_calibration, OptionTable table) {
  return with_group(
      std::move(table), "HOW THE DATA IS READ",
      {{is_calibration ? "--calib-split" : "--split", &o.split, "[SUBSET/]SPLIT",
        fmt::format("Of a folder or a hub data set (default: {})", is_calibration ? "train" : "test"), kFree},
       {is_calibration ? "--calib-column" : "--column", &o.column, "NAME",
        "The column with the text, ids or messages (default: by the columns' names)", kFree},
       {is_calibration ? "--calib-order" : "--order", &o.order, "random|first",
        fmt::format("Draw the windows from all of the data by --seed, or take its start (default: random{})",
                    is_calibration ? "" : ", but first for plain text"),
        kFree}});
}

OptionTable with_chat(bool& chat, std::string& system, std::string help, OptionTable table) {
  return with_group(std::move(table), "CHATS",
                    {{"--chat", &chat, "", std::move(help)}, {"--system", &system, "TEXT", "The system prompt"}});
}

OptionTable with_common(CommonOptions& o, OptionTable table) {
  return with_group(
      std::move(table), kCommonOptionsGroup,
      {count_option("--threads", &o.threads, "Threads (default: every core, within any CPU quota)", 1, kFree),
       {"--device", &o.device, "auto|cpu|cuda[:N]", "Where models run (default: auto, which takes a usable GPU)",
        kFree},
       {"--max-memory", &o.max_memory, "SIZE", "Such as 2G; activations beyond it go to disk", kFree},
       {"--compute", &o.compute, "bf16|i16|f32", "The type of matrix products (default: by the device)", kFree},
       count_option("--seed", &o.seed, "The seed of anything random (default: 0)", 0)});
}

OptionTable with_decoding(DecodingOptions& o, OptionTable table) {
  return with_group(
      std::move(table), "HOW THE MODEL IS RUN",
      {real_option("--temperature", &o.temperature, "0.8", "Sample tokens (default: 0, which is greedy)", 0),
       real_option("--top-p", &o.top_p, "0.95", "Sample only among the likeliest tokens with this much probability"),
       count_option("--attention-window", &o.attention_window, "Attend to only the last N tokens"),
       {"--kv-cache", &o.kv_cache, kCacheFormats, "Run with this KV cache (default: the checkpoint's)"},
       {"--speculate", &o.speculate, "ngram|mtp|eagle", "Decode speculatively, with this kind of draft"},
       {"--draft", &o.draft, "MODEL", "The EAGLE-3 head"}});
}

}  // namespace

OptionTable option_table(QuantizeOptions& o) {
  OptionTable table(
      {model_option("MODEL", o.model, kAnyModel),
       revision_option(o.revision),
       output_option(o.output),
       {"--adapter", &o.adapter, "FOLDER", "Merge this LoRA adapter into MODEL while reading it"},
       {"--algo", &o.algo, "NAME",
        "The scheme: " + preset_names() + ", or MIXED_PRECISION. For ONNX: W8A8, W8A16 or W4A16", kMustMatchInAnyCase},
       {"--formats", &o.formats, kNames, "The schemes that MIXED_PRECISION or --size chooses among",
        kMustMatchInAnyCase, kCommaList},
       real_option("--bits", &o.bits, "5.8", "MIXED_PRECISION's budget, in nominal bits per weight"),
       {"--size", &o.size, "SIZE", "Write a GGUF of at most this size, such as 5G, with the best type for each tensor"},
       {"--recipe", &o.recipe, "FILE", "YAML, an hf_quant_config.json to imitate, or meta_recipe; flags override it",
        kFree},
       {"--kv-cache", &o.kv_cache, kCacheFormats, "Quantize the KV cache too", kMustMatchInAnyCase},
       layout_option(o.layout),
       targets_option(o.target, "pick a layout that each of these loads"),
       gpu_option(o.gpu),
       {"--method", &o.method, "NAME", method_names() + " (default: best)", kMustMatchInAnyCase},
       {"--transforms", &o.transforms, "",
        "Also smooth, rotate and center: less error, but the source's adapters must then be rewritten"},
       count_option("--distill-tokens", &o.distill_tokens, "Tokens that --method distill trains on (default: 1000000)",
                    1000),
       count_option("--group-size", &o.group_size,
                    "Integer weights that share a scale; -1 for a whole row (up to 4 bits: 128, 64 or 32)", -1),
       {"--scale-fmt", &o.scale_fmt, "ue8m0|float",
        "Block FP8's scales: powers of two, or any (default: powers of two where DeepGEMM would round again)",
        kMustMatchInAnyCase},
       {"--scope", &o.scope, "all|mlp|experts", "The layers to quantize (default: all)", kMustMatchInAnyCase},
       {"--exclude", &o.exclude, "PATTERN", "Keep these modules as floats; may be repeated"},
       {"--calib", &o.calib, "DATA|self|builtin|none",
        "Text or chats, in a file, a folder or a hub data set (default: the model's own text, if that is quick). "
        "For ONNX: .npz, .npy or pictures",
        kFree},
       count_option("--calib-samples", &o.calib_samples, "Windows of text to calibrate on (default: 128)", 1, kFree),
       count_option("--calib-length", &o.calib_length, "Tokens per window (default: 512)", 1, kFree),
       shard_size_option(o.shard_size),
       {"--dry-run", &o.dry_run, "", "Only show the plan; MODEL may be a lone config.json", kFree},
       overwrite_option(o.overwrite)});
  return with_common(o.common, with_reading(o.calib_reading, true, std::move(table)));
}

OptionTable option_table(CompareOptions& o) {
  OptionTable table({model_option("MODEL", o.model),
                     revision_option(o.revision),
                     gpu_option(o.gpu, "count how many each scheme takes, and round as its kernels do"),
                     {"--algo", &o.algos, kNames, "The schemes, by the names of `quantize` (default: ten usual ones)",
                      kFree, kCommaList},
                     targets_option(o.target, "take only what each of these loads"),
                     {"--calib", &o.calib, "DATA", "Text or chats, as for `quantize` (default: a built-in text)"},
                     {"--dry-run", &o.dry_run, "", "Measure no KL; MODEL may be a lone config.json"},
                     {"--html", &o.html, "FILE", "Write the report as a page too, with KL against size"}});
  return with_common(o.common, with_reading(o.calib_reading, true, std::move(table)));
}

OptionTable option_table(InspectOptions& o) {
  const char* help = "A folder, a name on the hub, or a lone config, index, reference table, safetensors or ONNX file";
  return with_common(o.common, {model_option("PATH", o.path, help), revision_option(o.revision), gpu_option(o.gpu)});
}

OptionTable option_table(VerifyOptions& o) {
  return with_common(o.common, {model_option("CHECKPOINT", o.checkpoint, kAnyModel),
                                revision_option(o.revision),
                                {"--against", &o.against, "SOURCE", "The model that it was made from, to compare with"},
                                targets_option(o.target, "fail unless each of these loads it"),
                                gpu_option(o.gpu)});
}

OptionTable option_table(ConvertOptions& o) {
  return with_common(o.common, {model_option("CHECKPOINT", o.checkpoint),
                                revision_option(o.revision),
                                output_option(o.output),
                                layout_option(o.layout),
                                shard_size_option(o.shard_size),
                                {"--adapter", &o.adapter, "FOLDER",
                                 "Instead, rewrite this LoRA adapter of the source for a transformed CHECKPOINT"},
                                overwrite_option(o.overwrite)});
}

OptionTable option_table(EvaluateOptions& o) {
  OptionTable table = with_group(
      {model_option("MODEL", o.model, kAnyModel),
       revision_option(o.revision),
       {"--task", &o.task, "perplexity|kl|mmlu|gsm8k", "What to measure"},
       {"--against", &o.against, "SOURCE", "The model to compare with; kl needs one"},
       {"--target", &o.target, "ENGINE", "Round what this engine would, on the GPU of --gpu"},
       gpu_option(o.gpu, "the GPU of --target"),
       {"--data", &o.data, "PATH",
        "Text or chats, as for --calib (default: built in); the questions' folder or archive (mmlu's default: the "
        "hub's). For ONNX: .npz, .npy or pictures"},
       {"--samples", &o.samples, "N|all", "Windows (default: 32) or questions (mmlu: 4096; gsm8k: all)", kFree,
        kCountOrAll},
       count_option("--length", &o.length,
                    "Tokens per window (default: 512; chats: 4096), or the most of a prompt with its answer"),
       {"--protocol", &o.protocol, "trtllm|lm-eval", "Whose MMLU prompts and scoring to use (default: trtllm)"},
       count_option("--shots", &o.shots, "Few-shot examples before each question (default: 5; lm-eval: 0)", 0),
       count_option("--batch-size", &o.batch_size, "Questions that are run at once (default: 8 to 32)"),
       {"--answers", &o.answers, "FILE", "Write each question and its answer, as JSON lines"},
       {"--html", &o.html, "FILE", "Write the report as one HTML page too"}},
      "GATES, WHICH EXIT WITH 1",
      {real_option("--max-loss", &o.max_loss, "0.5",
                   "The most that the score may be worse than the source's. For ONNX, about 1 - cosine", 0),
       {"--references", &o.references, "FILE", "A table of reference accuracies, in TensorRT-LLM's form"},
       {"--reference-model", &o.reference_model, "KEY", "The model's key there (default: by its name)"},
       {"--reference-spec", &o.reference_spec, "FIELD=VALUE", "Set a field of the row by hand; may be repeated"},
       {"--record", &o.record, "", "Add the result to the table"}});
  table = with_chat(o.chat, o.system, "Put the questions of mmlu or gsm8k through the model's chat template",
                    with_reading(o.reading, false, std::move(table)));
  return with_common(o.common, with_decoding(o.decoding, std::move(table)));
}

OptionTable option_table(GenerateOptions& o) {
  OptionTable table{
      model_option("MODEL", o.model),
      revision_option(o.revision),
      {"--prompt", &o.prompt, "TEXT",
       "The text to continue; with --chat, the user's turn, or - for all of standard input"},
      count_option("--max-tokens", &o.max_tokens, "The most tokens to add (default: 128; with --chat, 1024)")};
  table =
      with_chat(o.chat, o.system, "Answer through the chat template; without --prompt, each line of input is a turn",
                std::move(table));
  return with_common(o.common, with_decoding(o.decoding, std::move(table)));
}

OptionTable option_table(BuildOptions& o) {
  return with_common(
      o.common,
      {{"--config", &o.config, "FILE", "A Pulsar2 build config, in JSON, YAML, TOML or prototxt"},
       {"--settings", &o.settings, "", "", kFree, kOwnFlags},
       {"--input", &o.input, "MODEL.onnx", "The float model"},
       {"--output_dir", &o.output_dir, "DIR", "The folder to write into"},
       {"--output_name", &o.output_name, "NAME", "The model's name there (default: model.quant.onnx)"},
       {"--method", &o.method, "NAME", method_names(true) + " (default: what changes no operator and no type)"},
       {"--steps", &o.steps, kNames, "More steps: " + build_step_names(), kFree, kCommaList},
       real_option("--target-cosine", &o.target_cosine, "0.999",
                   "Raise the precision of layers until each output reaches this cosine"),
       {"--overwrite", &o.overwrite, "", "Replace a finished model"}});
}

std::string Option::keyword() const {
  std::string word = lower_case(is_positional() ? name : name.substr(2));
  std::ranges::replace(word, '-', '_');
  return word;
}

Option::Strings Option::values() const {
  const auto as_typed = [&]<class Value>(const Value* value) -> Strings {
    if (*value == Value()) return {};
    if constexpr (std::is_same_v<Value, bool>) {
      return {""};
    } else if constexpr (std::is_same_v<Value, Strings>) {
      return syntax == kCommaList ? Strings{fmt::to_string(fmt::join(*value, ","))} : *value;
    } else if constexpr (requires { value->has_value(); }) {
      return {fmt::to_string(**value)};
    } else {
      const std::string text = fmt::to_string(*value);
      return {syntax == kCountOrAll && text == fmt::to_string(kAllSamples) ? "all" : text};
    }
  };
  return std::visit(as_typed, target);
}

}  // namespace tare
