#include "cli/arguments.h"

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <charconv>

#include "base/error.h"
#include "cli/chat_input.h"
#include "jobs/options/table.h"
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

// The parser's own reading would take 010 for 8.
template <class Number>
Number read_number(const Option& option, const std::string& text) {
  if constexpr (std::is_same_v<Number, int64_t>) {
    if (option.syntax == Option::Syntax::kCountOrAll && text == "all") return kAllSamples;
  }
  Number value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  const bool is_allowed = value > 0 || (value == 0 ? option.least == 0 : option.least < 0 && value + 1 == 0);
  if (error == std::errc() && *end == '\0' && is_allowed) return value;
  const std::string whole = option.least < 0 ? "give a positive whole number, or -1"
                                             : fmt::format("give a whole number of at least {}", option.least);
  throw Error({.place = std::string(option.name),
               .cause = fmt::format("\"{}\" is not a number that it takes", text),
               .remedy = std::is_integral_v<Number> ? whole : fmt::format("give one such as {}", option.example)});
}

template <class Value>
CLI::Option* add_value(CLI::App& command, const std::string& names, const Option& option, Value& value) {
  if constexpr (std::is_same_v<Value, bool>) {
    return command.add_flag(names, value, option.help);
  } else if constexpr (std::is_same_v<Value, std::string>) {
    // In the API an empty value means the default. Here it is more likely an unset shell variable.
    const auto not_empty = [](const std::string& text) { return text.empty() ? "its value is empty" : ""; };
    return command.add_option(names, value, option.help)->check(CLI::Validator(not_empty, ""));
  } else if constexpr (std::is_same_v<Value, Option::Strings>) {
    CLI::Option* list = command.add_option(names, value, option.help)->allow_extra_args(false);
    return option.syntax == Option::Syntax::kCommaList ? list->delimiter(',') : list;
  } else {
    const auto read = [option, &value](const std::string& text) {
      if constexpr (std::is_arithmetic_v<Value>) {
        value = read_number<Value>(option, text);
      } else {
        value = read_number<typename Value::value_type>(option, text);
      }
    };
    return command.add_option_function<std::string>(names, read, option.help);
  }
}

