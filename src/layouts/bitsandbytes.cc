// The layout in which transformers saves bitsandbytes' weights: QLoRA's NF4 and FP4 (Dettmers et al., 2023,
// arXiv:2305.14314), and LLM.int8 (Dettmers et al., 2022, arXiv:2208.07339). tare only reads it.
#include <fmt/format.h>

#include <algorithm>

#include "base/strings.h"
#include "base/threads.h"
#include "layouts/layout.h"
#include "layouts/packed_set.h"
#include "plan/quant_config.h"

namespace tare {
namespace {

// The values of a 4-bit code are in a stored table, so these give only a name and a width.
constexpr Element table_of(std::string_view name) {
  return {.name = name, .bits = 4, .storage_bits = 4, .largest = 1, .tuning = kCoarseTuning};
}

constexpr int kUsualBlock = 64;
constexpr int kUsualNestedBlock = 256;
constexpr std::string_view kNested = "nested";  // The scales are themselves bytes that index a table.

// What `quant_state` says of a 4-bit linear. Its blocks run through the flattened matrix, across the ends of rows.
struct QuantState {
  int64_t block = kUsualBlock;
  int64_t nested_block = 0;  // This many scales share an outer one; 0 if the scales are floats.
  float nested_offset = 0;
};

std::vector<Part> flat_parts(const LinearForm& linear, const QuantState& state) {
  const int64_t count = linear.matrix.rows * linear.matrix.cols;
  const int64_t blocks = divide_up(count, state.block);
  const bool nested = state.nested_block > 0;
  std::vector<Part> parts{linear.list(Content::kCodes, "weight", DType::kU8, {divide_up(count, 2), 1}),
                          linear.list(Content::kScales, "weight.absmax", nested ? DType::kU8 : DType::kF32, {blocks}),
                          linear.list(Content::kOther, "weight.quant_map", DType::kF32, {16})};
  if (!nested) return parts;
  parts.push_back(
      linear.list(Content::kOther, "weight.nested_absmax", DType::kF32, {divide_up(blocks, state.nested_block)}));
  parts.push_back(linear.list(Content::kOther, "weight.nested_quant_map", DType::kF32, {256}));
  return parts;
}

// The parts are in the order of flat_parts().
std::vector<float> read_absmax(const std::vector<StoredPart>& parts, const QuantState& state, Range blocks) {
  if (state.nested_block == 0) return parts[1].values(blocks);
  std::vector<uint8_t> codes(blocks.count);
  parts[1].read(blocks.first, std::as_writable_bytes(std::span(codes)));
  const int64_t first = blocks.first / state.nested_block;
  const std::vector<float> outer = parts[3].values({first, divide_up(blocks.end(), state.nested_block) - first});
  const std::vector<float> table = parts[4].values();
  std::vector<float> scales(blocks.count);
  for (int64_t i = 0; i < blocks.count; ++i) {
    scales[i] = (table[codes[i]] * outer[((blocks.first + i) / state.nested_block) - first]) + state.nested_offset;
  }
  return scales;
}

// The earlier of two codes in a byte is the high nibble.
void decode_flat_rows(const std::vector<StoredPart>& parts, const QuantState& state, Range rows, Matrix weights) {
  const Range values{rows.first * weights.cols, rows.count * weights.cols};
  const int64_t first_block = values.first / state.block;
  const std::vector<float> scales =
      read_absmax(parts, state, {first_block, divide_up(values.end(), state.block) - first_block});
  const std::vector<float> table = parts[2].values();
  std::vector<uint8_t> codes(divide_up(values.end(), 2) - (values.first / 2));
  parts[0].read(values.first / 2, std::as_writable_bytes(std::span(codes)));
  parallel_for(std::ssize(scales), divide_up(64 * kKiB, state.block), [&](int64_t begin, int64_t end) {
    for (int64_t block = begin; block < end; ++block) {
      const int64_t start = (first_block + block) * state.block;
      for (int64_t i = std::max(start, values.first); i < std::min(start + state.block, values.end()); ++i) {
        const uint8_t pair = codes[(i / 2) - (values.first / 2)];
        weights.data[i - values.first] = table[i % 2 == 0 ? pair >> 4 : pair & 15] * scales[block];
      }
    }
  });
}

// The state is JSON in a tensor of bytes. It gives the matrix its size, unless the model's config already has.
QuantState read_state(const StoredPart& stored, MatrixSpec& matrix) {
  const TensorInfo& tensor = stored.tensor;
  if (tensor.bytes() > 64 * kKiB) throw Error(stored.problem("it is too large to be a quantization state"));
  std::string text(tensor.bytes(), '\0');
  stored.read(0, std::as_writable_bytes(std::span(text)));
  Json json;
  try {
    json = parse_json(text, JsonSyntax::kLenient, tensor.file);
  } catch (const Error& error) {
    throw Error(stored.problem("it does not hold JSON: " + error.problem().cause));
  }
  const Field fields(std::move(json), tensor.file, tensor.name);
  const Shape shape = mapped(fields["shape"].items(), &Field::count);
  if (shape.size() != 2) fields["shape"].fail_type("two numbers");
  if (matrix.rows > 0 && shape != Shape{matrix.rows, matrix.cols}) {
    throw Error(stored.problem(fmt::format("it gives the shape {}, but config.json implies [{}, {}]",
                                           format_shape(shape), matrix.rows, matrix.cols)));
  }
  const QuantState state{fields["blocksize"].count(), fields["nested_blocksize"].count_or(0),
                         static_cast<float>(fields["nested_offset"].number_or(0))};
  matrix.rows = shape[0];
  matrix.cols = shape[1];
  return state;
}

// Without the tensors' data, the number of scales tells the size of a block.
QuantState guess_state(const TensorSet& tensors, const MatrixSpec& matrix) {
  QuantState state;
  const TensorInfo* scales = tensors.find(matrix.name("weight.absmax"));
  while (scales != nullptr && state.block < 64 * kKiB &&
         divide_up(matrix.rows * matrix.cols, state.block) > element_count(scales->shape)) {
    state.block *= 2;
  }
  if (tensors.find(matrix.name("weight.nested_absmax")) != nullptr) state.nested_block = kUsualNestedBlock;
  return state;
}

// Loaders follow the type in this tensor's name, whatever the config says.
StoredPart take_state(PackedLinear& linear, TensorSet& tensors) {
  const auto name_for = [&](std::string_view type) {
    return linear.matrix.name("weight.quant_state.bitsandbytes__" + lower_case(type));
  };
  for (const std::string_view type : {"NF4", "FP4"}) {
    if (tensors.find(name_for(type)) == nullptr) continue;
    linear.scheme.name = type;
    linear.scheme.weights.element = table_of(type);
    auto [info, read] = tensors.take(name_for(type));
    return {{Content::kOther, std::move(info)}, std::move(read)};
  }
  throw Error({.file = tensors.find(linear.matrix.weight_name())->file,
               .place = name_for(linear.scheme.name),
               .cause = "this tensor is missing",
               .remedy = kExportAgain});
}

void claim_flat(PackedLinear& linear, TensorSet& tensors, const Complain& complain) {
  MatrixSpec& matrix = linear.matrix;
  const int64_t stored_bytes = tensors.find(matrix.weight_name())->bytes();
  std::optional<QuantState> stated;
  try {
    const StoredPart stored = take_state(linear, tensors);
    MatrixSpec sized = matrix;
    if (tensors.has_data()) stated = read_state(stored, sized);
    if (stated && divide_up(sized.rows * sized.cols, 2) > stored_bytes) {
      throw Error(stored.problem(fmt::format("it gives the shape [{}, {}], but the codes have only {} bytes",
                                             sized.rows, sized.cols, stored_bytes)));
    }
    matrix = sized;
  } catch (const Error& error) {
    if (error.problem().fault != Fault::kInput) throw;
    stated.reset();
    linear.readable = false;
    complain(error.problem());
  }
  if (matrix.rows == 0) matrix = {matrix.module, 1, 2 * stored_bytes};
  const QuantState state = stated ? *stated : guess_state(tensors, matrix);
  linear.claim(flat_parts({matrix, linear.scheme}, state), tensors, complain);
  linear.scheme.weights.block = static_cast<int>(state.block);
  linear.scheme.weights.scale = DType::kF32;
  linear.decode_flat = [parts = linear.parts, state](Range rows, Matrix weights) {
    decode_flat_rows(parts, state, rows, weights);
  };
}

// `SCB` holds each row's largest magnitude, which the largest code stands for.
void divide_row_peaks(PackedLinear& linear) {
  StoredPart& scales = linear.parts[1];
  scales.read = [peaks = scales](int64_t offset, std::span<std::byte> bytes) {
    const int64_t width = dtype_bytes(DType::kF32);
    std::vector<float> values = peaks.values({offset / width, std::ssize(bytes) / width});
    for (float& value : values) value /= kInt8.largest;
    std::ranges::copy(std::as_bytes(std::span(values)), bytes.begin());
  };
  scales.tensor.dtype = linear.scheme.weights.scale = DType::kF32;
}

// Old versions could store INT8 codes in the tile orders of a GPU's kernels.
bool is_in_rows(const TensorInfo& order, const TensorSet& tensors) {
  std::byte code{};
  if (tensors.has_data() && order.bytes() > 0) tensors.read(order.name, 0, {&code, 1});
  return code == std::byte{0};
}

class BitsAndBytes final : public Layout {
 public:
  using Layout::Layout;

