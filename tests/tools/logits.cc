// For the oracle tests: tare_logits FOLDER COMPUTE OUT ID... writes one sequence's logits as F32 [tokens, vocabulary].
#include <fmt/format.h>

#include <span>
#include <string>

#include "eval/metrics.h"
#include "kernels/convert.h"
#include "kernels/rows.h"
#include "model/linear.h"
#include "pipeline/options/resources.h"
#include "pipeline/run/layer_loop.h"

namespace tare {
namespace {

void write_logits(std::span<char*> arguments) {
  const Checkpoint checkpoint = open_checkpoint(arguments[1]);
  const Resources resources({.compute = arguments[2]}, Resources::Work::kInference);
  const DType compute = resources.compute;
  std::vector<int32_t> tokens;
  for (const char* token : arguments.subspan(4)) tokens.push_back(std::stoi(token));
  const std::vector<Batch> batches = make_batches({tokens});
  StoreLimits limits{.memory = INT64_MAX};
  LayerLoop loop(checkpoint, batches, compute, limits);
  loop.run({}, nullptr, "");
  loop.finish();

  const MatrixSpec matrix = checkpoint.model.head();
  LinearMemory memory;
  Buffer logits;
  Buffer spilled;
  const Matrix rows = logits.device_matrix(std::ssize(tokens), matrix.rows);
  const Linear head(*checkpoint.weights, matrix, {0, matrix.rows}, head_compute(*checkpoint.weights, matrix, compute),
                    memory);
  head.multiply(head.prepare(loop.final_states(0, spilled), memory.staging, memory.converted), {}, rows);
  if (checkpoint.model.logit_cap != 0) soft_cap(rows, static_cast<float>(checkpoint.model.logit_cap));
  Buffer downloaded;
  const ConstMatrix result = to_host(rows, downloaded);
  File::create(arguments[3]).write(0, as_rows(result.data, result.rows, result.cols).bytes());
}

}  // namespace
}  // namespace tare

int main(int count, char** arguments) try {
  if (count < 5) throw std::invalid_argument("usage: tare_logits FOLDER COMPUTE OUT ID...");
  tare::write_logits({arguments, static_cast<size_t>(count)});
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 2;
}
