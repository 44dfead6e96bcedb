// For the oracle tests: tare_steps FOLDER COMPUTE OUT ID... writes what tare_logits does, but goes token by token,
// beside another sequence, through forks, and with wrong tokens that are rolled back.
#include <fmt/format.h>

#include <span>
#include <string>

#include "eval/decoder.h"
#include "kernels/convert.h"
#include "layouts/checkpoint.h"
#include "pipeline/options/resources.h"

namespace tare {
namespace {

void write_logits(std::span<char*> arguments) {
  const Checkpoint checkpoint = open_checkpoint(arguments[1]);
  const Resources resources({.compute = arguments[2]}, Resources::Work::kInference);
  const DType compute = resources.compute;
  std::vector<int32_t> tokens;
  for (const char* token : arguments.subspan(4)) tokens.push_back(std::stoi(token));
  const int64_t length = std::ssize(tokens);
  int64_t room = INT64_MAX;
  Decoder decoder(checkpoint.model, *checkpoint.weights, compute, room);
  Buffer buffer;
  const Matrix logits = buffer.device_matrix(length, checkpoint.model.vocabulary);

  SequenceState state(length);
  for (int64_t position = 0; position < length;) {
    const int64_t count = std::min<int64_t>(position == 40 ? 11 : 1, length - position);
    const int64_t wrong = std::min(position % 4, length - position - count);
    SequenceState fork(state);
    Batch batch{.tokens = {7}, .sequences = {{0, 1}, {1, count + wrong}}, .states = {&fork, &state}};
    batch.tokens.insert(batch.tokens.end(), tokens.begin() + position, tokens.begin() + position + count);
    batch.tokens.resize(1 + count + wrong, 5);
    fork.settle(position + 1);
    state.settle(position + (position % 3 == 0 ? 0 : count));
    decoder.logits(decoder.run(batch).with_rows({1, count}), logits.with_rows({position, count}));
    state.roll_back(position += count);
    if (position % 5 == 0) state = SequenceState(state);
  }
  Buffer downloaded;
  const ConstMatrix result = to_host(logits, downloaded);
  File::create(arguments[3]).write(0, as_rows(result.data, result.rows, result.cols).bytes());
}

}  // namespace
}  // namespace tare

int main(int count, char** arguments) try {
  if (count < 5) throw std::invalid_argument("usage: tare_steps FOLDER COMPUTE OUT ID...");
  tare::write_logits({arguments, static_cast<size_t>(count)});
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 2;
}
