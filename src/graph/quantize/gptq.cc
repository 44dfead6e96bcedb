// GPTQ (Frantar et al., 2022, arXiv:2210.17323) and bias correction (Nagel et al., 2019, arXiv:1906.04721) on a graph.
// The samples go through the float graph and the quantized one side by side, and each linear is fitted in turn.
#include "graph/quantize/quantized_graph.h"

#include <malloc.h>

#include <algorithm>

#include "kernels/algebra.h"
#include "kernels/columns.h"
#include "kernels/rows.h"
#include "methods/gptq.h"
#include "methods/statistics.h"

namespace tare {
namespace {

constexpr int64_t kFewestRows = 32;
constexpr int64_t kSamplesPerTrim = 8;
constexpr int64_t kRowsAtOnce = 256;
constexpr int64_t kMostRowsOfASample = 1024;

// One graph's live tensors for every sample. They wait on disk between linears.
class ActivationStream {
 public:
  ActivationStream(const GraphContext& context, GraphPass pass)
      : context_(context), pass_(std::move(pass)), store_(context.work_folder), tickets_(context.samples.count()) {}

  // Runs the nodes on a sample, and returns the value that `wanted` then has.
  Tensor advance(int64_t sample, std::span<const Node> nodes, const std::string& wanted) {
    std::unordered_map<std::string, TensorStore::Ticket>& tickets = tickets_[sample];
    TensorMap frame;
    RandomState random_state(context_.model, sample);
    const auto load = [&](const std::string& name) {
      if (name.empty() || frame.contains(name) || context_.model.constant(name) != nullptr) return;
      frame[name] = tickets.contains(name) ? store_.get(tickets[name]) : context_.samples.read(sample, name);
    };
    for (const Node& node : nodes) {
      std::ranges::for_each(node.inputs, load);
      std::ranges::for_each(node.captures(), load);
      context_.interpreter.step(node, frame, pass_, random_state);
      for (const std::string& name : context_.interpreter.last_read_by(node)) {
        if (const auto dead = tickets.extract(name)) store_.drop(dead.mapped());
      }
    }
    for (const auto& [name, value] : frame) {
      const bool is_made = context_.structure.links.producer(name) != nullptr;
      if (is_made && !tickets.contains(name)) tickets[name] = store_.put(value);
    }
    load(wanted);
    return frame.at(wanted);
  }

 private:
  const GraphContext& context_;
  GraphPass pass_;
  TensorStore store_;
  std::vector<std::unordered_map<std::string, TensorStore::Ticket>> tickets_;
};

struct InputRows {
  Tensor source;  // This is what the linear reads in the float graph.
  Tensor own;     // This is what it reads in the quantized graph.
};

// Each column of a linear's input, summed over so many rows in the two graphs.
struct InputSums {
  int64_t rows = 0;
  std::vector<double> source;
  std::vector<double> own;
};

// Returns the bias with which the `rounded` weights give each output channel the mean that it has in the float graph.
Tensor corrected_bias(WeightedNode linear, const Tensor& rounded, const Tensor& bias, const InputSums& sums) {
  const Tensor matrix = linear.matrix();
  linear.weights = rounded;
  const Tensor rounded_matrix = linear.matrix();
  const Tensor result = bias.clone();
  for (int64_t row = 0; row < linear.outputs; ++row) {
    const int64_t first = row / (linear.outputs / linear.groups) * linear.columns();
    const float* source = as_matrix(matrix).row(row);
    const float* own = as_matrix(rounded_matrix).row(row);
    double gap = 0;
    for (int64_t col = 0; col < matrix.shape[1]; ++col)
      gap += (source[col] * sums.source[first + col]) - (own[col] * sums.own[first + col]);
    result.values()[row] += static_cast<float>(gap / static_cast<double>(sums.rows));
  }
  return result;
}

// Scales that limit the pairs are kept, so the solver gets the weights in units of those.
Format solved_format(const StoredConstant& nearest) {
  return nearest.limits_pairs ? Format{.element = kInt8} : nearest.blocks.value_or(kInt8Rows);
}

// Accumulates one linear's input means and, for each convolution group, its Hessian.
class LinearFit {
 public:
  LinearFit(const WeightedNode& linear, const StoredConstant& nearest, bool compensates, DType compute)
      : linear_(linear), target_(linear.matrix()), format_(solved_format(nearest)) {
    if (compensates && nearest.limits_pairs) {
      target_ = target_.clone();
      scale_rows(as_matrix(target_), mapped(nearest.scales, [](float scale) { return 1 / scale; }));
    }
    for (int64_t group = 0; compensates && group < linear.groups; ++group) {
      hessians_.emplace_back(of_outputs() ? HessianAccumulator::Wanted::kOutputs : HessianAccumulator::Wanted::kInputs,
                             height(), linear.columns(), compute);
    }
  }

