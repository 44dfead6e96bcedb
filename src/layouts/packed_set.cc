#include "layouts/packed_set.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>

#include "kernels/convert.h"
#include "layouts/layout.h"
#include "layouts/online_rotations.h"
#include "model/conventions.h"

namespace tare {
namespace {

bool names_cache_scale(const std::string& name) {
  const std::string leaf = leaf_of(name);
  return names_kv_scale(name) || leaf == "q_scale" || leaf == "prob_scale";
}

// Works out a matrix's size from the shape of its packed codes.
void size_from_codes(const Part& codes, const Shape& stored, MatrixSpec& matrix) {
  const Shape grid(stored.begin() + (matrix.stacked > 0 ? 1 : 0), stored.end());
  int64_t rows = grid[0];
  int64_t cols = element_count(grid) / rows;
  if (codes.packing.transposed) std::swap(rows, cols);
  int64_t& packed = codes.packing.across_rows ? rows : cols;
  packed = packed * dtype_bits(codes.tensor.dtype) / codes.packing.bits;
  matrix.rows = rows * std::max<int64_t>(matrix.stacked, 1);
  matrix.cols = cols;
}

// Says why a matrix of this size cannot be packed. Empty if it can.
std::string misfit(const MatrixSpec& matrix, const Part& codes, const Format& format) {
  const int64_t step = codes.packing.order == Packing::Order::kInterleaved ? 64 : 8 / format.element.storage_bits;
  if (matrix.cols % step != 0) return fmt::format("its {} inputs cannot be packed", matrix.cols);
  if (!format.is_microscaled() || matrix.cols % format.block == 0) return "";
  return fmt::format("its {} inputs do not divide into blocks of {}", matrix.cols, format.block);
}

class PackedSetBuilder {
 public:
  PackedSetBuilder(Declaration& declaration, DType float_type, TensorSet& tensors, const Complain& complain)
      : declaration_(declaration),
        finder_(declaration),
        float_type_(float_type),
        tensors_(tensors),
        complain_(complain),
        rotations_(declaration, tensors, complain) {}

  void take_linear(MatrixSpec matrix, const TensorInfo& codes, PackedSet& packed) {
    const SchemeGroup* group = finder_.find(matrix.module);
    if (group != nullptr) {
      auto linear = std::make_shared<PackedLinear>(matrix, group->scheme, group->variant);
      if (declaration_.layout->claim_irregular(*linear, tensors_, complain_)) return add(linear, codes, packed);
    }
    const auto parts = [&] {
      return declaration_.layout->parts({matrix, group->scheme, float_type_, false, group->variant});
    };
    std::string cause = fmt::format("it is stored as {}, but {} gives it no scheme", dtype_name(codes.dtype),
                                    Path(declaration_.file).filename().native());
    if (group != nullptr) {
      const bool sized = matrix.rows > 0;
      if (!sized) matrix.cols = 1;  // Any size will do to learn the packing.
      const Part expected = parts()[0];
      if (!sized) size_from_codes(expected, codes.shape, matrix);
      cause = expected.tensor.name == codes.name
                  ? misfit(matrix, expected, group->scheme.weights)
                  : fmt::format("engines expect {}'s codes as {}", group->scheme.name, expected.tensor.name);
    }
    if (!cause.empty()) {
      packed.unexplained.emplace(matrix.module, codes);
      if (group != nullptr || declaration_.unsupported.empty()) {
        complain_({.file = codes.file, .place = codes.name, .cause = cause, .remedy = kExportAgain});
      }
      // With a placeholder, a linear that has been complained of is not reported as missing too.
      if (matrix.rows > 0) tensors_.add(as_floats(matrix, codes), nullptr);
      return;
    }
    auto linear = std::make_shared<PackedLinear>(matrix, group->scheme, group->variant);
    linear->claim(parts(), tensors_, complain_);
    add(linear, codes, packed);
  }

  void finish(PackedSet& packed) {
    rotations_.check_floats(packed);
    packed.reading_memory += rotations_.memory();
  }

 private:
  void add(const std::shared_ptr<PackedLinear>& linear, const TensorInfo& codes, PackedSet& packed) {
    linear->memory = memory_;
    rotations_.fold_into(*linear);
    if (names_embedding(leaf_of(linear->matrix.module))) declaration_.only_reads("quantized embeddings");
    add_floats(linear, codes, packed);
    packed.linears.emplace(linear->matrix.module, linear);
  }

  TensorInfo as_floats(const MatrixSpec& matrix, const TensorInfo& codes) {
    if (tensors_.find(matrix.weight_name()) != nullptr) {
      const TensorInfo duplicate = tensors_.take(matrix.weight_name()).info;
      if (duplicate.name != codes.name) {
        complain_({.file = duplicate.file,
                   .place = duplicate.name,
                   .cause = fmt::format("it is stored both as this and as {} in {}", codes.name, codes.file),
                   .remedy = "remove whichever is left from an earlier save"});
      }
    }
    return {matrix.weight_name(), float_type_, matrix.stored_shape(), codes.file};
  }

