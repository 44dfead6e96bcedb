// tare generate: continues a prompt.
#include <fmt/format.h>

#include <algorithm>
#include <chrono>

#include "base/option_errors.h"
#include "eval/tasks/prompts.h"
#include "pipeline/evaluate/runnable_model.h"
#include "pipeline/evaluate/text_generator.h"
#include "pipeline/options/option_checks.h"
#include "report/evaluate_report.h"
#include "tare/tare.h"
#include "text/unicode.h"

namespace tare {
namespace {

// The prompt keeps at least half of the context, or all that it needs.
int64_t room_for_output(int64_t wanted, int64_t prompt, int64_t context, std::vector<std::string>& warnings) {
  if (context < 2)
    throw Error(
        {.file = "config.json", .cause = "the model's context has no room for any output", .remedy = "correct it"});
  const int64_t room = std::min(wanted, context - std::min(prompt, divide_up(context, 2)));
  if (room < wanted)
    warnings.push_back(fmt::format("the model's context of {} leaves room for {} new tokens", context, room));
  return room;
}

// Sends the text to options.on_text as it comes.
GeneratedText stream_text(const GenerateOptions& options, const Checkpoint& checkpoint, const Detokenizer& detokenizer,
                          const Prompt& prompt, int64_t max_tokens, Resources& resources,
                          std::vector<std::string>& warnings) {
  using Clock = std::chrono::steady_clock;
  const std::vector<int32_t> eos = eos_tokens(checkpoint);
  const Schedule schedule(checkpoint.inventory, {&prompt, 1}, max_tokens, 1);
  resources.fit([&] { return generating_memory(checkpoint, options.decoding, schedule, resources.compute); },
                checkpoint.inventory, warnings);
  resources.announce(warnings);
  TextGenerator generator(checkpoint, options.decoding, schedule, resources, options.common.progress);
  GeneratedText result{.prompt_tokens = std::ssize(prompt.tokens)};
  std::string pending;  // A token may end in the middle of a UTF-8 character.
  const auto send = [&](bool is_last) {
    const std::string piece = take_characters(pending, is_last);
    result.text += piece;
    if (options.on_text && !piece.empty()) options.on_text(piece);
  };
  Clock::time_point first_token;
  const auto on_token = [&](std::span<const int32_t> tokens) {
    if (tokens.size() == 1) first_token = Clock::now();
    if (std::ranges::count(eos, tokens.back()) > 0) return true;
    pending += detokenizer.bytes(tokens.last(1));
    send(false);
    return false;
  };
  const Clock::time_point start = Clock::now();
  generator.generate(
      {&prompt, 1}, std::vector<size_t>{0},
      {.max_tokens = max_tokens,
       .reach = schedule.longest(),
       .sampling = sampling_of(options.decoding, options.common.seed),
       .ends = on_token,
       .on_completion = [&](size_t /*prompt*/, Completion done) { result.completion = std::move(done); }});
  // The first token waits for the weights and the prefill, so it counts for the speed only if there is no other.
  const int64_t count = std::ssize(result.completion.tokens);
  const std::chrono::duration<double> seconds = Clock::now() - (count > 1 ? first_token : start);
  result.tokens_per_second = static_cast<double>(std::max<int64_t>(count - 1, 1)) / seconds.count();
  result.reached_eos = std::ranges::count(eos, result.completion.tokens.back()) > 0;
  send(true);
  if (!generator.keeps_all_weights())
    warnings.push_back(fmt::format("the model does not fit in {}memory, so part of it was read again for each token",
                                   current_device() != nullptr ? "the GPU's " : ""));
  return result;
}

}  // namespace

Report generate(const GenerateOptions& options) {
  constexpr int64_t kDefaultTokens = 128;
  Resources resources(options.common, Resources::Work::kInference);
  check_decoding(options.decoding);
  require_within("--max-tokens", options.max_tokens, 1, INT32_MAX);
  if (options.prompt.empty() || !is_utf8(options.prompt)) {
    refuse_option("--prompt", options.prompt.empty() ? "it is required" : "it is not UTF-8",
                  "give the text to continue, in UTF-8");
  }

  std::vector<std::string> warnings;
  const Checkpoint checkpoint =
      open_runnable({options.model, options.revision, options.common.progress}, options.decoding, warnings).checkpoint;
  const Model& model = checkpoint.model;
  const Tokenizer tokenizer = Tokenizer::load(checkpoint.folder);

  Prompt prompt{tokenizer.encode(options.prompt)};
  fit_prompt(prompt.tokens, tokenizer, INT64_MAX, model.vocabulary);
  if (prompt.tokens.empty()) refuse_option("--prompt", "it gives no tokens", "give other text");
  const int64_t max_tokens = room_for_output(options.max_tokens > 0 ? options.max_tokens : kDefaultTokens,
                                             std::ssize(prompt.tokens), model.context, warnings);
  if (fit_prompt(prompt.tokens, tokenizer, model.context - max_tokens, model.vocabulary)) {
    warnings.push_back(
        fmt::format("the prompt does not fit the model's context with its output, and keeps its last {} tokens",
                    prompt.tokens.size()));
  }

  const GeneratedText generated =
      stream_text(options, checkpoint, tokenizer.detokenizer(), prompt, max_tokens, resources, warnings);
  return generation_report(generated, options.decoding, resources, warnings);
}

}  // namespace tare
