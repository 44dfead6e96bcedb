// Compares a checkpoint's tensors with its source's, allowing for rounding, smoothing, rotations and reordering.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "audit/checks.h"
#include "audit/linear_match.h"
#include "audit/transform_recovery.h"
#include "base/lists.h"
#include "base/strings.h"
#include "kernels/columns.h"
#include "kernels/convert.h"
#include "transforms/steps/centering.h"
#include "transforms/steps/rotation.h"

namespace tare {
namespace {

constexpr double kBiasTolerance = 0.1;  // The factors that a bias is checked with may be only estimates.
constexpr double kLeastShift = 0.02;    // Relative to the bias, and above its rounding error.

double usual_error(const PackedLinear& linear) { return linear.scheme.weights.element.tuning.usual_error; }

// Returns the Euclidean distance, relative to the expected vector's norm.
double distance(const std::vector<float>& own, const std::vector<float>& expected) {
  const RowProducts sums = row_products(expected.data(), own.data(), std::ssize(own));
  return Match{sums.first, std::max(sums.first + sums.second - (2 * sums.mixed), 0.0)}.relative();
}

bool are_near(const std::vector<float>& own, const std::vector<float>& expected) {
  return distance(own, expected) < kBiasTolerance;
}

// GGUF holds some tensors in another form, and the way back is not exact: a gain plus 1 in F32, say, or a matrix times
// a factor in BF16. Both sides are F32.
bool are_restored(std::span<const std::byte> own, std::span<const std::byte> expected, bool is_matrix) {
  const auto floats = [](std::span<const std::byte> bytes) {
    return std::span(reinterpret_cast<const float*>(bytes.data()), bytes.size() / sizeof(float));
  };
  return std::ranges::equal(floats(own), floats(expected), [&](float first, float second) {
    return std::abs(first - second) <= 1e-6F + ((is_matrix ? 0x1p-7F : 1e-6F) * std::abs(second));
  });
}

double cosine(const std::vector<float>& first, const std::vector<float>& second) {
  const RowProducts sums = row_products(first.data(), second.data(), std::ssize(first));
  return sums.mixed / std::sqrt(sums.first * sums.second);
}

// Smoothing is recognized from the stored weights: a norm's divisors from its gain, and a linear's from the factor
// that best fits each of its rows. The linears that read those channels must have been multiplied by the same.
class Comparison {
 public:
  // Without `seeks_transforms`, each tensor is compared as it is.
  Comparison(const Checkpoint& checkpoint, const Checkpoint& source, bool seeks_transforms, Provenance& provenance,
             Findings& findings)
      : checkpoint_(checkpoint),
        stored_(*checkpoint.weights),
        source_(*source.weights),
        provenance_(provenance),
        findings_(findings),
        matcher_(stored_, source_),
        source_is_quantized_(!source.declarations.empty()) {
    find_trained_gains();
    if (!seeks_transforms) return;
    for (const Site& site : checkpoint.inventory.sites) {
      const Absorber* absorber = site.absorber.get();
      if (absorber == nullptr || !absorber->linear) continue;
      std::vector<bool>& rows = absorbing_[absorber->linear->module];
      rows.resize(absorber->linear->expert_rows());
      for (int64_t channel = 0; channel < site.linears[0].cols; ++channel) rows[absorber->row_of(channel)] = true;
    }
    may_hide_smoothing_ = checkpoint.model.layers.empty() && has_smoothable_scheme() && has_changed_vector();
  }

  // Applies the site's rotation or reordering to the source. It changes the site before too, so it has to come first.
  void rearrange_source(const Site* before, const Site& site) {
    const auto note = [&](bool found) {
      if (found) rearranged_.push_back(site.linears[0].weight_name());
    };
    findings_.attempt([&] {
      if (rotation_size(site) > 0 && is_readable(site) && is_comparable(site.absorber->tensor) &&
          (site.absorber->bias.empty() || is_comparable(site.absorber->bias))) {
        note(recover_rotation(stored_, site, source_));
      } else if (site.elementwise && before != nullptr && is_readable(*before) && is_readable(site)) {
        note(recover_order(stored_, *before, site, source_));
      }
    });
  }

