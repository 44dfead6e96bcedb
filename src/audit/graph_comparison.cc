// Compares a quantized ONNX model's weights with its source's.
#include "audit/graph_checks.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/strings.h"
#include "graph/onnx/simplify.h"

namespace tare {
namespace {

// The source's linears, as they are and with what quantizers fold into them.
class SourceLinears {
 public:
  explicit SourceLinears(const OnnxModel& source) : plain_(source) {
    NodeRunner runner(plain_);
    compute_in_f32(plain_);
    for_each_node(plain_.graph, [&](const Node& node) {
      for (const std::string& input : node.inputs) {
        if (node.is_any({"Conv", "ConvTranspose", "Gemm", "MatMul"})) readers_.emplace(input, node.name);
      }
    });
    fold_constants(plain_, runner, false);
    folded_ = plain_;
    fold_batch_norms(folded_);
    add_biases(folded_);
    fold_channel_factors(folded_);
    for (const OnnxModel* form : {&plain_, &folded_}) {
      for_each_node(form->graph, [&](const Node& node) {
        if (const std::optional<WeightedNode> linear = as_weighted(*form, node)) forms_[node.name].push_back(*linear);
      });
    }
  }

  // Quantizers add suffixes such as _quantized to the names of weights and nodes. A node may have had no name.
  std::vector<WeightedNode> forms_of(const QuantizedLinear& linear) const {
    for (const bool by_weights : {true, false}) {
      for (std::string name = by_weights ? linear.codes_name : linear.plain.name; !name.empty();) {
        const auto [first, end] = readers_.equal_range(name);
        std::vector<WeightedNode> forms = by_weights ? std::vector<WeightedNode>() : find_or(forms_, name, {});
        for (auto reader = first; by_weights && reader != end; ++reader)
          append(forms, find_or(forms_, reader->second, {}));
        std::erase_if(forms, [&](const WeightedNode& own) { return own.weights.size() != linear.weights.size(); });
        if (!forms.empty()) return forms;
        name.resize(name.rfind('_') == std::string::npos ? 0 : name.rfind('_'));
      }
    }
    return {};
  }

