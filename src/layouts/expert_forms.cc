// Experts are saved in three forms: a tensor each; stacked as [experts, inputs, outputs]; and stacked as
// [experts, outputs, inputs]. Engines load one form per family, which is the one that its blocks declare.
#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/strings.h"
#include "kernels/convert.h"
#include "layouts/stored_names.h"

namespace tare {
namespace {

using Tensor = TensorSet::Tensor;

constexpr const char* kSameModel = "check that config.json and the weights are from the same model";

// One of an expert's two matrix products: the up projection with any gate, or the down projection.
struct Product {
  std::string stack;               // The name of the tensor that stacks all experts.
  std::vector<std::string> parts;  // Its linears' names where each expert is stored apart.
  int64_t outputs;
  int64_t inputs;

  Shape stack_shape(int64_t count, bool inputs_first) const {
    return inputs_first ? Shape{count, inputs, outputs} : Shape{count, outputs, inputs};
  }
};

std::array<Product, 2> products_of(const ExpertGroup& group) {
  const std::vector<std::string> first(group.parts.begin(), group.parts.end() - 1);
  return {Product{group.module + (first.size() > 1 ? ".gate_up_proj" : ".up_proj"), first,
                  std::ssize(first) * group.inner_width, group.width},
          Product{group.module + ".down_proj", {group.parts.back()}, group.width, group.inner_width}};
}

std::string part_name(const ExpertGroup& group, int64_t expert, const std::string& part, std::string_view leaf) {
  return fmt::format("{}.{}.{}.{}", group.module, expert, part, leaf);
}

// Splits a stack of [experts, outputs, ...] into a tensor for each expert and linear. A stack of one value for each
// expert gives that to all its linears.
void split_stack(const ExpertGroup& group, const Product& product, const Tensor& stack, std::string_view leaf,
                 TensorSet& tensors) {
  const auto whole = std::make_shared<TensorSet::Reader>(stack.read);
  const bool is_shared = element_count(stack.info.shape) == group.count;
  TensorInfo info = stack.info;
  info.shape.erase(info.shape.begin(), is_shared ? info.shape.end() : info.shape.begin() + 1);
  if (!is_shared) info.shape[0] /= std::ssize(product.parts);
  for (int64_t expert = 0; expert < group.count; ++expert) {
    int64_t offset = expert * (stack.info.bytes() / group.count);
    for (const std::string& part : product.parts) {
      info.name = part_name(group, expert, part, leaf);
      tensors.add(info, [whole, offset](int64_t at, std::span<std::byte> bytes) { (*whole)(offset + at, bytes); });
      offset += is_shared ? 0 : info.bytes();
    }
  }
}

class ExpertReshaper {
 public:
  explicit ExpertReshaper(TensorSet& tensors) : tensors_(tensors) {}

  int64_t memory() const { return 3 * largest_expert_; }  // A joined expert, a transposed one, and the scratch between.

  void reshape(const ExpertGroup& group) {
    const std::array<Product, 2> products = products_of(group);
    for (const Product& product : products) {
      if (tensors_.find(product.stack + ".weight") == nullptr) continue;
      Tensor stack = tensors_.take(product.stack + ".weight");
      stack.info.name = product.stack;
      tensors_.add(stack.info, stack.read);
    }
    const TensorInfo* first = tensors_.find(products[0].stack);
    const TensorInfo* second = tensors_.find(products[1].stack);
    if (first == nullptr && second == nullptr) {
      const TensorInfo* part = tensors_.find(part_name(group, 0, group.parts[0], "weight"));
      if (!group.stacked || part == nullptr || !is_plain_float(part->dtype)) return;
      for (const Product& product : products) stack(group, product);
      return;
    }
    // Missing and quantized stacks are checked elsewhere.
    if (first == nullptr || second == nullptr || !is_plain_float(first->dtype) || !is_plain_float(second->dtype)) {
      return;
    }
    const bool inputs_first = has_inputs_first(group, products, *first, *second);
    for (const Product& product : products) {
      if (inputs_first != group.stacked) swap_last_axes(product.stack);
      if (!group.stacked) split_stack(group, product, tensors_.take(product.stack), "weight", tensors_);
    }
  }

 private:
  // With a gate at most one product is square, so the shapes tell. Without one, only transformers' order is in use.
  static bool has_inputs_first(const ExpertGroup& group, const std::array<Product, 2>& products,
                               const TensorInfo& first, const TensorInfo& second) {
    for (const bool inputs_first : {false, true}) {
      if (first.shape == products[0].stack_shape(group.count, inputs_first) &&
          second.shape == products[1].stack_shape(group.count, inputs_first)) {
        return inputs_first;
      }
    }
    throw Error({.file = first.file,
                 .place = group.module,
                 .cause = fmt::format("{} is {} and down_proj {}, so their orientation cannot be told: "
                                      "config.json implies {} and {}, or both with the last two axes swapped",
                                      leaf_of(products[0].stack), format_shape(first.shape), format_shape(second.shape),
                                      format_shape(products[0].stack_shape(group.count, false)),
                                      format_shape(products[1].stack_shape(group.count, false))),
                 .remedy = kSameModel});
  }