  std::optional<Scheme> fit(Scheme /*scheme*/, DType /*float_type*/) const override { return std::nullopt; }
  Json config_entry(const Plan& /*plan*/) const override { return {}; }

  // GPT-2's matrices are not transposed here, since transformers makes them linears before it quantizes them.
  std::vector<Part> parts(const LinearForm& linear) const override {
    if (!linear.scheme.weights.element.integer) {
      return flat_parts(linear, {.nested_block = linear.variant == kNested ? kUsualNestedBlock : 0});
    }
    return {linear.grid(Content::kCodes, linear.matrix.weight_name(), DType::kI8, {.bits = 8}), linear.scales("SCB")};
  }

  bool claim_irregular(PackedLinear& linear, TensorSet& tensors, const Complain& complain) const override {
    MatrixSpec& matrix = linear.matrix;
    const TensorInfo* codes = tensors.find(matrix.weight_name());
    if (codes == nullptr || matrix.stacked > 0 || !holder_of_codes(*codes)) return false;
    if (!linear.scheme.weights.element.integer) {
      claim_flat(linear, tensors, complain);
      return true;
    }
    if (matrix.rows == 0) matrix = {matrix.module, codes->shape[0], codes->shape[1]};
    linear.claim(parts({matrix, linear.scheme}), tensors, complain);
    if (linear.readable) divide_row_peaks(linear);
    return true;
  }

