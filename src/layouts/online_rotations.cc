#include "layouts/online_rotations.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <mutex>
#include <ranges>

#include "base/lists.h"
#include "kernels/algebra.h"
#include "kernels/convert.h"
#include "model/conventions.h"

namespace tare {

// A stored matrix of 1 and -1, which is read when it is first needed. A row of activations is multiplied by it, and
// divided by the root of its size.
class OnlineRotations::Hadamard {
 public:
  explicit Hadamard(StoredPart stored) : stored_(std::move(stored)), size_(stored_.tensor.shape[0]) {}

  // Replaces each run of a row by its product with the matrix, or with its transpose.
  void rotate_rows(Matrix values, bool transposed) {
    const Matrix runs{values.data, values.rows * values.cols / size_, size_};
    Buffer memory;
    const Matrix rotated = memory.matrix(runs.rows, size_);
    (transposed ? multiply_by_transposed : multiply)(runs, matrix(), rotated);
    copy_into(rotated, runs);
  }

  void rotate_columns(Matrix values, bool transposed) {
    Buffer memory;
    const Matrix columns = memory.matrix(values.cols, values.rows);
    const auto bytes = [](Matrix floats) { return reinterpret_cast<std::byte*>(floats.data); };
    transpose(bytes(values), values.rows, values.cols, sizeof(float), bytes(columns));
    rotate_rows(columns, transposed);
    transpose(bytes(columns), values.cols, values.rows, sizeof(float), bytes(values));
  }

 private:
  std::vector<float> read_row(int64_t row) const {
    if (stored_.tensor.dtype != DType::kF64) return stored_.values({row * size_, size_});
    std::vector<double> wide(size_);
    stored_.read(row * size_ * dtype_bytes(DType::kF64), std::as_writable_bytes(std::span(wide)));
    return {wide.begin(), wide.end()};
  }

  ConstMatrix matrix() {
    const std::scoped_lock lock(mutex_);
    const float unit = 1 / std::sqrt(static_cast<float>(size_));
    values_.reserve(size_ * size_);
    for (int64_t row = std::ssize(values_) / size_; row < size_; ++row) {
      const std::vector<float> signs = read_row(row);
      if (std::ranges::any_of(signs, [](float sign) { return std::abs(sign) != 1; })) {
        throw Error(stored_.problem("a Hadamard matrix holds only 1 and -1, but this one has other values"));
      }
      for (const float sign : signs) values_.push_back(sign * unit);
    }
    return {values_.data(), size_, size_};
  }