  void swap_last_axes(const std::string& name) {
    Tensor stack = tensors_.take(name);
    Shape& shape = stack.info.shape;
    const int64_t expert_bytes = stack.info.bytes() / shape[0];
    largest_expert_ = std::max(largest_expert_, expert_bytes);
    const auto produce = [read = stack.read, shape, element = dtype_bytes(stack.info.dtype), stored = scratch_](
                             int64_t expert, std::span<std::byte> out) {
      read(expert * std::ssize(out), stored->resize(std::ssize(out)));
      transpose(stored->bytes().data(), shape[1], shape[2], element, out.data());
    };
    std::swap(shape[1], shape[2]);
    tensors_.add(stack.info, transposed_.make(stack.info.bytes(), expert_bytes, produce));
  }

  void stack(const ExpertGroup& group, const Product& product) {
    join(group, product, "weight", {product.inputs}, product.stack);
    swap_last_axes(product.stack);
    if (tensors_.find(part_name(group, 0, product.parts[0], "bias")) == nullptr) return;
    join(group, product, "bias", {}, product.stack + "_bias");
  }

  // Joins the experts' tensors into one of [experts, outputs, ...row_shape].
  void join(const ExpertGroup& group, const Product& product, std::string_view leaf, const Shape& row_shape,
            const std::string& name) {
    const int64_t members = std::ssize(product.parts);
    TensorInfo joined = require(part_name(group, 0, product.parts[0], leaf));
    Shape part_shape = row_shape;
    part_shape.insert(part_shape.begin(), product.outputs / members);
    std::vector<TensorSet::Reader> parts;
    for (int64_t expert = 0; expert < group.count; ++expert) {
      for (const std::string& part : product.parts) {
        parts.push_back(take_part(part_name(group, expert, part, leaf), joined.dtype, part_shape));
      }
    }
    joined.name = name;
    joined.shape = row_shape;
    joined.shape.insert(joined.shape.begin(), {group.count, product.outputs});
    const int64_t expert_bytes = joined.bytes() / group.count;
    // A run is a stretch of bytes that is contiguous both in an expert's own tensor and in the stack.
    const int64_t run = expert_bytes / (group.alternating && members > 1 ? product.outputs : members);
    const auto produce = [parts = std::move(parts), members, run](int64_t expert, std::span<std::byte> out) {
      for (int64_t i = 0; i < std::ssize(out) / run; ++i) {
        parts[(expert * members) + (i % members)](i / members * run, out.subspan(i * run, run));
      }
    };
    tensors_.add(joined, joined_.make(joined.bytes(), expert_bytes, produce));
  }

  const TensorInfo& require(const std::string& name) const {
    if (const TensorInfo* tensor = tensors_.find(name)) return *tensor;
    throw Error({.file = tensors_.folder(), .place = name, .cause = "this tensor is missing", .remedy = kSameModel});
  }

  TensorSet::Reader take_part(const std::string& name, DType dtype, const Shape& shape) {
    const TensorInfo& part = require(name);
    if (part.dtype == dtype && is_plain_float(dtype) && part.shape == shape) return tensors_.take(name).read;
    throw Error({.file = part.file,
                 .place = name,
                 .cause = fmt::format("it is {} {}, but every expert's should be floats of one type, {}",
                                      dtype_name(part.dtype), format_shape(part.shape), format_shape(shape)),
                 .remedy = kSameModel});
  }

  TensorSet& tensors_;
  UnitReaders joined_;
  UnitReaders transposed_;
  std::shared_ptr<Buffer> scratch_ = std::make_shared<Buffer>();
  int64_t largest_expert_ = 0;
};

}  // namespace

void check_expert_names(std::span<const ExpertGroup> groups, const TensorSet& tensors, const Complain& complain) {
  if (groups.empty() || groups[0].stacked) return;
  const std::string first = groups[0].module + ".0";
  if (!has_module(tensors.tensors(), first) || std::ranges::any_of(groups[0].parts, [&](const std::string& part) {
        return has_module(tensors.tensors(), first + "." + part);
      }))
    return;
  complain({.file = tensors.folder(),
            .place = first,
            .cause = fmt::format("no engine would find its linears, since this family's are named {}",
                                 comma_list(groups[0].parts)),
            .remedy = "give each expert's gate, up and down projections those names, or quantize the model's source"});
}

void split_coded_stacks(std::span<const ExpertGroup> groups, TensorSet& tensors) {
  constexpr auto kScales = std::to_array<std::pair<const char*, const char*>>(
      {{"_scale", "weight_scale"}, {"_scale_inv", "weight_scale_inv"}, {"_activation_scale", "activation_scale"}});
  for (const ExpertGroup& group : groups) {
    for (const Product& product : products_of(group)) {
      const TensorInfo* codes = tensors.find(product.stack);
      if (group.stacked || codes == nullptr || codes->dtype != DType::kF8E4M3 ||
          codes->shape != product.stack_shape(group.count, false))
        continue;
      split_stack(group, product, tensors.take(product.stack), "weight", tensors);
      for (const auto& [ending, leaf] : kScales) {
        const TensorInfo* scales = tensors.find(product.stack + ending);
        if (scales == nullptr || scales->shape.empty() || !is_plain_float(scales->dtype)) continue;
        if (element_count(scales->shape) == group.count || scales->shape == Shape{group.count, product.outputs, 1})
          split_stack(group, product, tensors.take(product.stack + ending), leaf, tensors);
      }
    }
  }
}

int64_t reshape_experts(std::span<const ExpertGroup> groups, TensorSet& tensors) {
  ExpertReshaper reshaper(tensors);
  for (const ExpertGroup& group : groups) reshaper.reshape(group);
  return reshaper.memory();
}

}  // namespace tare