  void compare_site(const Site& site) {
    std::vector<float> factors =
        site.absorber ? divisors_of(*site.absorber, site.linears[0].cols) : std::vector<float>();
    if (can_shift(site) && is_readable(site)) findings_.attempt([&] { shift_source(site, factors); });
    for (const MatrixSpec& linear : site.linears) compare_linear(linear, factors, site.absorber.get());
  }

  void compare_linear(const MatrixSpec& linear, std::span<const float> factors, const Absorber* absorber) {
    const PackedLinear* packed = stored_.packed_linear(linear);
    const std::string name = linear.weight_name();
    if (!is_comparable(name) || (packed != nullptr && !packed->readable)) return;
    if (packed == nullptr && factors.empty()) {
      // Floats that nothing may have changed are left to compare_kept.
      if (!absorbing_.contains(linear.module) && !source_.changes(linear) && checkpoint_.layout().holds_codes()) return;
      if (!source_.changes(linear) && is_same(name)) {
        judged_.insert(name);
        return;
      }
    }
    findings_.attempt([&] { judge(linear, factors, absorber); });
  }

  void compare_kept(const TensorInfo& tensor) {
    const TensorInfo* own = stored_.find(tensor.name);
    if (own != nullptr && own->shape != tensor.shape) {
      findings_.error(*own, fmt::format("its shape is {}, but that of the source's in {} is {}",
                                        format_shape(own->shape), file_name(tensor.file), format_shape(tensor.shape)));
    }
    if (!is_comparable(tensor.name) || judged_.contains(tensor.name) || trained_.contains(tensor.name) ||
        stored_.packed().stands_for_codes(tensor.name) || is_same(tensor.name)) {
      return;
    }
    // A bias that was rotated and rotated back has been rounded twice.
    const PackedLinear* linear = stored_.packed_linear({parent_of(tensor.name)});
    if ((source_.changes_vector(tensor.name) || (linear != nullptr && !linear->folds.empty())) &&
        are_near(values_of(stored_, tensor.name), values_of(source_, tensor.name)))
      return;
    findings_.add(
        {!may_hide_smoothing_, own->file, own->name, "it differs from the source's, in " + file_name(tensor.file)});
  }

  WeightErrors finish() && {
    if (!smoothed_.empty()) {
      findings_.note("smoothing scales were folded into these tensors, and the layers after them compensate: " +
                     some_of(compact_names(smoothed_)));
    }
    if (!trained_.empty()) {
      findings_.note("these gains are near the source's but not the same, as after distillation: " +
                     some_of(compact_names({trained_.begin(), trained_.end()})));
    }
    if (!rearranged_.empty()) {
      findings_.note("these layers were rotated, reordered or shifted, so they are compared after allowing for that: " +
                     some_of(compact_names(rearranged_)));
    }
    return std::move(errors_);
  }

 private:
  // A conversion has no report. There the last norm tells, which no transform changes, if others have moved with it.
  void find_trained_gains() {
    for (const Parameter& parameter : checkpoint_.inventory.parameters) {
      if (!parameter.gain_offset || !is_comparable(parameter.name) || is_same(parameter.name)) continue;
      const auto gains_in = [&, offset = *parameter.gain_offset](const WeightSource& weights) {
        return mapped(values_of(weights, parameter.name), [&](float stored) { return stored + offset; });
      };
      if (are_near(gains_in(stored_), gains_in(source_))) trained_.insert(parameter.name);
    }
    if (trained_.empty() || provenance_.is_distilled()) return;
    const Model& model = checkpoint_.model;
    const bool looks_trained =
        trained_.size() > 1 && trained_.contains(Scope{model.prefix}.name(model.final_norm.module + ".weight"));
    if (!looks_trained || provenance_.is_own_quantization() || provenance_.integrity() != Integrity::kIntact)
      trained_.clear();
  }

