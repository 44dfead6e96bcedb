// For the oracle tests: tare_weights MODEL FOLDER writes each tensor as tare reads it, in F32, to a file of its name.

#include <cstdio>
#include <span>

#include "layouts/checkpoint.h"
#include "model/weights.h"

int main(int count, char** words) try {
  const std::span<char*> arguments(words, count);
  const tare::Checkpoint checkpoint = tare::open_checkpoint(arguments[1]);
  for (const tare::TensorInfo& tensor : checkpoint.weights->tensors()) {
    const std::vector<float> values = tare::read_vector(*checkpoint.weights, tensor.name);
    tare::File::create(tare::Path(arguments[2]) / tensor.name).write(0, std::as_bytes(std::span(values)));
  }
  return 0;
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);  // NOLINT(cert-err33-c): nothing is left to report a failure to.
  return 2;
}
