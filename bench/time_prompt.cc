// tare_time_prompt FOLDER TOKENS prints the seconds from a prompt's ids to its last token's logits, with the weights
// in memory.
#include <fmt/format.h>

#include <numeric>

#include "base/stopwatch.h"
#include "layouts/checkpoint.h"
#include "model/pass.h"

int main(int count, char** arguments) try {
  using namespace tare;
  if (count != 3) throw std::invalid_argument("usage: tare_time_prompt FOLDER TOKENS");
  const Checkpoint checkpoint = open_checkpoint(arguments[1]);
  const Model& model = checkpoint.model;
  Batch batch{.tokens = std::vector<int32_t>(std::stoul(arguments[2]))};
  std::iota(batch.tokens.begin(), batch.tokens.end(), 0);
  batch.sequences = {{0, batch.size()}};

  Weights weights(*checkpoint.weights, has_fast_bf16() ? DType::kBf16 : DType::kF32);
  Pass pass(weights);
  const auto run_prompt = [&] {
    Pass::Scratch scratch(pass);
    const Matrix stream = scratch.matrix(batch.size(), model.stream_width());
    model.embed(pass, batch, stream);
    for (size_t index = 0; index < model.layers.size(); ++index) {
      for (const Branch& branch : model.layers[index]) branch.forward(model.layer_scope(index), pass, batch, stream);
    }
    const Matrix last = scratch.matrix(1, model.embedding_width);
    model.finish(pass, stream.with_rows({batch.size() - 1, 1}).with_cols({0, model.width}), last);
    pass.project({Role::kHead, {model.head()}}, last, {scratch.matrix(1, model.vocabulary)});
  };
  fmt::println("{}", best_seconds(5, run_prompt));
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 2;
}
