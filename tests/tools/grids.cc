// For the oracle tests. Each command writes into FOLDER:
//   tare_grids e4m3|e2m1 FOLDER IN   TARGET.codes, .decoded and .rounded for the F32 values in IN, with scales of 1
//   tare_grids decode FOLDER IN      TARGET.decoded for the E4M3 codes in IN
//   tare_grids BF16|F16 FOLDER IN    TARGET.narrow, and .wide for those widened again
//   tare_grids shards FOLDER MODEL SHARD_BYTES   a copy of the model's tensors
#include <hwy/targets.h>

#include <cstdio>
#include <stdexcept>

#include "base/sizes.h"
#include "io/shard_reader.h"
#include "io/shard_writer.h"
#include "kernels/convert.h"
#include "kernels/rounding.h"

namespace tare {
namespace {

void save(const std::string& stem, const char* extension, std::span<const std::byte> bytes) {
  File::create(stem + extension).write(0, bytes);
}

void write_results(std::string_view command, std::span<const std::byte> in, const std::string& stem) {
  const ConstMatrix values{reinterpret_cast<const float*>(in.data()), 1, std::ssize(in) / 4};
  QuantizedTensor tensor;
  Buffer buffer;
  if (const std::optional<DType> dtype = find_dtype(command)) {
    const FloatRows narrow = convert(values, *dtype, buffer);
    Buffer wide;
    save(stem, ".narrow", narrow.bytes());
    save(stem, ".wide", convert(narrow, DType::kF32, wide).bytes());
    return;
  }
  if (command == "decode") {
    tensor.reshape(kFp8, 1, std::ssize(in));
    std::ranges::copy(in, tensor.codes.bytes().begin());
  } else {
    const Format format{.element = command == "e2m1" ? kE2M1 : kE4M3};
    encode(as_rows(values.data, 1, values.cols), {.format = format}, tensor);
    save(stem, ".codes", tensor.codes.bytes());
    round_values(values, {.format = format}, 1, buffer.matrix(1, values.cols));
    save(stem, ".rounded", buffer.bytes());
  }
  save(stem, ".decoded", decode(tensor, 1, DType::kF32, buffer).bytes());
}

void copy_tensors(const Path& from, const Path& to, int64_t shard_bytes) {
  const TensorSet reader = read_shards(from);
  ShardWriter writer(to, plan_shards(reader.tensors(), shard_bytes));
  Buffer buffer;
  for (const TensorInfo& tensor : reader.tensors()) {
    reader.read(tensor.name, 0, buffer.resize(tensor.bytes()));
    writer.write(tensor.name, 0, buffer.bytes());
  }
  writer.finish();
}

}  // namespace
}  // namespace tare

int main(int count, char** arguments) try {
  if (count == 5 && std::string_view(arguments[1]) == "shards") {
    tare::copy_tensors(arguments[3], arguments[2], std::stoll(arguments[4]));
    return 0;
  }
  if (count != 4) throw std::invalid_argument("usage: tare_grids COMMAND FOLDER IN [SHARD_BYTES]");
  const std::string in = tare::read_file(arguments[3], tare::kGiB);
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    tare::write_results(arguments[1], std::as_bytes(std::span(in)), tare::Path(arguments[2]) / hwy::TargetName(target));
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 2;
}