  // Early versions of transformers wrote no quant_method.
  bool recognizes(const Field& entry) const override {
    const std::string method = quant_method(entry);
    return method == name() || (method.empty() && entry["llm_int8_threshold"].present());
  }

  void read(const Field& entry, Declaration& declaration) const override {
    declaration.dialect = name();
    declaration.exclusions = read_names(entry["llm_int8_skip_modules"]);
    declaration.attempt([&] {
      const auto is_set = [&](const std::string& key) {
        return entry[key].or_else(entry["_" + key]).boolean_or(false);
      };
      if (is_set("load_in_8bit")) {
        // Inputs are rounded too, but not in the channels with an outlier, so floats are the nearer account of them.
        return declaration.add({*find_scheme("W8A16")});
      }
      const Field type = entry["bnb_4bit_quant_type"];
      const std::string given = lower_case(type.string_or("fp4"));
      if (given != "nf4" && given != "fp4") type.fail("tare reads nf4 and fp4", "use the unquantized model");
      const Element element = table_of(given == "nf4" ? "NF4" : "FP4");
      declaration.add({.scheme = {std::string(element.name), {.element = element, .block = kUsualBlock}},
                       .variant = std::string(is_set("bnb_4bit_use_double_quant") ? kNested : "")});
    });
  }

  void adapt(Declaration& declaration, TensorSet& tensors) const override {
    for (const TensorInfo& tensor : std::vector(tensors.tensors())) {
      if (leaf_of(tensor.name) == "weight_format") {
        if (!is_in_rows(tensor, tensors) && !declaration.groups.empty()) {
          declaration.groups.clear();
          declaration.unsupported.push_back({.file = tensor.file,
                                             .place = tensor.name,
                                             .cause = "tare reads INT8 codes only in the order of rows",
                                             .remedy = "save the model again with a current bitsandbytes"});
        }
        tensors.take(tensor.name);
      } else if (leaf_of(tensor.name) == "weight" && tensors.find(tensor.name + ".absmax") != nullptr) {
        // The same bytes may be labelled as floats, by bnb_4bit_quant_storage.
        tensors.add({tensor.name, DType::kU8, {tensor.bytes(), 1}, tensor.file}, tensors.take(tensor.name).read);
      }
    }
  }
};

}  // namespace

const Layout& bitsandbytes_layout() {
  static const BitsAndBytes kLayout({.name = "bitsandbytes",
                                     .once_per_linear = ".weight.absmax",
                                     .telltales = {".weight.absmax", ".SCB"},
                                     .telltale_rank = 1,
                                     .is_written = false});
  return kLayout;
}

}  // namespace tare