 private:
  OnnxModel plain_;
  OnnxModel folded_;
  std::multimap<std::string, std::string> readers_;  // It maps a tensor to the linears that read it.
  std::unordered_map<std::string, std::vector<WeightedNode>> forms_;
};

double sum_of_squares(std::span<const float> values) {
  return std::accumulate(values.begin(), values.end(), 0.0, [](double sum, double own) { return sum + (own * own); });
}

// Fits a factor to each row of the source and, with `of_columns`, to each column, by alternating least squares.
// Returns the squared error that is left.
double rescaled_error(ConstMatrix source, ConstMatrix own, bool of_columns) {
  constexpr int kRounds = 8;
  std::vector<double> columns(own.cols, 1);
  double error = 0;
  for (int round = 0; round < (of_columns ? kRounds : 1); ++round) {
    std::vector<double> products(own.cols);
    std::vector<double> squares(own.cols);
    error = 0;
    for (int64_t row = 0; row < own.rows; ++row) {
      const float* from = source.row(row);
      const float* to = own.row(row);
      double product = 0;
      double square = 0;
      for (int64_t col = 0; col < own.cols; ++col) {
        product += from[col] * columns[col] * to[col];
        square += from[col] * columns[col] * from[col] * columns[col];
      }
      const double factor = square > 0 ? product / square : 0;
      error += sum_of_squares({to, to + own.cols}) - (factor * product);
      for (int64_t col = 0; col < own.cols; ++col) {
        products[col] += factor * from[col] * to[col];
        squares[col] += factor * from[col] * factor * from[col];
      }
    }
    // Smoothing's factors are positive, so it cannot explain a wrong sign.
    for (int64_t col = 0; col < own.cols; ++col) columns[col] = products[col] > 0 ? products[col] / squares[col] : 0;
  }
  return std::max(error, 0.0);
}

enum class Rescaling : uint8_t { kNone, kRows, kColumns };

struct WeightMatch {
  double error = HUGE_VAL;  // These are relative, and the first is what the rescaling leaves.
  double direct_error = HUGE_VAL;
  Rescaling rescaling = Rescaling::kNone;
};

// Rounding errs by a step over the root of 12. The result is relative.
double rounding_error(const QuantizedLinear& linear) {
  const auto mean_square = [](const Tensor& values) {
    return sum_of_squares(as_f32(values).values()) / static_cast<double>(values.size());
  };
  const double error = std::sqrt(mean_square(linear.scales) / 12 / mean_square(linear.weights));
  return std::isfinite(error) ? error : 0;
}

// Returns the simplest account of the weights. Another replaces it only if that halves the error.
WeightMatch match_of(const WeightedNode& own, const std::vector<WeightedNode>& forms, double rounding) {
  const Tensor matrix = own.matrix();
  const double norm = sum_of_squares(matrix.values());
  WeightMatch match;
  for (const WeightedNode& form : forms) {
    const Similarity sums(form.matrix(), matrix);
    match.error = match.direct_error = std::min(match.error, std::sqrt(sums.error / std::max(sums.reference, 1e-60)));
  }
  if (forms[0].outputs != own.outputs || norm == 0) return match;
  for (const Rescaling rescaling : {Rescaling::kRows, Rescaling::kColumns}) {
    if (match.error <= 2 * rounding) break;
    const Tensor source = forms[0].matrix();
    double error = 0;
    for (const Range group : cut(own.outputs, divide_up(own.outputs, own.groups))) {
      error += rescaled_error(as_matrix(source).with_rows(group), as_matrix(matrix).with_rows(group),
                              rescaling == Rescaling::kColumns);
    }
    if (error = std::sqrt(error / norm); error < match.error / 2) match = {error, match.direct_error, rescaling};
  }
  return match;
}

}  // namespace

WeightErrors compare_graphs(GraphWeights& graph, const OnnxModel& source, std::optional<double> cosine,
                            Findings& findings, const ProgressSink& sink) {
  const std::string& file = graph.model.file;
  const SourceLinears sources(source);
  WeightErrors errors;
  std::vector<std::string> unmatched;
  std::vector<std::string> rescaled;
  bool is_smoothed = false;
  const auto compare = [&](const Node& node) {
    const std::optional<QuantizedLinear> linear = graph.linear_of(node);
    const std::optional<WeightedNode> own = linear ? linear->view(linear->weights) : std::nullopt;
    if (!linear || !own) return;
    const std::vector<WeightedNode> forms = sources.forms_of(*linear);
    if (forms.empty()) return unmatched.push_back(node.name);
    const double rounding = rounding_error(*linear);
    // A solver moves weights further than rounding does, to make up for other errors.
    const double limit = std::clamp(2.5 * rounding, 0.25, 0.9);
    const WeightMatch match = match_of(*own, forms, rounding);
    if (std::isfinite(match.error)) errors.emplace_back(node.name, match.error);
    if (match.direct_error > limit && match.error <= limit) rescaled.push_back(node.name);
    is_smoothed |= match.rescaling == Rescaling::kColumns;
    if (match.error > limit) {
      findings.error(file, node.name,
                     fmt::format("its weights are {:.0f}% off the source's, where {:.0f}% is the limit",
                                 100 * match.direct_error, 100 * limit));
    }
  };
  Progress progress(sink, "comparing with the source", static_cast<double>(graph.links.nodes().size()));
  for (const Node* node : graph.links.nodes()) {
    findings.attempt([&] { compare(*node); });
    progress.advance(1);
  }
  progress.finish();
  if (errors.empty() && !unmatched.empty()) {
    findings.error(file, "", fmt::format("none of its layers has a match in {}", file_name(source.file)));
  } else if (!unmatched.empty()) {
    findings.skip("the weights of " + some_of(unmatched), "the source has none of that name and size");
  }
  if (rescaled.empty()) return errors;
  // Only the outputs show whether the graph undoes the factors. Noise need not be in its ranges, so a low cosine counts
  // only where nothing points to smoothing.
  const std::string text =
      fmt::format("the source's weights match only once their channels are rescaled, as smoothing does, in {}: {}",
                  counted(std::ssize(rescaled), "layer"), some_of(rescaled));
  const bool agrees = cosine.value_or(0) >= 0.99;
  if (agrees || is_smoothed) {
    findings.note(text);
    if (!agrees) findings.skip("whether the graph undoes that rescaling", "`tare eval` shows that on samples");
  } else {
    findings.add({cosine.has_value(), file, "", text + "; nothing was found that undoes it"});
  }
  return errors;
}

}  // namespace tare