  bool is_comparable(const std::string& name) const {
    const TensorInfo* own = stored_.find(name);
    const TensorInfo* theirs = source_.find(name);
    const auto& unexplained = stored_.packed().unexplained;
    return own != nullptr && theirs != nullptr && own->shape == theirs->shape && !unexplained.contains(name) &&
           !unexplained.contains(parent_of(name));
  }

  bool is_readable(const Site& site) const {
    return std::ranges::all_of(site.linears, [&](const MatrixSpec& linear) {
      const PackedLinear* packed = stored_.packed_linear(linear);
      return is_comparable(linear.weight_name()) &&
             source_.find(linear.weight_name())->shape == linear.stored_shape() &&
             (packed == nullptr || packed->readable) && (!site.bias || is_comparable(linear.name("bias")));
    });
  }

  // Applies the shift that centered a site's inputs. What the producer's bias lost, the site's own must have gained.
  void shift_source(const Site& site, std::span<const float> divisors) {
    const Absorber& producer = *site.absorber;
    if (!is_comparable(producer.bias) || is_same(producer.bias) || is_same(site.linears[0].name("bias"))) return;
    const std::vector<float> before = values_of(source_, producer.bias);
    const std::vector<float> after = values_of(stored_, producer.bias);
    std::vector<float> shifts(site.linears[0].cols / producer.repeats);
    std::vector<float> expected = before;
    Match change;
    for (int64_t channel = 0; channel < site.linears[0].cols; ++channel) {
      const int64_t row = producer.row_of(channel);
      const float shift = before[row] - (after[row] * (divisors.empty() ? 1 : divisors[channel]));
      shifts[producer.source_of(channel)] = shift;
      expected[row] = after[row];
      change.weight += before[row] * before[row];
      change.error += shift * shift;
    }
    if (!std::isfinite(change.error)) return;
    shift_inputs(site, shifts, source_);
    if (are_near(after, expected)) judged_.insert(producer.bias);  // A fused bias has other rows too.
    if (change.relative() > kLeastShift) rearranged_.push_back(site.linears[0].weight_name());
  }

  bool has_smoothable_scheme() const {
    return !checkpoint_.declarations.empty() &&
           std::ranges::any_of(checkpoint_.declarations[0].groups, [](const SchemeGroup& group) {
             return group.scheme.weights.element.integer || group.scheme.smoothing != Smoothing::kNone;
           });
  }

  bool has_changed_vector() {
    return std::ranges::any_of(source_.tensors(), [&](const TensorInfo& tensor) {
      return tensor.shape.size() == 1 && is_comparable(tensor.name) && !is_same(tensor.name);
    });
  }

  // Returns the tensor that the files hold, which for a quantized linear is its codes.
  const TensorInfo& stored_tensor(const std::string& name) const {
    const PackedLinear* packed = stored_.packed_linear({module_of(name)});
    return packed != nullptr ? packed->codes_tensor() : *stored_.find(name);
  }

  // Whether a tensor equals the source's, apart from a cast to another float type.
  bool is_same(const std::string& name) {
    const TensorInfo& own = *stored_.find(name);
    const TensorInfo& theirs = *source_.find(name);
    const bool cast = own.dtype != theirs.dtype;
    if (cast && (!is_plain_float(own.dtype) || !is_plain_float(theirs.dtype))) return false;
    const int64_t own_unit = cast ? dtype_bytes(own.dtype) : 1;
    const int64_t their_unit = cast ? dtype_bytes(theirs.dtype) : 1;
    return std::ranges::all_of(cut(own.bytes() / own_unit, 2 * kMiB), [&](Range part) {
      stored_.read_bytes(name, part.first * own_unit, own_.resize(part.count * own_unit));
      source_.read_bytes(name, part.first * their_unit, theirs_.resize(part.count * their_unit));
      const std::span<const std::byte> expected =
          cast ? convert({theirs.dtype, theirs_.bytes().data(), 1, part.count}, own.dtype, cast_).bytes()
               : theirs_.bytes();
      if (std::memcmp(own_.bytes().data(), expected.data(), expected.size()) == 0) return true;
      return checkpoint_.layout().is_gguf() && own.dtype == DType::kF32 &&
             are_restored(own_.bytes(), expected, own.shape.size() == 2);
    });
  }

