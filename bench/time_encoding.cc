// tare_time_encoding FILE ALGO prints the seconds that `--method max` takes for the matrix in a safetensors file, from
// its values in memory to its codes and scales in memory.
#include <fmt/format.h>

#include "base/stopwatch.h"
#include "formats/scheme.h"
#include "io/safetensors.h"
#include "kernels/convert.h"
#include "methods/scale_search.h"

int main(int count, char** arguments) try {
  using namespace tare;
  const Scheme* scheme = count == 3 ? find_scheme(arguments[2]) : nullptr;
  if (scheme == nullptr) throw std::invalid_argument("usage: tare_time_encoding FILE ALGO");
  const File file = File::open(arguments[1]);
  const StoredTensor tensor = read_header(file).at(0);
  Buffer values;
  file.read(tensor.offset, values.resize(tensor.info.bytes()));
  const FloatRows weights{tensor.info.dtype, values.bytes().data(), tensor.info.shape.at(0), tensor.info.shape.at(1)};
  QuantizedTensor codes;
  fmt::println("{}",
               best_seconds(10, [&] { encode(weights, round_by_max({{amax(weights)}}, scheme->weights)[0], codes); }));
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 2;
}