  void add(const InputRows& rows) {
    if (rows.own.shape != rows.source.shape) return;  // Rounding changed a size that the data decides.
    sources_.add(as_matrix(rows.source));
    quantized_inputs_.add(as_matrix(rows.own));
    if (hessians_.empty()) return;
    append(waiting_sources_, rows.source.values());
    append(waiting_quantized_, rows.own.values());
    if (std::ssize(waiting_quantized_) >= kRowsAtOnce * rows.own.shape[1]) flush();
  }

  int64_t rows() const { return quantized_inputs_.rows; }

  // Runs GPTQ. Returns false if the Hessian is unusable.
  bool solve(QuantizedTensor& all) {
    flush();
    all.reshape(format_, linear_.outputs, linear_.columns());
    QuantizedTensor codes;
    for (int64_t group = 0; group < linear_.groups; ++group) {
      Solver solver(std::move(hessians_[group]), format_);
      if (!solver.is_usable() && linear_.groups == 1) return false;
      const WeightRounding rounding{.format = format_,
                                    .candidates = format_.block != 0 ? all_candidates(format_) : Range{0, 1}};
      for (const Range band : cut(height(), Solver::slab_rows())) {
        const int64_t first = (group * height()) + band.first;
        const ConstMatrix weights = as_matrix(target_).with_rows({first, band.count});
        if (solver.is_usable()) {
          solver.encode(weights, band.first, rounding, codes);
        } else {  // A group whose inputs are always 0 has no Hessian.
          encode(as_rows(weights.data, weights.rows, weights.cols), rounding, codes);
        }
        all.copy_rows(codes, {0, band.count}, first);
      }
    }
    return true;
  }

  InputSums sums() const { return {rows(), sources_.values, quantized_inputs_.values}; }

 private:
  int64_t height() const { return linear_.outputs / linear_.groups; }
  bool of_outputs() const { return height() < linear_.columns(); }

  void flush() {
    const int64_t width = linear_.groups * linear_.columns();
    const int64_t count = std::ssize(waiting_quantized_) / width;
    for (int64_t group = 0; count > 0 && group < linear_.groups; ++group) {
      const Range columns{group * linear_.columns(), linear_.columns()};
      const Matrix source = Matrix{waiting_sources_.data(), count, width}.with_cols(columns);
      const Matrix own = Matrix{waiting_quantized_.data(), count, width}.with_cols(columns);
      const Matrix wanted = of_outputs() ? outputs_.matrix(count, height()) : source;
      if (of_outputs()) {
        multiply_by_transposed(source, as_matrix(target_).with_rows({group * height(), height()}), wanted);
      } else {
        subtract_from(wanted, own);
      }
      hessians_[group].add(own, wanted);
    }
    waiting_sources_.clear();
    waiting_quantized_.clear();
  }

  const WeightedNode& linear_;
  Tensor target_;
  Format format_;
  std::vector<HessianAccumulator> hessians_;
  Channels sources_;
  Channels quantized_inputs_;
  std::vector<float> waiting_sources_;
  std::vector<float> waiting_quantized_;
  Buffer outputs_;
};

class GptqPass {
 public:
  GptqPass(const GraphContext& context, const Rounder& rounder, const GraphRecipe& recipe, GraphRounding& rounding)
      : context_(context),
        rounder_(rounder),
        recipe_(recipe),
        rounding_(rounding),
        source_(context, {}),
        own_(context, simulation(rounding, context.runner)) {}

  void visit(const Node& node) {
    const std::optional<WeightedNode> linear = as_weighted(context_.model, node);
    if (!linear) return;
    const SharedConstant weights = rounding_.at(&node).constants[linear->weight_input];
    if (!weights) return;
    const bool reachable = linear->has_rows() && &context_.structure.links.home(node) == &context_.model.graph;
    const bool wanted = recipe_.has(kSolver) && element_bits(weights->codes.type) == 8;
    // Weights that several linears share are stored once.
    const auto is_linear = [&](const Links::Use& use) { return as_weighted(context_.model, *use.node).has_value(); };
    const bool shared =
        rounding_.at(&node).shared ||
        std::ranges::count_if(context_.structure.links.uses(node.inputs[linear->weight_input]), is_linear) > 1;
    const bool compensates = wanted && reachable && !shared;
    const bool corrects = recipe_.has(kBiasCorrection) && reachable && rounder_.bias_of(*linear).node != nullptr;
    if (!((compensates || corrects) && fit(*linear, compensates, corrects)) && wanted)
      result.unsolved.push_back(node.name);
  }

  GraphGptqResult result;