  std::vector<float> values_of(const WeightSource& weights, const std::string& name) {
    const TensorInfo& tensor = *weights.find(name);
    std::vector<float> values(element_count(tensor.shape));
    weights.read_bytes(name, 0, own_.resize(tensor.bytes()));
    if (is_plain_float(tensor.dtype)) {
      widen_into({tensor.dtype, own_.bytes().data(), 1, std::ssize(values)}, {values.data(), 1, std::ssize(values)});
    }
    return values;
  }

  bool is_only_trained(const std::string& gain) {
    return trained_.contains(gain) && provenance_.is_own_quantization() && !provenance_.is_transformed();
  }

  // Returns the smoothing divisor of each channel. Empty if none were folded into the absorber.
  std::vector<float> divisors_of(const Absorber& absorber, int64_t channels) {
    std::vector<float> divisors;
    if (absorber.linear) {
      const auto rows = row_factors_.find(absorber.linear->module);
      if (rows == row_factors_.end()) return divisors;
      for (int64_t channel = 0; channel < channels; ++channel) {
        divisors.push_back(std::pow(std::max(rows->second[absorber.row_of(channel)], 1e-6F), -1 / absorber.power));
      }
    } else if (is_comparable(absorber.tensor) && !is_same(absorber.tensor) && !is_only_trained(absorber.tensor)) {
      divisors = values_of(source_, absorber.tensor);
      const std::vector<float> gains = values_of(stored_, absorber.tensor);
      for (size_t i = 0; i < gains.size(); ++i) {
        const float divisor = (divisors[i] + absorber.gain_offset) / (gains[i] + absorber.gain_offset);
        divisors[i] = std::isfinite(divisor) ? divisor : 1;
      }
      divisors.resize(channels);
      for (int64_t channel = 0; channel < channels; ++channel)
        divisors[channel] = divisors[absorber.source_of(channel)];
    }
    return divisors;
  }

  void accept_smoothed(const std::string& name) {
    if (judged_.insert(name).second) smoothed_.push_back(name);
  }

  // A bias has to take the same factors as the outputs that it is added to.
  void check_bias(const std::string& name, const std::vector<float>& factors, bool divided) {
    if (name.empty() || !is_comparable(name)) return;
    const std::vector<float> before = values_of(source_, name);
    const std::vector<float> after = values_of(stored_, name);
    std::vector<float> expected = before;
    for (size_t i = 0; i < before.size(); ++i) {
      expected[i] = divided ? before[i] / factors[i % factors.size()] : before[i] * factors[i % factors.size()];
    }
    if (are_near(after, expected)) {
      // A solver may shrink all the rows a little, and the estimated factors with them, so directions count too.
      const bool nearer =
          distance(after, expected) < distance(after, before) || cosine(after, expected) > cosine(after, before);
      if (nearer && after != before) accept_smoothed(name);
    } else if (after == before) {
      findings_.error(*stored_.find(name),
                      "this bias equals the source's, although smoothing scaled the outputs that it is added to");
    }
  }

