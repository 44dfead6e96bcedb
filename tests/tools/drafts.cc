// For the oracle tests: tare_drafts FOLDER mtp|EAGLE_FOLDER MAX_TOKENS ID... prints the `tokens` that it generates in
// F32, and the `drafts` on the way, each a position and its logits. The prompt forks from a start that it shares with
// another.
#include <fmt/format.h>

#include <span>
#include <string>

#include "pipeline/evaluate/text_generator.h"
#include "pipeline/options/resources.h"

namespace tare {
namespace {

Json watch_drafts(std::span<char*> arguments) {
  const Checkpoint checkpoint = open_checkpoint(arguments[1]);
  const std::string head = arguments[2];
  const int64_t max_tokens = std::stoi(arguments[3]);
  std::vector<Prompt> prompts(2, {.group = 0});
  for (const char* token : arguments.subspan(4)) prompts[0].tokens.push_back(std::stoi(token));
  prompts[1].tokens = {prompts[0].tokens.begin(), prompts[0].tokens.end() - 3};

  const Resources resources({.compute = "f32"}, Resources::Work::kInference);
  const Schedule schedule(checkpoint.inventory, prompts, max_tokens, 1);
  const DecodingOptions options{.speculate = head == "mtp" ? "mtp" : "eagle", .draft = head == "mtp" ? "" : head};
  JsonArray drafts;
  Completion completion;
  TextGenerator(checkpoint, options, schedule, resources, {})
      .generate(prompts, std::vector<size_t>{0},
                {.max_tokens = max_tokens,
                 .reach = schedule.longest(),
                 .on_completion = [&](size_t /*prompt*/, Completion done) { completion = std::move(done); },
                 .watcher =
                     [&](int64_t position, std::span<const float> logits) {
                       drafts.emplace_back(JsonArray{position, std::vector<double>(logits.begin(), logits.end())});
                     }});
  return JsonObject{{"tokens", completion.tokens}, {"accepted", completion.accepted}, {"drafts", drafts}};
}

}  // namespace
}  // namespace tare

int main(int count, char** arguments) try {
  if (count < 9) throw std::invalid_argument("usage: tare_drafts FOLDER mtp|EAGLE_FOLDER MAX_TOKENS ID...");
  fmt::println("{}", tare::dump_json(tare::watch_drafts({arguments, static_cast<size_t>(count)})));
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 2;
}
