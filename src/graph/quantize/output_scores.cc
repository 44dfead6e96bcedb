#include "graph/quantize/output_scores.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/strings.h"
#include "graph/quantize/source_model.h"

namespace tare {
namespace {

void require_ports(const OnnxModel& model, const std::vector<Port>& own, const std::vector<Port>& wanted,
                   const char* kind) {
  for (const Port& port : wanted) {
    if (std::ranges::count(own, port.name, &Port::name) > 0) continue;
    throw Error(
        {.file = model.file,
         .cause = fmt::format("it has no {} \"{}\", only: {}", kind, port.name, some_of(mapped(own, &Port::name))),
         .remedy = "give --against the model that it was made from"});
  }
}

class ScoreSums {
 public:
  void add(const Tensor& source, const Tensor& own) {
    const Tensor wanted = as_f32(source);
    const Tensor got = as_f32(own);
    if (!wanted.is_f32() || !got.is_f32()) return;
    if (const Agreement agreement(source, own); agreement.is_evidence()) {
      cosines_ += agreement.cosine();
      least_cosine_ = std::min(least_cosine_, agreement.cosine());
      totals_ += agreement;
      ++samples_;
    }
    const bool is_exact = is_wide_integer(source.type) || source.type == ElementType::kBool;
    const int64_t width = is_exact || wanted.shape.empty() ? 1 : wanted.shape.back();
    const int64_t rows = is_exact || width > 1 ? wanted.size() / width : 0;
    rows_ += rows;
    if (wanted.shape != got.shape) {
      largest_error_ = HUGE_VAL;
      return;
    }
    const auto choice = [&](const Tensor& values, int64_t row) {
      const std::span<const float> scores = values.values().subspan(row * width, width);
      return is_exact ? scores[0] : static_cast<float>(std::ranges::max_element(scores) - scores.begin());
    };
    for (int64_t row = 0; row < rows; ++row) equal_rows_ += choice(wanted, row) == choice(got, row) ? 1 : 0;
    const std::span<const float> second = got.values();
    for (size_t i = 0; const double first : wanted.values()) {
      const double error = std::abs(first - second[i++]);
      if (std::isfinite(first)) largest_error_ = std::isnan(error) ? HUGE_VAL : std::max(largest_error_, error);
    }
  }

  OutputScore score(const std::string& name) const {
    const auto mean = [](double sum, int64_t count) {
      return count > 0 ? std::optional(sum / static_cast<double>(count)) : std::nullopt;
    };
    return {name,
            mean(cosines_, samples_),
            least_cosine_,
            totals_.relative_error(),
            mean(static_cast<double>(equal_rows_), rows_),
            largest_error_};
  }

 private:
  Agreement totals_;
  double cosines_ = 0;
  double least_cosine_ = 1;
  double largest_error_ = 0;
  int64_t samples_ = 0;
  int64_t rows_ = 0;
  int64_t equal_rows_ = 0;
};

}  // namespace

std::vector<OutputScore> score_outputs(const OnnxModel& model, const OnnxModel& source, const Samples& samples,
                                       const ProgressSink& sink) {
  require_ports(model, model.graph.inputs, source.graph.inputs, "input");
  require_ports(model, model.graph.outputs, source.graph.outputs, "output");
  const std::vector<std::string> names = mapped(source.graph.outputs, &Port::name);
  const Session first(source.file, true);
  const Session second(model.file, true);
  std::vector<ScoreSums> sums(names.size());
  Progress progress(sink, "comparing outputs", static_cast<double>(samples.count()));
  for (int64_t sample = 0; sample < samples.count(); ++sample, progress.advance(1)) {
    const TensorMap inputs = samples.read(sample);
    const auto [wanted, got] =
        samples.naming(sample, [&] { return std::pair(first.run(inputs, names), second.run(inputs, names)); });
    for (size_t i = 0; i < names.size(); ++i) sums[i].add(wanted[i], got[i]);
  }
  progress.finish();
  std::vector<OutputScore> scores;
  scores.reserve(names.size());
  for (size_t i = 0; i < names.size(); ++i) scores.push_back(sums[i].score(names[i]));
  return scores;
}

}  // namespace tare