  // Matches a linear with the smoothing factors applied. If it is nearer to its source without them, they are cleared.
  Match match_inputs(const MatrixSpec& linear, std::span<const float>& factors, const Absorber* absorber) {
    const auto absorbing = absorbing_.find(linear.module);
    const std::vector<bool> free_rows = absorbing != absorbing_.end() ? absorbing->second : std::vector<bool>();
    Match unscaled = matcher_.match(linear, {}, free_rows);
    if (factors.empty()) return unscaled;
    Match scaled = matcher_.match(linear, factors, free_rows);
    // Rounded a second time, weights that were scaled only a little fall back onto their codes.
    const PackedLinear* packed = stored_.packed_linear(linear);
    const bool fell_back = source_is_quantized_ && !absorber->linear && packed != nullptr &&
                           std::sqrt(scaled.error_by_rows / scaled.weight_by_rows) < 0.75 * usual_error(*packed);
    if (scaled.error_by_rows < unscaled.error_by_rows || fell_back) {
      if (!absorber->linear && !judged_.contains(absorber->tensor)) {
        accept_smoothed(absorber->tensor);
        check_bias(absorber->bias, {factors.begin(), factors.end()}, true);
      }
      return scaled;
    }
    factors = {};
    if (absorber->linear ? within_rounding_.contains(absorber->linear->module) : trained_.contains(absorber->tensor))
      return unscaled;
    findings_.error(
        stored_tensor(absorber->tensor),
        fmt::format("its outputs are scaled relative to the source's, as by smoothing, but {} does not compensate",
                    located(stored_tensor(linear.weight_name()))));
    judged_.insert(absorber->tensor);
    return unscaled;
  }

  void judge(const MatrixSpec& linear, std::span<const float> factors, const Absorber* absorber) {
    constexpr double kLeastFold = 0.01;  // Well above what a cast or a narrower scale does to a row.
    Match match = match_inputs(linear, factors, absorber);
    const bool folded = match.error_by_rows < 0.8 * match.error &&
                        match.error - match.error_by_rows > kLeastFold * kLeastFold * match.weight;
    if (absorbing_.contains(linear.module) &&
        (folded || (is_comparable(linear.name("bias")) && !is_same(linear.name("bias"))))) {
      check_bias(linear.name("bias"), match.row_factors, false);
    }
    if (folded) {
      const PackedLinear* packed = stored_.packed_linear(linear);
      if (packed != nullptr && match.relative() < usual_error(*packed)) within_rounding_.insert(linear.module);
      match.weight = match.weight_by_rows;
      match.error = match.error_by_rows;
      row_factors_[linear.module] = std::move(match.row_factors);
    }
    grade(linear, factors, match.relative());
  }

  // Scaling rows and columns keeps every sign, and so much of each row's direction.
  bool resembles_source(const MatrixSpec& linear) {
    const Match match = matcher_.match(linear, {}, std::vector<bool>(linear.expert_rows(), true));
    return match.error_by_rows < 3 * match.weight_by_rows;
  }

  // A method such as GPTQ trades error in the weights for less in the outputs, but not by this much.
  void grade(const MatrixSpec& linear, std::span<const float> factors, double error) {
    constexpr double kTimesRtn = 2.5;
    constexpr double kForFloats = 0.02;
    constexpr double kForDecoded = 0.4;
    const std::string name = linear.weight_name();
    const std::string theirs = file_name(source_.find(name)->file);
    const PackedLinear* packed = stored_.packed_linear(linear);
    if (packed == nullptr) {
      const bool is_near = error < kForFloats;
      if (is_near && (!factors.empty() || row_factors_.contains(linear.module))) return accept_smoothed(name);
      if (!judged_.insert(name).second || (source_.changes(linear) ? is_near : is_same(name))) return;
      errors_.emplace_back(linear.module, error);
      const bool decoded = !checkpoint_.layout().holds_codes() && error < kForDecoded;
      // Floats that tare decoded differ by their rounding.
      if (provenance_.measured(linear.module, error) || (decoded && provenance_.integrity() == Integrity::kIntact))
        return;
      findings_.add({!decoded, stored_.find(name)->file, name,
                     fmt::format("it differs by {:.3g}% from the source's, in {}", 100 * error, theirs)});
      return;
    }
    errors_.emplace_back(linear.module, error);
    if (error < usual_error(*packed)) return;
    const double plain = matcher_.rtn_error(*packed, factors);
    if (error < std::min(kTimesRtn * plain, 0.5 * (1 + plain)) || provenance_.measured(linear.module, error)) return;
    findings_.add({!may_hide_smoothing_ || !resembles_source(linear), packed->codes_tensor().file,
                   packed->codes_tensor().name,
                   fmt::format("it differs by {:.0f}% from the source's, in {}; round-to-nearest gives {:.1f}%",
                               100 * error, theirs, 100 * plain)});
  }

