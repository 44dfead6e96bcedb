#include <fmt/format.h>

#include <algorithm>
#include <chrono>

#include "base/strings.h"
#include "jobs/runner.h"
#include "jobs/running.h"
#include "pipeline/options/option_checks.h"
#include "pipeline/options/resources.h"
#include "report/summary.h"
#include "tare/tare.h"
#include "text/unicode.h"

namespace tare {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int64_t kDefaultTokens = 128;

// The prompt keeps at least half of the context, or all that it needs.
int64_t room_for_output(int64_t wanted, int64_t prompt, int64_t context, std::vector<std::string>& warnings) {
  if (context < 2)
    throw Error({.file = "config.json", .cause = "the model's context has room for no output", .remedy = "correct it"});
  const int64_t room = std::min(wanted, context - std::min(prompt, divide_up(context, 2)));
  if (room < wanted)
    warnings.push_back(fmt::format("the model's context of {} leaves room for {} new tokens", context, room));
  return room;
}

}  // namespace

Report generate(const GenerateOptions& options) {
  const Resources resources(options.common);
  check_decoding(options.decoding);
  require_within("--max-tokens", options.max_tokens, 1, INT32_MAX);
  if (options.prompt.empty() || !is_utf8(options.prompt)) {
    throw Error({.place = "--prompt",
                 .cause = options.prompt.empty() ? "it is required" : "it is not UTF-8",
                 .remedy = "give the text to continue, in UTF-8"});
  }
  std::vector<std::string> warnings;
  const Checkpoint checkpoint =
      open_runnable({options.model, options.revision, options.common.progress}, options.decoding, warnings).checkpoint;
  const Tokenizer tokenizer = Tokenizer::load(checkpoint.folder);
  const Detokenizer detokenizer = tokenizer.detokenizer();
  const int64_t context = checkpoint.model.context;
  std::vector<Prompt> prompts{{tokenizer.encode(options.prompt)}};
  std::vector<int32_t>& prompt = prompts[0].tokens;
  finish_prompt(prompt, tokenizer, INT64_MAX, checkpoint);
  if (prompt.empty()) throw Error({.place = "--prompt", .cause = "it gives no tokens", .remedy = "give other text"});
  const int64_t max_tokens = room_for_output(options.max_tokens > 0 ? options.max_tokens : kDefaultTokens,
                                             std::ssize(prompt), context, warnings);
  if (finish_prompt(prompt, tokenizer, context - max_tokens, checkpoint)) {
    warnings.push_back(fmt::format(
        "the prompt does not fit the model's context with its output, and keeps its last {} tokens", prompt.size()));
  }

  const std::vector<int32_t> ends = end_tokens(checkpoint);
  std::string text;
  std::string unfinished;
  const auto show = [&](bool to_the_end) {
    const std::string piece = take_characters(unfinished, to_the_end);
    text += piece;
    if (options.on_text && !piece.empty()) options.on_text(piece);
  };
  Clock::time_point first_token;
  Completion completion;
  const Schedule schedule(checkpoint.inventory, prompts, max_tokens, 1);
  Runner runner(checkpoint, options.decoding, schedule, resources, options.common.progress);
  const Clock::time_point start = Clock::now();
  runner.generate(prompts, std::vector<size_t>{0},
                  {.max_tokens = max_tokens,
                   .reach = schedule.longest(),
                   .sampling = sampling_of(options.decoding, options.common.seed),
                   .ends =
                       [&](std::span<const int32_t> tokens) {
                         if (tokens.size() == 1) first_token = Clock::now();
                         if (std::ranges::count(ends, tokens.back()) > 0) return true;
                         unfinished += detokenizer.bytes(tokens.last(1));
                         show(false);
                         return false;
                       },
                   .on_completion = [&](size_t /*prompt*/, Completion done) { completion = std::move(done); }});
  // The first token waits for the weights and the prompt, so it counts only where there is no other.
  const int64_t count = std::ssize(completion.tokens);
  const std::chrono::duration<double> seconds = Clock::now() - (count > 1 ? first_token : start);
  const double speed = static_cast<double>(std::max<int64_t>(count - 1, 1)) / seconds.count();
  show(true);

  if (!runner.keeps_all_weights())
    warnings.emplace_back("the model does not fit in memory, so part of it was read again for each token");
  Json json = JsonObject{{"report_version", kReportVersion},
                         {"text", text},
                         {"tokens", count},
                         {"token_ids", completion.tokens},
                         {"prompt_tokens", prompt.size()},
                         {"finish_reason", std::ranges::count(ends, completion.tokens.back()) > 0 ? "stop" : "length"},
                         {"tokens_per_second", speed},
                         {"compute", lower_case(dtype_name(resources.compute))}};
  std::string summary =
      summary_line("generated", fmt::format("{} token{}, {:.1f} per second", count, count == 1 ? "" : "s", speed));
  summary += report_speculation(options.decoding, completion.drafted, completion.accepted, json);
  json["warnings"] = warnings;
  return {dump_json(json, 2), summary, warnings};
}

}  // namespace tare
