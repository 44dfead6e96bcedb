#include "pipeline/quantize/site_rounder.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "kernels/columns.h"
#include "kernels/convert.h"

namespace tare {
namespace {

void require_representable(const SquaredSums& sums, FloatRows band, const TensorInfo& tensor, const Format& format) {
  if (std::isfinite(sums.weight) && std::isfinite(sums.error)) return;
  const float top = amax(band);
  if (!std::isfinite(top)) refuse_non_finite(tensor);
  if (format.scale != DType::kF16 && format.scale_bits == 0) return;  // Only the squares overflowed.
  throw Error({.file = tensor.file,
               .place = tensor.name,
               .cause = fmt::format("its values reach {}, which is too large for scales stored as F16", top),
               .remedy = "exclude it, or choose another layout"});
}

std::vector<GroupMember> members_of(const Site& site, const Plan& plan, const SmoothedWeights& weights,
                                    Buffer& memory) {
  std::vector<GroupMember> group;
  for (const MatrixSpec& matrix : site.linears) {
    const TensorInfo& tensor = *weights.find(matrix.weight_name());
    const Scheme& scheme = *plan.treatment_of(matrix)->scheme;
    const auto for_each_band = [&matrix, &weights, &memory](const std::function<void(FloatRows)>& visit) {
      for (const Range rows : matrix.bands()) visit(weights.read_scaled_rows(matrix, rows, memory));
    };
    GroupMember& member = group.emplace_back(0.0F, for_each_band, tensor.dtype);
    if (!scheme.weights.tensor_scale && !(scheme.weights.element == kInt4 && scheme.has_static_inputs())) continue;
    member.for_each_band([&](FloatRows band) {
      const float top = amax(band);
      if (!std::isfinite(top)) refuse_non_finite(tensor);
      member.amax = std::max(member.amax, top);
    });
  }
  // Engines and ModelOpt hold an expert's gate and up as one matrix. Of latent attention's two first projections,
  // SGLang reads only the first one's scale.
  if (site.role == Role::kExpert || site.role == Role::kLatentAttention) {
    const float top = std::ranges::max(group, {}, &GroupMember::amax).amax;
    for (GroupMember& member : group) member.amax = top;
  }
  return group;
}

// The members have one scheme, except in GGUF.
std::vector<WeightRounding> roundings_of(const Site& site, const Plan& plan, const std::vector<GroupMember>& group) {
  std::vector<WeightRounding> roundings;
  std::vector<WeightRounding> in_scheme;
  const Scheme* scheme = nullptr;
  for (const MatrixSpec& linear : site.linears) {
    const Treatment& own = *plan.treatment_of(linear);
    if (std::exchange(scheme, own.scheme) != own.scheme)
      in_scheme = (own.method.searches ? round_by_least_error : round_by_max)(group, scheme->weights);
    WeightRounding& rounding = roundings.emplace_back(in_scheme[roundings.size()]);
    // Without the solver the search is most of a job's time, and llama-quantize has none for Q4_0, Q8_0 and their kin.
    const Format& format = rounding.format;
    if (format.rule == ScaleRule::kGgml && format.scale_bits == 0 && !format.element.nonlinear && own.method.searches &&
        !plan.takes(site, kSolver))
      rounding.candidates.count /= 4;
  }
  return roundings;
}

}  // namespace

SiteRounder::SiteRounder(const Site& site, const Plan& plan, const SmoothedWeights& weights, BlockGram gram,
                         RoundingMemory& memory)
    : site_(site),
      weights_(weights),
      gram_(std::move(gram)),
      memory_(&memory),
      group_(members_of(site, plan, weights, memory.band)),
      roundings_(roundings_of(site, plan, group_)),
      sums_(group_.size()) {
  gram_.divide_columns(weights.input_divisors(site));
}

SiteRounder SiteRounder::fork(RoundingMemory& memory) const {
  SiteRounder other = *this;
  other.memory_ = &memory;
  std::ranges::fill(other.sums_, SquaredSums());
  return other;
}

void SiteRounder::join(const SiteRounder& fork) {
  for (size_t i = 0; i < sums_.size(); ++i) sums_[i] += fork.sums_[i];
}

float SiteRounder::peak() const { return std::ranges::max(group_, {}, &GroupMember::amax).amax; }

std::vector<SiteRounder::Band> SiteRounder::bands_of(int64_t expert) const {
  std::vector<Band> bands;
  for (size_t member = 0; member < group_.size(); ++member) {
    const MatrixSpec& matrix = site_.linears[member];
    for (const Range rows : matrix.bands()) {
      if (matrix.stacked == 0 || rows.first / matrix.expert_rows() == expert) bands.push_back({member, rows});
    }
  }
  return bands;
}

void SiteRounder::finish(const Band& band, FloatRows weights, const SquaredSums& sums, const ResultSink& sink) {
  const MatrixSpec& matrix = site_.linears[band.member];
  require_representable(sums, weights, *weights_.find(matrix.weight_name()), roundings_[band.member].format);
  sums_[band.member] += sums;
  const bool is_on_device = device_of(memory_->codes.codes.bytes().data()) != nullptr;
  if (is_on_device) memory_->downloaded.assign(memory_->codes, {0, band.rows.count});
  sink({.weights = {{&matrix, band.rows.first, is_on_device ? &memory_->downloaded : &memory_->codes}}});
}

void SiteRounder::solve(std::span<const Band> slab, int64_t first_output, Solver& solver, const ResultSink& sink) {
  std::vector<Range> places;
  for (const Band& band : slab) places.push_back({places.empty() ? 0 : places.back().end(), band.rows.count});
  const Matrix weights = memory_->slab.device_matrix(places.back().end(), site_.linears[0].cols);
  for (size_t i = 0; i < slab.size(); ++i) {
    widen_into(weights_.read_scaled_rows(site_.linears[slab[i].member], slab[i].rows, memory_->band),
               weights.with_rows(places[i]));
  }
  solver.encode(weights, first_output, roundings_[slab[0].member], memory_->slab_codes);
  for (size_t i = 0; i < slab.size(); ++i) {
    const ConstMatrix own = weights.with_rows(places[i]);
    memory_->codes.assign(memory_->slab_codes, places[i], current_device());
    const double error = squared_norm(rounding_errors(memory_->codes, own, memory_->placed));
    finish(slab[i], as_rows(own.data, own.rows, own.cols), {error, squared_norm(own)}, sink);
  }
}

void SiteRounder::round(int64_t expert, Solver* solver, const ResultSink& sink) {
  const std::vector<Band> bands = bands_of(expert);
  if (solver == nullptr) {
    for (const Band& band : bands) {
      const FloatRows weights = weights_.read_scaled_rows(site_.linears[band.member], band.rows, memory_->band);
      const WeightRounding& rounding = roundings_[band.member];
      finish(band, weights,
             gram_.sums.empty() || gram_.block != rounding.format.block
                 ? encode(to_device(weights, memory_->placed), rounding, memory_->codes)
                 : memory_->weighted.encode(weights, rounding, gram_, memory_->codes),
             sink);
    }
    return;
  }
  // A band has too few rows for many threads, so the solver takes a slab of bands that are rounded alike.
  int64_t output = 0;
  for (auto first = bands.begin(), last = first; first != bands.end(); first = last) {
    int64_t rows = 0;
    do {
      rows += (last++)->rows.count;
    } while (last != bands.end() && rows % kRowsPerTile == 0 && rows + last->rows.count <= Solver::slab_rows() &&
             roundings_[last->member] == roundings_[first->member]);
    solve({first, last}, output, *solver, sink);
    output += rows;
  }
}

void SiteRounder::add_errors(std::vector<LayerError>& errors) const {
  for (size_t i = 0; i < sums_.size(); ++i) {
    errors.emplace_back(site_.linears[i].module, sums_[i].weight > 0 ? std::sqrt(sums_[i].error / sums_[i].weight) : 0);
  }
}

}  // namespace tare