  const Checkpoint& checkpoint_;
  const StoredWeights& stored_;
  RearrangedWeights source_;
  Provenance& provenance_;
  Findings& findings_;
  LinearMatcher matcher_;
  bool source_is_quantized_;
  bool may_hide_smoothing_ = false;
  std::unordered_map<std::string, std::vector<bool>> absorbing_;     // By module: the rows that can take divisors.
  std::unordered_map<std::string, std::vector<float>> row_factors_;  // By module: the factors found.
  // These modules' factors may instead come from rounding a second time, which keeps many codes and moves their scales.
  std::unordered_set<std::string> within_rounding_;
  std::unordered_set<std::string> judged_;
  std::set<std::string> trained_;
  std::vector<std::string> smoothed_;
  std::vector<std::string> rearranged_;
  WeightErrors errors_;
  Buffer own_;
  Buffer theirs_;
  Buffer cast_;
};

// A lost layer is one finding, not one for each of its thousand tensors.
void note_lost(const Checkpoint& checkpoint, const Checkpoint& source, Findings& findings) {
  std::unordered_set<std::string> buffers(source.inventory.buffers.begin(), source.inventory.buffers.end());
  if (checkpoint.layout().is_gguf()) {
    Leftovers rest = source.inventory.leftovers(*source.weights);
    append(rest.carried, rest.unknown);
    buffers.insert(rest.carried.begin(), rest.carried.end());
    if (!rest.carried.empty())
      findings.skip(some_of(compact_names(rest.carried)), "they are no part of the text decoder");
  }
  std::map<std::string, std::vector<std::string>> by_module;
  for (const TensorInfo& tensor : source.weights->tensors()) {
    if (checkpoint.weights->find(tensor.name) != nullptr || buffers.contains(tensor.name) ||
        checkpoint.weights->packed().unexplained.contains(parent_of(tensor.name))) {
      continue;
    }
    const auto& carried = source.inventory.carried_modules;
    const auto module =
        std::ranges::find_if(carried, [&](const std::string& name) { return is_under(tensor.name, name); });
    by_module[module != carried.end() ? *module : tensor.name].push_back(tensor.name);
  }
  for (const auto& [module, names] : by_module) {
    const std::string others =
        names.size() > 1 ? fmt::format(", like {} more tensors of {}", names.size() - 1, module) : "";
    findings.error(
        checkpoint.folder, names[0],
        fmt::format("it is lost{}: the source has it in {}", others, file_name(source.weights->find(names[0])->file)));
  }
}

struct Outcome {
  Findings findings;
  WeightErrors errors;
};

Outcome compare_all(const Checkpoint& checkpoint, const Checkpoint& source, bool seeks_transforms,
                    Provenance& provenance, const ProgressSink& progress_sink) {
  Outcome outcome;
  Comparison comparison(checkpoint, source, seeks_transforms, provenance, outcome.findings);
  const std::vector<Site>& sites = checkpoint.inventory.sites;
  Progress progress(progress_sink, "comparing", static_cast<double>(sites.size() + 1));
  for (size_t i = 0; seeks_transforms && i < sites.size(); ++i) {
    comparison.rearrange_source(i > 0 ? &sites[i - 1] : nullptr, sites[i]);
  }
  std::unordered_set<std::string_view> in_sites;
  for (const Site& site : sites) {
    if (seeks_transforms) comparison.compare_site(site);
    for (const MatrixSpec& linear : site.linears) {
      if (!seeks_transforms) comparison.compare_linear(linear, {}, nullptr);
      in_sites.insert(linear.module);
    }
    progress.advance(1);
  }
  for (const auto& [module, linear] : checkpoint.weights->packed().linears) {
    if (!in_sites.contains(module)) comparison.compare_linear(linear->matrix, {}, nullptr);
  }
  for (const TensorInfo& tensor : source.weights->tensors()) comparison.compare_kept(tensor);
  progress.finish();
  outcome.errors = std::move(comparison).finish();
  return outcome;
}

// Returns the degenerate layers among those that have findings.
std::set<std::string> degenerate_layers(const WeightSource& source, const Findings& findings) {
  std::set<std::string> doubted;
  for (const Finding& finding : findings.all()) doubted.insert(layer_of(finding.tensor));
  doubted.erase("");
  std::set<std::string> layers;
  for (const TensorInfo& tensor : source.tensors()) {
    const std::string layer = layer_of(tensor.name);
    if (doubted.contains(layer) && !layers.contains(layer) && is_degenerate(source, tensor)) layers.insert(layer);
  }
  return layers;
}

}  // namespace

Checkpoint open_source_of(const Checkpoint& checkpoint, const Path& folder) {
  const bool separate =
      checkpoint.layout().is_gguf() || std::ranges::none_of(checkpoint.inventory.expert_groups, &ExpertGroup::stacked);
  return open_checkpoint(folder, {.unknown = Unknown::kTolerate, .as_floats = true, .separate_experts = separate});
}

WeightErrors compare_tensors(const Checkpoint& checkpoint, const Checkpoint& source, Provenance& provenance,
                             Findings& findings, const ProgressSink& progress_sink) {
  const Declaration* declaration = checkpoint.declarations.empty() ? nullptr : checkpoint.declarations.data();
  // Floats may then be what such a scheme stores, and note_limits() refuses the checkpoint.
  if (declaration != nullptr && declaration->groups.empty() && !declaration->unsupported.empty() &&
      checkpoint.weights->packed().unexplained.empty()) {
    return {};
  }
  note_lost(checkpoint, source, findings);
  if (declaration != nullptr && declaration->changes_basis) {
    findings.skip("the weights' error, and what was changed",
                  "config.json declares a transform that tare cannot undo; `tare eval --task kl` compares the outputs");
    return {};
  }
  Outcome outcome = compare_all(checkpoint, source, true, provenance, progress_sink);
  // Where a row's weights are alike, so are their rounding errors, and that looks like half of a smoothing.
  if (!outcome.findings.all().empty() && provenance.integrity() != Integrity::kAltered) {
    Outcome direct = compare_all(checkpoint, source, false, provenance, progress_sink);
    if (direct.findings.all().empty()) outcome = std::move(direct);
  }
  std::set<std::string> unrecovered;
  if (!outcome.findings.all().empty() && provenance.is_transformed()) {
    unrecovered = degenerate_layers(*source.weights, outcome.findings);
  }
  for (const Finding& finding : outcome.findings.all()) {
    if (!unrecovered.contains(layer_of(finding.tensor))) findings.add(finding);
  }
  for (const std::string& note : outcome.findings.notes()) findings.note(note);
  if (!unrecovered.empty()) {
    findings.skip(
        "the weights of " + some_of(compact_names({unrecovered.begin(), unrecovered.end()})),
        "their checksums match, but the source's weights are too degenerate to show which transform tare applied");
    std::erase_if(outcome.errors, [&](const auto& entry) { return unrecovered.contains(layer_of(entry.first)); });
  }
  if (checkpoint.model.layers.empty()) {
    findings.skip("whether smoothing explains the tensors that changed", "tare does not know the architecture");
  }
  return std::move(outcome.errors);
}

}  // namespace tare