void add_options(CLI::App& command, const OptionTable& table, Invocation& invocation) {
  for (const Option& option : table) {
    if (option.syntax == Option::Syntax::kOwnFlags) {
      command.allow_extras();
      continue;
    }
    const std::string names = fmt::format("{}{}{}", option.alias, option.alias.empty() ? "" : ",", option.name);
    CLI::Option* added =
        std::visit([&](auto* value) { return add_value(command, names, option, *value); }, option.target);
    added->type_name(std::string(option.placeholder))->required(option.is_positional());
    if (!option.group.empty()) added->group(std::string(option.group));
  }
  command.option_defaults()->group(std::string(kCommonOptionsGroup));
  command.add_flag("--json", invocation.json, "Print one JSON object instead of the summary");
  command.add_flag("--quiet", invocation.quiet, "Print no progress");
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
void add_command(CLI::App& app, Invocation& invocation, const std::string& name, Report (*job)(const Options&),
                 const std::string& help, const std::string& footer) {
  CLI::App& command = *app.add_subcommand(name, help)->footer(footer);
  const auto options = std::make_shared<Options>();
  add_options(command, option_table(*options), invocation);
  command.callback([&, options, job] {
    if constexpr (std::is_same_v<Options, BuildOptions>) add_settings(command.remaining(), options->settings);
    invocation.streams = std::is_same_v<Options, GenerateOptions>;
    invocation.shares_work = std::is_same_v<Options, QuantizeOptions> || std::is_same_v<Options, EvaluateOptions>;
    invocation.run = [options, job](const ProgressSink& progress, const WarningSink& on_warning,
                                    [[maybe_unused]] const TextSink& text) {
      options->common.progress = progress;
      options->common.on_warning = on_warning;
      if constexpr (std::is_same_v<Options, GenerateOptions>) {
        options->on_text = text;
        if (options->chat) read_turns_from_input(*options);
      }
      return job(*options);
    };
  });
}

void add_commands(CLI::App& app, Invocation& invocation) {
  add_command(app, invocation, "quantize", quantize, "Write a quantized checkpoint",
              examples({{"NVFP4 with an FP8 cache; the report is gpt2-nvfp4/tare_report.html",
                         "quantize openai-community/gpt2 --algo NVFP4 --kv-cache FP8 -o gpt2-nvfp4"},
                        {"INT4 in a layout that vLLM loads, calibrated on your own chats",
                         "quantize Qwen/Qwen3-8B --algo W4A16_AWQ --target vllm --calib chats.jsonl -o qwen3-awq"},
                        {"The best mix of two formats in 6 bits per weight",
                         "quantize Qwen/Qwen3-8B --algo MIXED_PRECISION --formats NVFP4,FP8 --bits 6 -o qwen3-mixed"},
                        {"An ONNX model in 8 bits, calibrated on .npz files",
                         "quantize model.onnx --calib samples -o model-int8"},
                        {"Size, memory and time, from the headers alone",
                         "quantize deepseek-ai/DeepSeek-R1 --recipe hf_quant_config.json --dry-run"}}));
  add_command(
      app, invocation, "compare", compare, "Set schemes side by side, and recommend one",
      examples(
          {{"What to run on an L4, with a plot", "compare Qwen/Qwen3-8B --gpu L4 --html schemes.html"},
           {"Three schemes, for SGLang", "compare Qwen/Qwen3-8B --gpu H100 --target sglang --algo FP8,NVFP4,W4A16_AWQ"},
           {"Sizes and GPUs, from the headers alone", "compare deepseek-ai/DeepSeek-R1 --gpu H200 --dry-run"}}));
  add_command(app, invocation, "inspect", inspect, "Say what a checkpoint or a lone file is",
              examples({{"Its format, its size and the engines that load it", "inspect gpt2-nvfp4"},
                        {"A lone file, for a script", "inspect gpt2-nvfp4/hf_quant_config.json --json"}}));
  add_command(app, invocation, "verify", verify, "Find faults in a checkpoint that would load all the same",
              examples({{"On its own, as one engine would read it", "verify gpt2-nvfp4 --target vllm"},
                        {"Tensor by tensor against its source", "verify gpt2-nvfp4 --against openai-community/gpt2"},
                        {"Anyone's quantized ONNX model", "verify model_int8.onnx --against model.onnx"}}));
  add_command(app, invocation, "convert", convert, "Store a checkpoint's codes in another layout",
              examples({{"The same codes, with no second rounding",
                         "convert gpt2-nvfp4 --layout compressed-tensors -o gpt2-nvfp4-ct"},
                        {"The floats that the codes stand for", "convert gpt2-nvfp4 --layout plain -o gpt2-decoded"}}));
  add_command(app, invocation, "eval", evaluate, "Measure a model, alone or against its source",
              examples({{"What quantizing cost, also as a page",
                         "eval gpt2-nvfp4 --task kl --against openai-community/gpt2 --html kl.html"},
                        {"As vLLM would compute it on an L4",
                         "eval gpt2-nvfp4 --task kl --against openai-community/gpt2 --target vllm --gpu L4"},
                        {"Exit with 1 if it lost more than one point",
                         "eval qwen3-awq --task mmlu --against Qwen/Qwen3-8B --max-loss 1"},
                        {"An ONNX model's outputs", "eval model-int8 --against model.onnx --data held-out"},
                        {"Against a table of reference accuracies",
                         "eval Llama-3.1-8B-FP8 --task mmlu --references mmlu.yaml"}}));
  add_command(
      app, invocation, "generate", generate, "Continue a text, or chat",
      examples({{"The likeliest tokens", "generate gpt2-nvfp4 --prompt 'The capital of France' --max-tokens 20"},
                {"Drawn at random, and repeatably",
                 "generate gpt2-nvfp4 --prompt 'Once upon a time' --temperature 0.8 --seed 1"},
                {"A chat, with a line of input for each turn", "generate qwen3-awq --chat --system 'Be brief.'"}}));
  add_command(
      app, invocation, "build", build, "Quantize an ONNX model as a Pulsar2 config says",
      "Any other field of the config has a flag too, as in --input_shapes x:1x3x224x224 or --compiler.check 2.\n\n" +
          examples({{"As the config says; the report is out/model.quant.report.html",
                     "build --config config.json --input resnet18.onnx --output_dir out"},
                    {"The best method, and 16 bits where the outputs need them",
                     "build --config config.json --input resnet18.onnx --output_dir out --method best --target-cosine "
                     "0.999"}}));
}

}  // namespace

Invocation parse_arguments(int count, char** arguments) {
  Invocation invocation;
  CLI::App app("tare makes a trained model small, and shows what that cost.", "tare");
  app.set_version_flag("--version", fmt::format("tare {}", version()));
  app.require_subcommand(0, 1);
  app.get_formatter()->enable_footer_formatting(false);
  add_commands(app, invocation);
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
