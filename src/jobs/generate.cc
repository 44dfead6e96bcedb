// tare generate: continues a prompt, or holds a chat.
#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <optional>

#include "base/option_errors.h"
#include "base/strings.h"
#include "eval/tasks/prompts.h"
#include "pipeline/evaluate/runnable_model.h"
#include "pipeline/evaluate/text_generator.h"
#include "pipeline/options/option_checks.h"
#include "report/evaluate_report.h"
#include "tare/tare.h"
#include "text/chat/chat_template.h"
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
    add_once(warnings, fmt::format("the model's context of {} leaves room for {} new tokens", context, room));
  return room;
}

// Continues one prompt after another, with the weights loaded once for as long as their sequences fit its schedule.
class Speaker {
 public:
  Speaker(const GenerateOptions& options, const Checkpoint& checkpoint, Resources& resources,
          std::vector<std::string>& warnings)
      : options_(options),
        checkpoint_(checkpoint),
        tokenizer_(Tokenizer::load(checkpoint.folder)),
        eos_(eos_tokens(checkpoint)),
        resources_(resources),
        warnings_(warnings) {}

  void also_end_at(const std::string& token) {
    if (const std::vector<int32_t> ids = tokenizer_.encode(token); ids.size() == 1) eos_.push_back(ids[0]);
  }
  // Whether the text would be continued without being truncated. One token is left for a BOS.
  bool has_room_for(const std::string& text) const {
    const int64_t context = checkpoint_.model.context;
    return std::ssize(tokenizer_.encode(text)) < std::max(context - wanted_tokens(), divide_up(context, 2));
  }
  GeneratedText go_on(const std::string& text);

 private:
  int64_t wanted_tokens() const { return options_.max_tokens > 0 ? options_.max_tokens : options_.chat ? 1024 : 128; }
  void make_room(int64_t prompt_tokens, int64_t max_tokens);
  GeneratedText stream_text(const Prompt& prompt, int64_t max_tokens);

  const GenerateOptions& options_;
  const Checkpoint& checkpoint_;
  Tokenizer tokenizer_;
  std::vector<int32_t> eos_;
  Resources& resources_;
  std::vector<std::string>& warnings_;
  int64_t planned_prompt_ = 0;
  int64_t planned_output_ = 0;
  std::optional<Schedule> schedule_;
  std::optional<TextGenerator> generator_;
};

// A chat that may go on gets room for twice its length, so that the weights are seldom loaded again.
void Speaker::make_room(int64_t prompt_tokens, int64_t max_tokens) {
  constexpr int64_t kUsualChat = 1024;
  if (prompt_tokens <= planned_prompt_ && max_tokens <= planned_output_) return;
  planned_output_ = max_tokens;
  const int64_t ahead = options_.next_turn ? std::max(2 * prompt_tokens, kUsualChat) : 0;
  planned_prompt_ = std::max(prompt_tokens, std::min(ahead, checkpoint_.model.context - max_tokens));
  generator_.reset();
  const Prompt longest{std::vector<int32_t>(planned_prompt_)};
  const Schedule& schedule = schedule_.emplace(checkpoint_.inventory, std::span(&longest, 1), max_tokens, 1);
  resources_.fit([&] { return generating_memory(checkpoint_, options_.decoding, schedule, resources_.compute); },
                 checkpoint_.inventory, warnings_);
  resources_.announce(warnings_);
  generator_.emplace(checkpoint_, options_.decoding, schedule, resources_, options_.common.progress);
}

// Sends the text to options.on_text as it comes.
GeneratedText Speaker::stream_text(const Prompt& prompt, int64_t max_tokens) {
  using Clock = std::chrono::steady_clock;
  make_room(std::ssize(prompt.tokens), max_tokens);
  expect(generator_.has_value());
  const Detokenizer detokenizer = tokenizer_.detokenizer();
  GeneratedText result{.prompt_tokens = std::ssize(prompt.tokens)};
  std::string pending;  // A token may end in the middle of a UTF-8 character.
  const auto send = [&](bool is_last) {
    const std::string piece = take_characters(pending, is_last);
    result.text += piece;
    if (options_.on_text && !piece.empty()) options_.on_text(piece);
  };
  Clock::time_point first_token;
  const auto on_token = [&](std::span<const int32_t> tokens) {
    if (tokens.size() == 1) first_token = Clock::now();
    if (contains(eos_, tokens.back())) return true;
    pending += detokenizer.bytes(tokens.last(1));
    send(false);
    return false;
  };
  const Clock::time_point start = Clock::now();
  generator_->generate(
      {&prompt, 1}, std::vector<size_t>{0},
      {.max_tokens = max_tokens,
       .reach = std::ssize(prompt.tokens) + max_tokens,
       .sampling = sampling_of(options_.decoding, options_.common.seed),
       .ends = on_token,
       .on_completion = [&](size_t /*prompt*/, Completion done) { result.completion = std::move(done); }});
  // The first token waits for the weights and the prefill, so it counts for the speed only if there is no other.
  const int64_t count = std::ssize(result.completion.tokens);
  const std::chrono::duration<double> seconds = Clock::now() - (count > 1 ? first_token : start);
  result.tokens_per_second = static_cast<double>(std::max<int64_t>(count - 1, 1)) / seconds.count();
  result.reached_eos = contains(eos_, result.completion.tokens.back());
  send(true);
  if (!generator_->keeps_all_weights())
    add_once(warnings_, fmt::format("the model does not fit in {}memory, so part of it was read again for each token",
                                    current_device() != nullptr ? "the GPU's " : ""));
  return result;
}

