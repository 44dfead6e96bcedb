#include "cli/arguments.h"

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <charconv>
#include <utility>

#include "base/strings.h"
#include "engines/engine.h"
#include "formats/presets.h"
#include "jobs/build_recipe.h"
#include "layouts/layout.h"
#include "methods/method.h"
#include "tare/version.h"

namespace tare {
namespace {

struct Example {
  std::string_view purpose;
  std::string_view arguments;
};

std::string examples(std::initializer_list<Example> items) {
  std::string text = "EXAMPLES:";
  for (const Example& item : items) text += fmt::format("\n  # {}\n  tare {}", item.purpose, item.arguments);
  return text;
}

// In the API an empty value means the default. Here it is more likely an unset shell variable.
CLI::Option* add_text(CLI::App& command, const std::string& names, std::string& value, const std::string& kind,
                      const std::string& help) {
  const auto not_empty = [](const std::string& text) { return text.empty() ? "its value is empty" : ""; };
  return command.add_option(names, value, help)->type_name(kind)->check(CLI::Validator(not_empty, ""));
}

// Decimal only: the parser's own reading would take 010 for 8.
template <class Number>
Number read_number(const std::string& name, const std::string& text, Number least) {
  Number value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error == std::errc() && *end == '\0' && value >= least && (value != 0 || least == 0)) return value;
  throw Error({.place = name,
               .cause = fmt::format("\"{}\" is not a number that it takes", text),
               .remedy = std::cmp_less(least, 0) ? "give a positive whole number, or -1"
                                                 : fmt::format("give a whole number of at least {}", least)});
}

// `value` is a Number, or an optional one.
template <class Number, class Value>
void add_number(CLI::App& command, const std::string& name, Value& value, Number least, const std::string& help) {
  const auto read = [&value, name, least](const std::string& text) { value = read_number(name, text, least); };
  command.add_option_function<std::string>(name, read, help)->type_name("N");
}

// `value` is a double, or an optional one.
template <class Real>
void add_real(CLI::App& command, const std::string& name, Real& value, bool takes_zero, const std::string& example,
              const std::string& help) {
  const auto read = [&value, name, takes_zero, example](const std::string& text) {
    double number = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    value = number;
    if (error == std::errc() && *end == '\0' && (number > 0 || (number == 0 && takes_zero))) return;
    throw Error({.place = name,
                 .cause = fmt::format("\"{}\" is not a number that it takes", text),
                 .remedy = "give one such as " + example});
  };
  command.add_option_function<std::string>(name, read, help)->type_name("X");
}

void add_model(CLI::App& command, const std::string& name, std::string& model, std::string& revision,
               const std::string& help = "A folder, or a name on the Hugging Face hub") {
  add_text(command, name, model, "", help)->required();
  add_text(command, "--revision", revision, "REV", "The hub's branch, tag or commit (default: main)");
}

template <class Options>
void add_output(CLI::App& command, Options& options) {
  add_text(command, "-o,--output", options.output, "OUT", "The folder to write");
  add_text(command, "--layout", options.layout, "NAME", layout_names());
  add_text(command, "--shard-size", options.shard_size, "SIZE", "The most data in one file (default: 5GB)");
  command.add_flag("--overwrite", options.overwrite,
                   "Replace a checkpoint that tare wrote at OUT, or an unfinished run with other inputs");
}

void add_targets(CLI::App& command, std::string& targets, const std::string& help) {
  add_text(command, "--target", targets, "ENGINE,...", comma_list(names_of_engines(all_engines())) + ": " + help);
}

void add_gpu(CLI::App& command, std::string& gpu, const std::string& help = "claim only what runs and fits on it") {
  add_text(command, "--gpu", gpu, "NAME", gpu_names() + ": " + help);
}

void add_common(CLI::App& command, CommonOptions& options, Invocation& invocation) {
  command.option_defaults()->group("COMMON OPTIONS");
  command.add_flag("--json", invocation.json, "Print one JSON object instead of the summary");
  command.add_flag("--quiet", invocation.quiet, "Print no progress");
  add_number(command, "--threads", options.threads, 1, "Threads (default: every core)");
  add_text(command, "--max-memory", options.max_memory, "SIZE", "Such as 2G; activations beyond it go to disk");
  add_text(command, "--compute", options.compute, "bf16|f32", "The type of products (default: bf16 where it is fast)");
  add_number<uint64_t>(command, "--seed", options.seed, 0, "For anything random (default: 0)");
}

void add_budget(CLI::App& command, QuantizeOptions& options) {
  command.add_option("--formats", options.formats, "The schemes that MIXED_PRECISION chooses among")
      ->type_name("NAME,NAME...")
      ->delimiter(',')
      ->allow_extra_args(false);
  add_real(command, "--bits", options.bits, false, "5.8", "Its budget, in nominal bits per weight");
}

void add_quantize(CLI::App& command, QuantizeOptions& options) {
  add_model(command, "MODEL", options.model, options.revision);
  add_output(command, options);
  add_text(command, "--algo", options.algo, "NAME", "The scheme: " + preset_names() + ", or MIXED_PRECISION");
  add_budget(command, options);
  add_text(command, "--recipe", options.recipe, "FILE",
           "YAML, an hf_quant_config.json to imitate, or meta_recipe; flags override it");
  add_text(command, "--kv-cache", options.kv_cache, "FP8|INT8|NVFP4|none", "Quantize the KV cache too");
  add_targets(command, options.target, "pick a layout that each of these loads");
  add_gpu(command, options.gpu);
  add_text(command, "--method", options.method, "NAME", method_names() + " (default: best)");
  command.add_flag("--transforms", options.transforms,
                   "Also smooth, rotate and center: less error, but the source's adapters will not fit");
  add_number<int64_t>(command, "--group-size", options.group_size, -1,
                      "Integer weights that share a scale; -1 for a whole row (INT4's default: 128, 64 or 32)");
  add_text(command, "--scale-fmt", options.scale_fmt, "ue8m0|float",
           "Block FP8's scales: powers of two, or any (default: powers of two where DeepGEMM would round again)");
  add_text(command, "--scope", options.scope, "all|mlp|experts", "The layers to quantize (default: all)");
  command.add_option("--exclude", options.exclude, "Keep these modules as floats; may be repeated")
      ->type_name("PATTERN")
      ->allow_extra_args(false);
  add_text(command, "--calib", options.calib, "FILE|none", "Text or JSON lines (default: a built-in text)");
  add_number<int64_t>(command, "--calib-samples", options.calib_samples, 1, "Windows to calibrate on (default: 128)");
  add_number<int64_t>(command, "--calib-length", options.calib_length, 1, "Tokens per window (default: 512)");
  command.add_flag("--dry-run", options.dry_run, "Only show the plan; MODEL may be a lone config.json");
  command.footer(
      examples({{"NVFP4 with an FP8 cache; the report is gpt2-nvfp4/tare_report.html",
                 "quantize openai-community/gpt2 --algo NVFP4 --kv-cache FP8 -o gpt2-nvfp4"},
                {"INT4 in a layout that vLLM loads, calibrated on your own text",
                 "quantize Qwen/Qwen3-8B --algo W4A16_AWQ --target vllm --calib prompts.jsonl -o qwen3-awq"},
                {"The best mix of two formats in 6 bits per weight",
                 "quantize Qwen/Qwen3-8B --algo MIXED_PRECISION --formats NVFP4,FP8 --bits 6 -o qwen3-mixed"},
                {"Size, memory and time, from the headers alone",
                 "quantize deepseek-ai/DeepSeek-R1 --recipe hf_quant_config.json --dry-run"}}));
}

void add_compare(CLI::App& command, CompareOptions& options) {
  add_model(command, "MODEL", options.model, options.revision);
  add_gpu(command, options.gpu, "count how many each scheme takes, and round as its kernels do");
  command.add_option("--algo", options.algos, "The schemes, by the names of `quantize` (default: ten usual ones)")
      ->type_name("NAME,NAME...")
      ->delimiter(',')
      ->allow_extra_args(false);
  add_targets(command, options.target, "take only what each of these loads");
  add_text(command, "--calib", options.calib, "FILE", "Text or JSON lines (default: a built-in text)");
  command.add_flag("--dry-run", options.dry_run, "Measure no KL; MODEL may be a lone config.json");
  add_text(command, "--html", options.html, "FILE", "Write the report as a page too, with KL against size");
  command.footer(examples(
      {{"What to run on an L4, with a plot", "compare Qwen/Qwen3-8B --gpu L4 --html schemes.html"},
       {"Three schemes, for SGLang", "compare Qwen/Qwen3-8B --gpu H100 --target sglang --algo FP8,NVFP4,W4A16_AWQ"},
       {"Sizes and GPUs, from the headers alone", "compare deepseek-ai/DeepSeek-R1 --gpu H200 --dry-run"}}));
}

void add_inspect(CLI::App& command, InspectOptions& options) {
  add_model(command, "PATH", options.path, options.revision,
            "A folder, a name on the hub, or a lone config, index, reference table, safetensors or ONNX file");
  add_gpu(command, options.gpu);
  command.footer(examples({{"Its format, its size and the engines that load it", "inspect gpt2-nvfp4"},
                           {"A lone file, for a script", "inspect gpt2-nvfp4/hf_quant_config.json --json"}}));
}

void add_verify(CLI::App& command, VerifyOptions& options) {
  add_model(command, "CHECKPOINT", options.checkpoint, options.revision);
  add_text(command, "--against", options.against, "SOURCE", "The model that it was made from, to compare with");
  add_targets(command, options.target, "fail unless each of these loads it");
  add_gpu(command, options.gpu);
  command.footer(
      examples({{"On its own, as one engine would read it", "verify gpt2-nvfp4 --target vllm"},
                {"Tensor by tensor against its source", "verify gpt2-nvfp4 --against openai-community/gpt2"}}));
}

void add_convert(CLI::App& command, ConvertOptions& options) {
  add_model(command, "CHECKPOINT", options.checkpoint, options.revision);
  add_output(command, options);
  command.footer(examples(
      {{"The same codes, with no second rounding", "convert gpt2-nvfp4 --layout compressed-tensors -o gpt2-nvfp4-ct"},
       {"The floats that the codes stand for", "convert gpt2-nvfp4 --layout plain -o gpt2-decoded"}}));
}

void add_decoding(CLI::App& command, DecodingOptions& options) {
  command.option_defaults()->group("HOW THE MODEL IS RUN");
  add_real(command, "--temperature", options.temperature, true, "0.8",
           "Draw tokens (default: 0, which takes the likeliest)");
  add_real(command, "--top-p", options.top_p, false, "0.95",
           "Draw only among the likeliest that have this much probability");
  add_number<int64_t>(command, "--attention-window", options.attention_window, 1, "Attend to only the last N tokens");
  add_text(command, "--kv-cache", options.kv_cache, "FP8|INT8|NVFP4|none",
           "Run with this KV cache (default: the checkpoint's)");
  add_text(command, "--speculate", options.speculate, "ngram|mtp|eagle", "Draft tokens, and check them in one pass");
  add_text(command, "--draft", options.draft, "MODEL", "The EAGLE-3 head");
}

void add_gates(CLI::App& command, EvaluateOptions& options) {
  command.option_defaults()->group("GATES, WHICH EXIT WITH 1");
  add_real(command, "--max-loss", options.max_loss, true, "0.5",
           "The most that the score may be worse than the source's");
  add_text(command, "--references", options.references, "FILE",
           "A table of reference accuracies, in TensorRT-LLM's form");
  add_text(command, "--reference-model", options.reference_model, "KEY",
           "The model's key there (default: by its name)");
  command.add_option("--reference-spec", options.reference_spec, "Set a field of the row by hand; may be repeated")
      ->type_name("FIELD=VALUE")
      ->allow_extra_args(false);
  command.add_flag("--record", options.record, "Add the result to the table");
}

void add_eval(CLI::App& command, EvaluateOptions& options) {
  add_model(command, "MODEL", options.model, options.revision);
  add_text(command, "--task", options.task, "perplexity|kl|mmlu|gsm8k", "What to measure");
  add_text(command, "--against", options.against, "SOURCE", "The model to compare with; kl needs one");
  add_text(command, "--data", options.data, "PATH",
           "Text or JSON lines (default: built in); the questions' folder or archive (mmlu's default: the hub's)");
  const auto read_samples = [&options](const std::string& text) {
    options.samples = text == "all" ? kAllSamples : read_number<int64_t>("--samples", text, 1);
  };
  command
      .add_option_function<std::string>("--samples", read_samples,
                                        "Windows (default: 32) or questions (mmlu: 4096; gsm8k: all)")
      ->type_name("N|all");
  add_number<int64_t>(command, "--length", options.length, 1,
                      "Tokens per window (default: 512), or the most of a prompt with its answer");
  add_text(command, "--protocol", options.protocol, "trtllm|lm-eval", "Whose way of asking MMLU (default: trtllm)");
  add_number<int64_t>(command, "--shots", options.shots, 0,
                      "Worked examples before each question (default: 5; lm-eval: 0)");
  add_number<int64_t>(command, "--batch-size", options.batch_size, 1, "Questions in work at once (default: 8 to 32)");
  add_text(command, "--answers", options.answers, "FILE", "Write each question and its answer, as JSON lines");
  add_text(command, "--html", options.html, "FILE", "Write the report as one HTML page too");
  add_gates(command, options);
  add_decoding(command, options.decoding);
  add_text(command, "--target", options.target, "ENGINE", "Round what this engine would, on the GPU of --gpu");
  add_gpu(command, options.gpu, "the GPU of --target");
  command.footer(examples(
      {{"What quantizing cost, also as a page",
        "eval gpt2-nvfp4 --task kl --against openai-community/gpt2 --html kl.html"},
       {"As vLLM would compute it on an L4",
        "eval gpt2-nvfp4 --task kl --against openai-community/gpt2 --target vllm --gpu L4"},
       {"Exit with 1 if it lost more than one point",
        "eval qwen3-awq --task mmlu --against Qwen/Qwen3-8B --max-loss 1"},
       {"Against a table of reference accuracies", "eval Llama-3.1-8B-FP8 --task mmlu --references mmlu.yaml"}}));
}

void add_generate(CLI::App& command, GenerateOptions& options) {
  add_model(command, "MODEL", options.model, options.revision);
  add_text(command, "--prompt", options.prompt, "TEXT", "The text to continue");
  add_number<int64_t>(command, "--max-tokens", options.max_tokens, 1, "The most to add (default: 128)");
  add_decoding(command, options.decoding);
  command.footer(
      examples({{"The likeliest tokens", "generate gpt2-nvfp4 --prompt 'The capital of France' --max-tokens 20"},
                {"Drawn at random, and repeatably",
                 "generate gpt2-nvfp4 --prompt 'Once upon a time' --temperature 0.8 --seed 1"}}));
}

void add_build(CLI::App& command, BuildOptions& options) {
  add_text(command, "--config", options.config, "FILE", "A Pulsar2 build config, in JSON or YAML");
  add_text(command, "--input", options.input, "MODEL.onnx", "The float model");
  add_text(command, "--output_dir", options.output_dir, "DIR", "The folder to write into");
  add_text(command, "--output_name", options.output_name, "NAME", "The model's name there (default: model.quant.onnx)");
  add_text(command, "--method", options.method, "NAME",
           build_method_names() + " (default: only what the config asks for)");
  command.add_option("--steps", options.steps, "More steps: " + build_step_names())
      ->type_name("NAME,NAME...")
      ->delimiter(',')
      ->allow_extra_args(false);
  add_real(command, "--target-cosine", options.target_cosine, false, "0.999",
           "Raise layers until each output reaches this cosine");
  command.add_flag("--overwrite", options.overwrite, "Replace a finished model");
  command.allow_extras();
  command.footer(
      "Any other field of the config has a flag too, as in --input_shapes x:1x3x224x224 or --compiler.check 2.\n\n" +
      examples(
          {{"As the config says; the report is out/model.quant.report.html",
            "build --config config.json --input resnet18.onnx --output_dir out"},
           {"The best method, and 16 bits where the outputs need them",
            "build --config config.json --input resnet18.onnx --output_dir out --method best --target-cosine 0.999"}}));
}

// The flags that the parser does not know are a config's fields, each with the words up to the next.
void add_settings(const std::vector<std::string>& words, std::vector<std::string>& settings) {
  for (size_t i = 0; i < words.size(); ++i) {
    if (words[i].starts_with("--")) {
      settings.push_back(words[i].substr(2));
    } else if (i > 0) {
      settings.back() += (settings.back().find('=') == std::string::npos ? "=" : " ") + words[i];
    } else {
      throw Error({.cause = fmt::format("\"{}\" follows no flag", words[i]), .remedy = "see `tare build --help`"});
    }
  }
}

template <class Options>
void add_command(CLI::App& app, const std::string& name, const std::string& help, void (*add)(CLI::App&, Options&),
                 Report (*job)(const Options&), Invocation& invocation) {
  CLI::App& command = *app.add_subcommand(name, help);
  const auto options = std::make_shared<Options>();
  add(command, *options);
  add_common(command, options->common, invocation);
  command.callback([&, options, job] {
    if constexpr (std::is_same_v<Options, BuildOptions>) add_settings(command.remaining(), options->settings);
    invocation.streams = std::is_same_v<Options, GenerateOptions>;
    invocation.shares_work = std::is_same_v<Options, QuantizeOptions> || std::is_same_v<Options, EvaluateOptions>;
    invocation.run = [options, job](const ProgressSink& progress, const WarningSink& on_warning,
                                    [[maybe_unused]] const TextSink& text) {
      options->common.progress = progress;
      options->common.on_warning = on_warning;
      if constexpr (std::is_same_v<Options, GenerateOptions>) options->on_text = text;
      return job(*options);
    };
  });
}

}  // namespace