  StoredPart stored_;
  int64_t size_;
  std::mutex mutex_;
  std::vector<float> values_;
};

bool OnlineRotations::Use::covers(const std::string& module) const {
  const ModuleName name(module);
  const auto matches = [&](const Pattern& pattern) { return pattern.matches(name); };
  if (std::ranges::any_of(ignored, matches)) return false;
  return targets.empty() ? !names_embedding(leaf_of(module)) : std::ranges::any_of(targets, matches);
}

OnlineRotations::OnlineRotations(Declaration& declaration, TensorSet& tensors, const Complain& complain)
    : declaration_(declaration), tensors_(tensors), complain_(complain) {
  for (const OnlineRotation& rotation : declaration.rotations) {
    uses_.push_back({&rotation,
                     {rotation.targets.begin(), rotation.targets.end()},
                     {rotation.ignored.begin(), rotation.ignored.end()}});
    const std::string ending = fmt::format(".{}_{}.weight", rotation.name, rotation.on_outputs ? "output" : "input");
    for (const std::string& name : mapped(tensors.tensors(), &TensorInfo::name)) {
      if (!name.ends_with(ending)) continue;
      auto [info, read] = tensors.take(name);
      const StoredPart stored{{Content::kOther, std::move(info)}, std::move(read)};
      const auto& [_, dtype, shape, file] = stored.tensor;
      if ((dtype == DType::kF64 || is_plain_float(dtype)) && shape.size() == 2 && shape[0] == shape[1]) {
        matrices_.try_emplace({rotation.name, shape[0]}, std::make_shared<Hadamard>(stored));
      } else {
        complain(stored.problem(
            fmt::format("it is {} {}, but a rotation is a square of floats", dtype_name(dtype), format_shape(shape))));
      }
    }
  }
}

void OnlineRotations::fold_into(PackedLinear& linear) {
  const MatrixSpec& matrix = linear.matrix;
  std::vector<bool> sides;
  for (const Use& use : uses_) {
    if (!linear.readable || !use.covers(matrix.module)) continue;
    if (matrix.stacked > 0 || contains(sides, use.rotation->on_outputs) || names_embedding(leaf_of(matrix.module))) {
      return refuse(matrix.module, "tare folds one rotation into each side of a single linear");
    }
    sides.push_back(use.rotation->on_outputs);
    fold(*use.rotation, linear);
  }
  if (!sides.empty() && linear.scheme.inputs && declaration_.unemulated.empty()) {
    declaration_.cannot_run("transform_config",
                            "tare does not round the inputs of a linear that is rotated at run time");
  }
}

// With x as a row, the linear computes x R W' on its inputs' side, and (x W' + b) R on its outputs'.
void OnlineRotations::fold(const OnlineRotation& rotation, PackedLinear& linear) {
  const MatrixSpec& matrix = linear.matrix;
  const int64_t channels = rotation.on_outputs ? matrix.rows : matrix.cols;
  const int64_t size = rotation.size > 0 ? rotation.size : channels;
  const auto found = matrices_.find({rotation.name, size});
  if (found == matrices_.end() || channels % size != 0) {
    linear.readable = false;
    return complain_(
        {.file = linear.codes_tensor().file,
         .place = matrix.module,
         .cause = fmt::format("no stored matrix of the rotation {} fits its {} channels", rotation.name, channels),
         .remedy = kExportAgain});
  }
  const std::shared_ptr<Hadamard> hadamard = found->second;
  const bool inverse = rotation.inverse;
  if (!rotation.on_outputs) {
    linear.folds.emplace_back([=](Range /*rows*/, Matrix weights) { hadamard->rotate_rows(weights, !inverse); });
    return;
  }
  if (matrix.bands()[0].count % size != 0) {
    return refuse(matrix.module, "tare folds a rotation of this many outputs only if its blocks divide 128");
  }
  linear.folds.emplace_back([=](Range /*rows*/, Matrix weights) { hadamard->rotate_columns(weights, inverse); });
  const TensorInfo* bias = tensors_.find(matrix.name("bias"));
  if (bias == nullptr || !is_plain_float(bias->dtype) || bias->shape != Shape{channels}) return;
  auto [info, read] = tensors_.take(matrix.name("bias"));
  const StoredPart stored{{Content::kOther, info}, std::move(read)};
  tensors_.add(std::move(info), [=](int64_t offset, std::span<std::byte> bytes) {
    std::vector<float> values = stored.values();
    const Matrix row{values.data(), 1, channels};
    hadamard->rotate_rows(row, inverse);
    Buffer narrow;
    std::ranges::copy(convert(row, stored.tensor.dtype, narrow).bytes().subspan(offset, bytes.size()), bytes.begin());
  });
}

// A checkpoint does not say which of its float matrices belong to the class Linear.
void OnlineRotations::check_floats(const PackedSet& packed) {
  for (const Use& use : uses_) {
    for (const TensorInfo& tensor : tensors_.tensors()) {
      if (tensor.shape.size() != 2 || leaf_of(tensor.name) != "weight" || packed.stands_for_codes(tensor.name))
        continue;
      const std::string module = parent_of(tensor.name);
      if (use.covers(module)) return refuse(module, "tare folds a rotation at run time only into a quantized linear");
    }
  }
}

int64_t OnlineRotations::memory() const {
  int64_t bytes = 0;
  for (const auto& [name, size] : matrices_ | std::views::keys) bytes += size * size * dtype_bytes(DType::kF32);
  return bytes;
}

void OnlineRotations::refuse(const std::string& module, const std::string& cause) {
  declaration_.changes_basis = true;
  if (contains(mapped(declaration_.unsupported, &Problem::cause), cause)) return;
  declaration_.unsupported.push_back(
      {.file = declaration_.file, .place = module, .cause = cause, .remedy = "use the unquantized model"});
}

}  // namespace tare