GeneratedText Speaker::go_on(const std::string& text) {
  const Model& model = checkpoint_.model;
  Prompt prompt{tokenizer_.encode(text)};
  fit_prompt(prompt.tokens, tokenizer_, INT64_MAX, model.vocabulary);
  if (prompt.tokens.empty()) refuse_option("--prompt", "it gives no tokens", "give other text");
  const int64_t max_tokens = room_for_output(wanted_tokens(), std::ssize(prompt.tokens), model.context, warnings_);
  if (fit_prompt(prompt.tokens, tokenizer_, model.context - max_tokens, model.vocabulary)) {
    add_once(warnings_,
             fmt::format("the prompt does not fit the model's context with its output, and keeps its last {} tokens",
                         prompt.tokens.size()));
  }
  return stream_text(prompt, max_tokens);
}

// Each turn is rendered and run from the chat's start, since templates may rewrite earlier turns.
GeneratedText hold_chat(const GenerateOptions& options, const Path& folder, Speaker& speaker,
                        std::vector<std::string>& warnings) {
  ChatTemplate format(folder);
  speaker.also_end_at(format.end_token());
  std::vector<Turn> chat;
  if (!options.system.empty()) chat.push_back({"system", options.system});
  const auto first = std::ssize(chat);
  std::vector<Turn> remembered = chat;
  // A template that cannot work is refused before the user has typed anything.
  remembered.push_back({"user", "?"});
  format.prompt(remembered);
  remembered.pop_back();

  const auto next_turn = [&] { return options.next_turn ? options.next_turn() : std::nullopt; };
  GeneratedText answer;
  for (auto turn = options.prompt.empty() ? next_turn() : options.prompt; turn; turn = next_turn()) {
    if (!is_utf8(*turn)) refuse_option("--chat", "a turn is not UTF-8", "give the text in UTF-8");
    if (is_blank(source_of(*turn))) continue;
    remembered.push_back({"user", *turn});
    while (std::ssize(remembered) > first + 1 && !speaker.has_room_for(format.prompt(remembered))) {
      remembered.erase(remembered.begin() + first, remembered.begin() + first + 2);
      add_once(warnings, "the chat outgrew the model's context, so its first turns were left out");
    }
    answer = speaker.go_on(format.prompt(remembered));
    remembered.push_back({"assistant", answer.text});
    append(chat, std::span(remembered).last(2));
  }
  if (std::ssize(chat) == first)
    refuse_option("--chat", "the user said nothing", "give --prompt, or lines on standard input");
  answer.chat = std::move(chat);
  return answer;
}

}  // namespace

Report generate(const GenerateOptions& options) {
  Resources resources(options.common, Resources::Work::kInference);
  check_decoding(options.decoding);
  check_chat(options.chat, options.system);
  require_within("--max-tokens", options.max_tokens, 1, INT32_MAX);
  if ((options.prompt.empty() && !options.chat) || !is_utf8(options.prompt)) {
    refuse_option("--prompt", options.prompt.empty() ? "it is required" : "it is not UTF-8",
                  "give the text to continue, in UTF-8");
  }

  std::vector<std::string> warnings;
  const Checkpoint checkpoint =
      open_runnable({options.model, options.revision, options.common.progress}, options.decoding, warnings).checkpoint;
  Speaker speaker(options, checkpoint, resources, warnings);
  const GeneratedText generated =
      options.chat ? hold_chat(options, checkpoint.folder, speaker, warnings) : speaker.go_on(options.prompt);
  return generation_report(generated, options.decoding, resources, warnings);
}

}  // namespace tare