Invocation parse_arguments(int count, char** arguments) {
  Invocation invocation;
  CLI::App app("tare makes a trained model small, and shows what that cost.", "tare");
  app.set_version_flag("--version", fmt::format("tare {}", version()));
  app.require_subcommand(0, 1);
  app.get_formatter()->enable_footer_formatting(false);
  add_command(app, "quantize", "Write a quantized checkpoint", add_quantize, quantize, invocation);
  add_command(app, "compare", "Set schemes side by side, and recommend one", add_compare, compare, invocation);
  add_command(app, "inspect", "Say what a checkpoint or a lone file is", add_inspect, inspect, invocation);
  add_command(app, "verify", "Find faults in a checkpoint that would load all the same", add_verify, verify,
              invocation);
  add_command(app, "convert", "Store a checkpoint's codes in another layout", add_convert, convert, invocation);
  add_command(app, "eval", "Measure a model, alone or against its source", add_eval, evaluate, invocation);
  add_command(app, "generate", "Continue a text", add_generate, generate, invocation);
  add_command(app, "build", "Quantize an ONNX model as a Pulsar2 config says", add_build, build, invocation);
  app.footer(examples({{"Choose a scheme for a GPU", "compare openai-community/gpt2 --gpu L4"},
                       {"Quantize a model", "quantize openai-community/gpt2 --algo NVFP4 -o gpt2-nvfp4"},
                       {"See what that cost", "eval gpt2-nvfp4 --task kl --against openai-community/gpt2"},
                       {"A command's options, and more examples", "quantize --help"}}) +
             "\n\nEXIT CODES:\n  0 done, 1 a check failed, 2 bad input or usage, 3 the machine or the network failed");
  try {
    app.parse(count, arguments);
  } catch (const CLI::CallForHelp&) {
    return {.text = app.help()};
  } catch (const CLI::CallForVersion& request) {
    return {.text = std::string(request.what()) + "\n"};
  } catch (const CLI::ParseError& error) {
    const std::string command = app.get_subcommands().empty() ? "" : app.get_subcommands()[0]->get_name() + " ";
    throw Error({.cause = error.what(), .remedy = fmt::format("see `tare {}--help`", command)});
  }
  if (!invocation.run) throw Error({.cause = "no command was given", .remedy = "see `tare --help`"});
  return invocation;
}

}  // namespace tare