 private:
  void gather(const WeightedNode& linear, LinearFit& fit) {
    const Node& node = *linear.node;
    const std::span<const Node> nodes(next_, &node);
    next_ = &node;
    const std::string& input = node.inputs[linear.data_input()];
    const int64_t most = std::min(kMostRowsOfASample,
                                  divide_up(std::max<int64_t>(4 * linear.columns(), 16384), context_.samples.count()));
    const auto rows_of = [&](int64_t sample) {
      const Tensor source = source_.advance(sample, nodes, input);
      const Tensor own = rounding_.at(&node).read(linear.data_input(), own_.advance(sample, nodes, input));
      return InputRows{linear.rows_of(source, most, sample), linear.rows_of(own, most, sample)};
    };
    context_.map(context_.all(), rows_of, [&](const InputRows& rows) {
      fit.add(rows);
      // Each sample's bookkeeping lies between freed tensors on the heap, which would otherwise grow with the number of
      // samples.
      if (++samples_seen_ % kSamplesPerTrim == 0) ::malloc_trim(0);
    });
  }

  void store(const WeightedNode& linear, const QuantizedTensor& codes) {
    SharedConstant& weights = rounding_.at(linear.node).constants[linear.weight_input];
    if (weights->blocks) {
      weights = kept_with(context_.model, store_blocks(linear, codes));
      return;
    }
    const Tensor matrix = decoded_matrix(codes);
    std::vector<float> scales = weights->scales;
    if (weights->limits_pairs) {
      scale_rows(as_matrix(matrix), scales);
    } else {
      widen_scales(DType::kF32, codes.scales.bytes(), scales);
    }
    rounder_.set_weights(linear, {weights->codes.type, weights->limits_pairs}, matrix, std::move(scales), rounding_);
  }

  // Puts the sums of the linear's inputs, and then any codes that GPTQ has found.
  void put_fit(const WeightedNode& linear, bool compensates, Message& logged) {
    const int64_t width = linear.columns();
    if (compensates) {
      const int64_t sums = HessianAccumulator::memory(std::min(linear.outputs, width), width, 4 * kMostRowsOfASample);
      context_.budget.spare_after(context_.memory + sums + Solver::memory(linear.outputs, width),
                                  "give --method mse, which has no solver");
    }
    LinearFit fit(linear, *rounding_.at(linear.node).constants[linear.weight_input], compensates, context_.compute);
    gather(linear, fit);
    const InputSums sums = fit.sums();
    logged.put(sums.rows, sums.source, sums.own);
    QuantizedTensor codes;
    if (sums.rows >= kFewestRows && compensates && fit.solve(codes))
      codes.for_each_buffer(
          [&](Buffer QuantizedTensor::* part, int64_t, int64_t) { logged.put((codes.*part).bytes()); });
  }

  // Returns whether GPTQ has set the weights.
  bool fit(const WeightedNode& linear, bool compensates, bool corrects) {
    Message logged =
        context_.log.recall("fit " + linear.node->name, [&](Message& own) { put_fit(linear, compensates, own); });
    InputSums sums;
    logged.take(sums.rows, sums.source, sums.own);
    if (sums.rows < kFewestRows) return false;
    const SharedConstant& weights = rounding_.at(linear.node).constants[linear.weight_input];
    const bool solved = !logged.is_empty();
    if (solved) {
      QuantizedTensor codes;
      codes.reshape(solved_format(*weights), linear.outputs, linear.columns());
      codes.for_each_buffer([&](Buffer QuantizedTensor::* part, int64_t, int64_t) {
        std::span<std::byte> bytes = (codes.*part).bytes();
        logged.take(bytes);
      });
      store(linear, codes);
    }
    result.compensated += solved ? 1 : 0;
    result.corrected += corrects ? 1 : 0;
    if (const auto [adder, input] = rounder_.bias_of(linear); adder != nullptr) {
      const Tensor& bias = *context_.model.constant(adder->inputs[input]);
      rounder_.set_bias(linear, corrects ? corrected_bias(linear, weights->values, bias, sums) : bias, rounding_);
    }
    return solved;
  }

  const GraphContext& context_;
  const Rounder& rounder_;
  const GraphRecipe& recipe_;
  GraphRounding& rounding_;
  ActivationStream source_;
  ActivationStream own_;
  int64_t samples_seen_ = 0;
  const Node* next_ = context_.model.graph.nodes.data();  // This is the first node that the streams have not run.
};

}  // namespace

GraphGptqResult run_graph_gptq(const GraphContext& context, const Rounder& rounder, const GraphRecipe& recipe,
                               GraphRounding& rounding) {
  GptqPass pass(context, rounder, recipe, rounding);
  Progress progress(context.progress, "fitting the linears",
                    static_cast<double>(context.structure.links.nodes().size()));
  for (const Node* node : context.structure.links.nodes()) {
    pass.visit(*node);
    progress.advance(1);
  }
  progress.finish();
  return pass.result;
}

}  // namespace tare