  void add_floats(const std::shared_ptr<PackedLinear>& linear, const TensorInfo& codes, PackedSet& packed) {
    const MatrixSpec& matrix = linear->matrix;
    const TensorInfo floats = as_floats(matrix, codes);
    constexpr int64_t kFewestRows = 128;
    // An embedding is read a row at a time, so it is decoded in the smallest bands.
    const bool is_table = !matrix.transposed && names_embedding(leaf_of(matrix.module));
    const int64_t band_rows = is_table ? std::min(kFewestRows, matrix.rows) : matrix.bands()[0].count;
    const int64_t element = dtype_bytes(float_type_);
    const auto produce = [linear, band_rows, dtype = float_type_, decoded = decoded_](int64_t band,
                                                                                      std::span<std::byte> out) {
      const MatrixSpec& spec = linear->matrix;
      const FloatRows rows =
          linear->read_floats({band * band_rows, std::min(band_rows, spec.rows - (band * band_rows))}, dtype, *decoded);
      if (spec.transposed) {
        transpose(rows.data, rows.rows, rows.cols, dtype_bytes(dtype), out.data());
      } else {
        std::ranges::copy(rows.bytes(), out.begin());
      }
    };
    tensors_.add(floats, readers_.make(floats.bytes(), band_rows * matrix.cols * element, produce));
    const int64_t per_value =
        (2 * element) + 2 + (linear->part(Content::kPreScale) != nullptr ? 4 : 0) + (linear->runs_from_codes() ? 0 : 8);
    packed.reading_memory =
        std::max(packed.reading_memory, linear->reading_memory() + (band_rows * matrix.cols * per_value));
  }

  Declaration& declaration_;
  GroupFinder finder_;
  DType float_type_;
  TensorSet& tensors_;
  const Complain& complain_;
  OnlineRotations rotations_;
  std::shared_ptr<ReadingMemory> memory_ = make_reading_memory();
  std::shared_ptr<Buffer> decoded_ = std::make_shared<Buffer>();
  UnitReaders readers_;
};

}  // namespace

bool PackedSet::stands_for_codes(const std::string& tensor) const {
  const std::string module = module_of(tensor);
  return linears.contains(module) || unexplained.contains(module);
}

const StoredPart* PackedSet::cache_scale(const std::string& projection, const std::string& leaf) const {
  for (const std::string& holder : {projection, parent_of(projection), parent_of(projection) + ".attn"}) {
    const auto scale = cache_scales.find(fmt::format("{}.{}", holder, leaf));
    if (scale != cache_scales.end()) return &scale->second;
  }
  return nullptr;
}

bool names_kv_scale(const std::string& name) {
  const std::string leaf = leaf_of(name);
  return leaf == "k_scale" || leaf == "v_scale" || leaf == "kv_scale";
}

std::optional<MatrixSpec> holder_of_codes(const TensorInfo& tensor) {
  constexpr std::string_view kBlocks = "_blocks";
  const std::string& name = tensor.name;
  const DType dtype = tensor.dtype;
  const bool bytes = dtype == DType::kU8 || dtype == DType::kI8 || dtype == DType::kF8E4M3;
  const std::string leaf = leaf_of(name);
  if (tensor.bytes() == 0) return std::nullopt;
  const auto names_codes = [&](const Layout* layout) { return layout->traits().codes == leaf; };
  if (tensor.shape.size() == 2 && (leaf == "weight" ? bytes : std::ranges::any_of(all_layouts(), names_codes))) {
    return MatrixSpec{parent_of(name)};
  }
  const bool stack = tensor.shape.size() == 3 && (leaf == "gate_up_proj" || leaf == "down_proj");
  const bool blocks = tensor.shape.size() == 4 && name.ends_with(kBlocks);
  if (!bytes || (!stack && !blocks)) return std::nullopt;
  return MatrixSpec{.module = name.substr(0, name.size() - (blocks ? kBlocks.size() : 0)),
                    .transposed = true,
                    .stacked = tensor.shape[0]};
}

PackedSet take_packed(Declaration& declaration, const Inventory& inventory, DType float_type, TensorSet& tensors,
                      const Complain& complain) {
  std::unordered_map<std::string_view, const MatrixSpec*> known;
  for (const Site& site : inventory.sites) {
    for (const MatrixSpec& linear : site.linears) known.emplace(linear.module, &linear);
  }
  PackedSet packed;
  PackedSetBuilder builder(declaration, float_type, tensors, complain);
  const std::vector<TensorInfo> stored = tensors.tensors();
  for (const TensorInfo& tensor : stored) {
    if (names_cache_scale(tensor.name)) {
      auto [info, read] = tensors.take(tensor.name);
      packed.cache_scales.emplace(tensor.name, StoredPart{{Content::kInputScale, std::move(info)}, std::move(read)});
    } else if (const auto holder = holder_of_codes(tensor); holder && !packed.linears.contains(holder->module)) {
      const auto spec = known.find(holder->module);
      builder.take_linear(spec != known.end() ? *spec->second : *holder, tensor, packed);
    }
  }
  builder.finish(packed);
  return packed;
}

}  // namespace tare
