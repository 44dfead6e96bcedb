#include "pipeline/distill/trained_weights.h"

#include <algorithm>
#include <array>

#include "io/checksum.h"
#include "kernels/adam.h"
#include "kernels/convert.h"
#include "kernels/rounding.h"
#include "model/linear_backward.h"
#include "model/weights.h"
#include "pipeline/distill/backward_loop.h"
#include "pipeline/quantize/kept_tensors.h"

namespace tare {
namespace {

constexpr int64_t kValueBytes = sizeof(float);

// One step of an E4M3 scale, or of a power of two, is far more than all the training would move it.
bool has_fine_scales(const Format& format) {
  return format.block != 0 && is_plain_float(format.scale) && !format.power_of_two;
}

// A finer grid leaves less error to make up for, and the noise of larger steps would exceed that.
double pace_of(const Scheme& scheme) { return scheme.weights.element.tuning.usual_error / kCoarseTuning.usual_error; }

// A saved file has the state, and then these.
struct Trailer {
  int64_t steps;
  int64_t seal;
};

int64_t seal_of(const File& file, int64_t bytes, int64_t steps) { return checksum_of(file, 0, bytes) ^ steps; }

}  // namespace

std::map<std::string, int64_t> trained_counts(const PlannedOutput& planned, const Inventory& parts) {
  std::map<std::string, int64_t> counts;
  const auto is_trained = [&](const Site& site) { return planned.plan.takes(site, kDistillation); };
  // A branch that the user has excluded keeps its norms too.
  if (!parts.sites.empty() && std::ranges::none_of(parts.sites, is_trained)) return counts;
  for (const Parameter& parameter : parts.parameters) {
    if (parameter.gain_offset) counts[parameter.name] = element_count(parameter.shape);
  }
  for (const Site& site : parts.sites) {
    if (!is_trained(site) || !planned.layout.holds_codes()) continue;
    const Format& format = planned.plan.treatment_of(site)->scheme->weights;
    for (const MatrixSpec& linear : site.linears) {
      if (has_fine_scales(format)) counts[linear.weight_name()] = first_scale_of(linear, format, linear.rows);
    }
  }
  return counts;
}

TrainedWeights::TrainedWeights(const PlannedOutput& planned, const WeightSource& solved, const Path& scratch)
    : WeightView(solved), planned_(planned), state_(File::temporary(scratch)) {
  double gain_pace = 0;
  for (const Scheme& scheme : planned.plan.schemes) gain_pace = std::max(gain_pace, pace_of(scheme));
  int64_t end = 0;
  for (const Step& step : steps_of(planned.source->model)) add(step.parts, gain_pace, end);
  add(final_parts(planned.source->model), gain_pace, end);
  state_.resize(end);
}

void TrainedWeights::add(const Inventory& parts, double gain_pace, int64_t& end) {
  const std::map<std::string, int64_t> counts = trained_counts(planned_, parts);
  const auto add_entry = [&](const std::string& name, double pace, std::optional<float> gain_offset) {
    const auto count = counts.find(name);
    if (count == counts.end()) return;
    entries_[name] = {end, count->second, pace, gain_offset};
    end += count->second * kBytesPerValue;
  };
  for (const Parameter& parameter : parts.parameters) {
    if (parameter.gain_offset) add_entry(parameter.name, gain_pace, parameter.gain_offset);
  }
  for (const Site& site : parts.sites) {
    const Treatment* treatment = planned_.plan.treatment_of(site);
    if (treatment == nullptr) continue;
    for (const MatrixSpec& linear : site.linears) add_entry(linear.weight_name(), pace_of(*treatment->scheme), {});
  }
}

std::vector<float> TrainedWeights::read_state(const Entry& entry, Range values) const {
  std::vector<float> state(values.count);
  state_.read(entry.offset + (values.first * kValueBytes), std::as_writable_bytes(std::span(state)));
  return state;
}

void TrainedWeights::read_codes(const MatrixSpec& matrix, Range rows, QuantizedTensor& codes, Buffer& scratch) const {
  source().read_codes(matrix, rows, codes, scratch);
  const auto entry = entries_.find(matrix.weight_name());
  if (entry == entries_.end()) return;
  std::vector<float> scales;
  widen_scales(codes.format.scale, codes.scales.bytes(), scales);
  stretch(read_state(entry->second, {first_scale_of(matrix, codes.format, rows.first), codes.block_count()}), 0,
          scales);
  convert_into(as_rows(scales.data(), 1, std::ssize(scales)), codes.format.scale, codes.scales.bytes().data());
}

void TrainedWeights::refresh_gain(const std::string& name, const Entry& entry) {
  if (!entry.gain_offset) return;
  std::vector<float> gain = read_vector(source(), name);
  stretch(read_state(entry, {0, entry.count}), *entry.gain_offset, gain);
  round_to(source().find(name)->dtype, gain);
  change_vector(name, std::move(gain));
}

Gradients TrainedWeights::zeros_for(const Inventory& parts) const {
  Gradients zeros;
  for (const Parameter& parameter : parts.parameters) {
    if (const auto entry = entries_.find(parameter.name); entry != entries_.end())
      zeros[parameter.name].resize(entry->second.count);
  }
  return zeros;
}

void TrainedWeights::descend(const Gradients& gradients, double rate) {
  for (const auto& [name, gradient] : gradients) {
    const Entry& entry = entries_.at(name);
    std::vector<float> state = read_state(entry, {0, 3 * entry.count});
    take_adam_step(gradient, rate * entry.pace, steps_ + 1, {state.data(), 3, entry.count});
    state_.write(entry.offset, std::as_bytes(std::span(state)));
    refresh_gain(name, entry);
  }
}

void TrainedWeights::save(const Path& file) const {
  const Path unfinished = file.string() + ".new";
  const File copy = File::create(unfinished);
  state_.copy_into(copy);
  const std::array trailer{Trailer{steps_, seal_of(state_, bytes(), steps_)}};
  copy.write(bytes(), std::as_bytes(std::span(trailer)));
  copy.sync();
  rename_path(unfinished, file);
}

void TrainedWeights::restore(const Path& file) {
  if (!is_file(file)) return;
  const File saved = File::open(file);
  const int64_t size = bytes();
  std::array<Trailer, 1> trailer{};
  if (saved.size() != size + int64_t{sizeof trailer}) return;
  saved.read(size, std::as_writable_bytes(std::span(trailer)));
  if (trailer[0].seal != seal_of(saved, size, trailer[0].steps)) return;
  saved.copy_into(state_);
  state_.resize(size);
  steps_ = trailer[0].steps;
  for (const auto& [name, entry] : entries_) refresh_gain(name, entry);
}

void TrainedWeights::write(const ResultSink& sink) const {
  QuantizedTensor codes;
  Buffer scratch;
  for (const Decision& decision : planned_.plan.decisions) {
    if (!entries_.contains(decision.tensor.name)) continue;
    if (!decision.matrix) {
      const std::vector<float> gain = read_vector(*this, decision.tensor.name);
      keep_values(decision, 0, as_rows(gain.data(), 1, std::ssize(gain)), sink);
      continue;
    }
    for (const Range band : decision.matrix->bands()) {
      read_codes(*decision.matrix, band, codes, scratch);
      sink({.weights = {{&*decision.matrix, band.first, &codes}}});
    }
  }
}

}  // namespace tare
