#include "cli/arguments.h"

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <charconv>
#include <utility>

#include "base/version.h"
#include "formats/scheme.h"

namespace tare {
namespace {

// In the API an empty value means the default. Here it is more likely an unset shell variable.
CLI::Option* add_text(CLI::App& command, const std::string& names, std::string& value, const std::string& kind,
                      const std::string& help) {
  const auto not_empty = [](const std::string& text) { return text.empty() ? "its value is empty" : ""; };
  return command.add_option(names, value, help)->type_name(kind)->check(CLI::Validator(not_empty, ""));
}

// Decimal only: the parser's own reading would take 010 for 8.
template <class Number>
void add_number(CLI::App& command, const std::string& name, Number& value, Number least, const std::string& help) {
  const auto read = [&value, name, least](const std::string& text) {
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error == std::errc() && *end == '\0' && value >= least && (value != 0 || least == 0)) return;
    throw Error({.place = name,
                 .cause = fmt::format("\"{}\" is not a number that it takes", text),
                 .remedy = std::cmp_less(least, 0) ? "give a positive whole number, or -1"
                                                   : fmt::format("give a whole number of at least {}", least)});
  };
  command.add_option_function<std::string>(name, read, help)->type_name("N");
}

void add_model(CLI::App& command, const std::string& name, std::string& model, std::string& revision,
               const std::string& help = "A folder, or a name on the Hugging Face hub") {
  add_text(command, name, model, "", help)->required();
  add_text(command, "--revision", revision, "REV", "The hub's branch, tag or commit (default: main)");
}

template <class Options>
void add_output(CLI::App& command, Options& options) {
  add_text(command, "-o,--output", options.output, "OUT", "The folder to write");
  add_text(command, "--layout", options.layout, "NAME",
           "modelopt, compressed-tensors, awq, llm-awq, gptq, fp8, mxfp4 or plain");
  add_text(command, "--shard-size", options.shard_size, "SIZE", "The most data in one file (default: 5GB)");
  command.add_flag("--overwrite", options.overwrite, "Replace a finished checkpoint at OUT");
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
  const auto read_bits = [&options](const std::string& text) {
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), options.bits);
    if (error == std::errc() && *end == '\0' && options.bits > 0) return;
    throw Error({.place = "--bits",
                 .cause = fmt::format("\"{}\" is not a number that it takes", text),
                 .remedy = "give one such as 5.8"});
  };
  command.add_option_function<std::string>("--bits", read_bits, "Its budget, in nominal bits per weight")
      ->type_name("B");
}

void add_quantize(CLI::App& command, QuantizeOptions& options) {
  add_model(command, "MODEL", options.model, options.revision);
  add_output(command, options);
  add_text(command, "--algo", options.algo, "NAME", "The scheme: " + scheme_names() + ", or MIXED_PRECISION");
  add_budget(command, options);
  add_text(command, "--recipe", options.recipe, "FILE",
           "YAML, an hf_quant_config.json to imitate, or meta_recipe; flags override it");
  add_text(command, "--kv-cache", options.kv_cache, "FP8|INT8|NVFP4|none", "Quantize the KV cache too");
  add_text(command, "--target", options.target, "ENGINE",
           "trtllm, vllm, sglang or transformers: pick a layout that it loads");
  add_text(command, "--method", options.method, "NAME", "best (the default), max, mse, awq, smoothquant or gptq");
  add_number<int64_t>(command, "--group-size", options.group_size, -1,
                      "Integer weights that share a scale; -1 for a whole row");
  add_text(command, "--scope", options.scope, "all|mlp|experts", "The layers to quantize (default: all)");
  command.add_option("--exclude", options.exclude, "Keep these modules as floats; may be repeated")
      ->type_name("PATTERN")
      ->allow_extra_args(false);
  add_text(command, "--calib", options.calib, "FILE|none", "Text or JSON lines (default: a built-in text)");
  add_number<int64_t>(command, "--calib-samples", options.calib_samples, 1, "Windows to calibrate on (default: 128)");
  add_number<int64_t>(command, "--calib-length", options.calib_length, 1, "Tokens per window (default: 512)");
  command.add_flag("--dry-run", options.dry_run, "Only show the plan; MODEL may be a lone config.json");
  command.footer("Example:\n  tare quantize openai-community/gpt2 --algo NVFP4 --kv-cache FP8 -o gpt2-nvfp4");
}

void add_inspect(CLI::App& command, InspectOptions& options) {
  add_model(command, "PATH", options.path, options.revision,
            "A folder, a name on the hub, or a lone config, index or safetensors file");
  command.footer("Example:\n  tare inspect gpt2-nvfp4");
}

void add_verify(CLI::App& command, VerifyOptions& options) {
  add_model(command, "CHECKPOINT", options.checkpoint, options.revision);
  add_text(command, "--against", options.against, "SOURCE", "The model that it was made from, to compare with");
  add_text(command, "--target", options.target, "ENGINE",
           "trtllm, vllm, sglang or transformers: judge it for this engine alone");
  command.footer("Example:\n  tare verify gpt2-nvfp4 --against openai-community/gpt2");
}

void add_convert(CLI::App& command, ConvertOptions& options) {
  add_model(command, "CHECKPOINT", options.checkpoint, options.revision);
  add_output(command, options);
  command.footer("Example:\n  tare convert gpt2-nvfp4 --layout compressed-tensors -o gpt2-nvfp4-ct");
}

void add_eval(CLI::App& command, EvaluateOptions& options) {
  add_model(command, "MODEL", options.model, options.revision);
  add_text(command, "--task", options.task, "perplexity|kl", "What to measure");
  add_text(command, "--against", options.against, "SOURCE", "The model to compare with; kl needs one");
  add_text(command, "--data", options.data, "FILE", "Text or JSON lines (default: a built-in text)");
  add_number<int64_t>(command, "--samples", options.samples, 1, "Windows to measure on (default: 32)");
  add_number<int64_t>(command, "--length", options.length, 1, "Tokens per window (default: 512)");
  command.footer("Example:\n  tare eval gpt2-nvfp4 --task kl --against openai-community/gpt2");
}

template <class Options>
void add_command(CLI::App& app, const std::string& name, const std::string& help, void (*add)(CLI::App&, Options&),
                 Report (*job)(const Options&), Invocation& invocation) {
  CLI::App& command = *app.add_subcommand(name, help);
  const auto options = std::make_shared<Options>();
  add(command, *options);
  add_common(command, options->common, invocation);
  command.callback([options, job, &invocation] {
    invocation.run = [options, job](const ProgressSink& progress) {
      options->common.progress = progress;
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
  add_command(app, "inspect", "Say what a checkpoint or a lone file is", add_inspect, inspect, invocation);
  add_command(app, "verify", "Find faults in a checkpoint that would load all the same", add_verify, verify,
              invocation);
  add_command(app, "convert", "Store a checkpoint's codes in another layout", add_convert, convert, invocation);
  add_command(app, "eval", "Measure a model, alone or against its source", add_eval, evaluate, invocation);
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
