#include "gguf/rope_keys.h"

#include <algorithm>
#include <cmath>

#include "base/lists.h"
#include "base/named.h"
#include "model/config.h"

namespace tare {
namespace {

constexpr const char* kDivisors = "rope_freqs.weight";
constexpr const char* kShortDivisors = "rope_factors_short.weight";
constexpr const char* kLongDivisors = "rope_factors_long.weight";
constexpr const char* kLogMultiplier = "rope.scaling.yarn_log_multiplier";
constexpr const char* kAmplitude = "rope.scaling.attn_factor";
constexpr const char* kTrainedContext = "rope.scaling.original_context_length";
constexpr const char* kScalingFactor = "rope.scaling.factor";
constexpr const char* kScalingType = "rope.scaling.type";

// YaRN's gain, and the strength that gives one. `factor` is the scaling's.
double yarn_gain(double factor, double strength) { return factor > 1 ? 1 + (0.1 * strength * std::log(factor)) : 1; }
double yarn_strength(double factor, double gain) {
  return factor > 1 ? std::round(1e7 * (gain - 1) / std::log(factor)) / 1e6 : 0;
}

// Returns the amplitude that llama.cpp gives YaRN before rope.scaling.attn_factor.
double yarn_amplitude(const GgufArchitecture& architecture, double factor, double strength) {
  if (strength != 0 && architecture.name == "deepseek2") return 1;
  return yarn_gain(factor, 1) / yarn_gain(factor, strength);
}

bool is_near_one(double value) { return std::abs(value - 1) < 1e-6; }

// Returns each plain frequency over the RoPE's own.
std::vector<float> divisors_of(const Rope& rope, int64_t length) {
  constexpr float kUnrotated = 1e30F;
  std::vector<float> divisors = rope.frequencies(length);
  for (double pair = 0; float& value : divisors) {
    const double plain = std::pow(rope.origin().base, -pair++ / static_cast<double>(divisors.size()));
    value = value > 0 ? static_cast<float>(plain) / value : kUnrotated;
  }
  return divisors;
}

void add_divisors(const GgufArchitecture& architecture, const Rope& rope, int64_t context, GgufModel& described) {
  const std::vector<float> within = divisors_of(rope, 1);
  const std::vector<float> beyond = divisors_of(rope, context);
  const auto add = [&](const char* name, const std::vector<float>& values) {
    described.entries.push_back({.name = name, .shape = {std::ssize(values)}, .constant = values});
  };
  const bool is_linear =
      within == beyond && std::ranges::all_of(within, [&](float value) { return is_near_one(value / within[0]); });
  // Gemma 4 needs the tensor whatever it holds.
  if (is_linear && architecture.name != "gemma4") {
    if (is_near_one(within[0])) return;
    described.keys[kScalingType] = "linear";
    described.keys[kScalingFactor] = within[0];
  } else if (within == beyond && architecture.has(GgufArchitecture::kRopeFreqs)) {
    add(kDivisors, within);
  } else if (architecture.has(GgufArchitecture::kLongRope)) {
    described.keys[kScalingType] = "longrope";
    add(kLongDivisors, beyond);
    add(kShortDivisors, within);
  }
}

// llama.cpp gives the pairs that no section has the position 0 even in text, so interleaved sections are made to cover
// all pairs.
JsonArray axis_sections(const GgufArchitecture& architecture, const Rope& rope, int64_t pairs) {
  std::vector<int> axes = rope.axes();
  axes.resize(pairs);
  std::vector<int64_t> sections(4);
  for (int64_t pair = 0; pair < pairs; ++pair) {
    ++sections[architecture.has(GgufArchitecture::kInterleavedAxes) ? pair % 3 : axes[pair]];
  }
  return mapped<Json>(sections);
}

double stored_factor(const StoredModel& stored) {
  const Field factor = stored.key(kScalingFactor).or_else(stored.key("rope.scale_linear"));
  return factor.number_or(0) != 0 && stored.key(kScalingType).string_or("") != "none" ? positive(factor) : 1;
}

double stored_strength(const StoredModel& stored) {
  const double unit = stored.architecture().log_multiplier_unit;
  const Field multiplier = stored.key(kLogMultiplier);
  if (!std::isfinite(multiplier.number_or(0))) multiplier.fail_type("a finite number");
  return unit != 0 ? multiplier.number_or(0) / unit : 0;
}

int64_t stored_trained_context(const StoredModel& stored) {
  return stored.key(kTrainedContext).integer_or(0) != 0 ? stored.key(kTrainedContext).count() : stored.context();
}

struct Divisors {
  std::vector<float> within;
  std::vector<float> beyond;
};

// transformers has no RoPE with any divisors or amplitude but LongRoPE.
Json divided_rope(const StoredModel& stored, double base, Divisors divisors, double factor) {
  const double amplitude = positive_or(stored.key(kAmplitude), 1);
  const auto is_one = [](float value) { return value == 1; };
  if (amplitude == 1 && divisors.within == divisors.beyond && std::ranges::all_of(divisors.within, is_one)) {
    if (factor == 1) return {{"rope_type", "default"}, {"rope_theta", base}};
    return {{"rope_type", "linear"}, {"rope_theta", base}, {"factor", factor}};
  }
  const auto scaled = [&](float value) { return Json(factor * value); };
  return {{"rope_type", "longrope"},
          {"rope_theta", base},
          {"short_factor", mapped(divisors.within, scaled)},
          {"long_factor", mapped(divisors.beyond, scaled)},
          {"attention_factor", amplitude},
          {"original_max_position_embeddings", stored_trained_context(stored)}};
}

Divisors stored_divisors(const StoredModel& stored, int64_t pairs) {
  const GgufArchitecture& architecture = stored.architecture();
  if (architecture.has(GgufArchitecture::kRopeFreqs) && stored.find(kDivisors) != nullptr) {
    const std::vector<float> divisors = stored.constant(kDivisors, pairs);
    return {divisors, divisors};
  }
  if (architecture.has(GgufArchitecture::kLongRope) && stored.find(kShortDivisors) != nullptr) {
    return {stored.constant(kShortDivisors, pairs), stored.constant(kLongDivisors, pairs)};
  }
  return {std::vector<float>(pairs, 1), std::vector<float>(pairs, 1)};
}

Json stored_yarn(const StoredModel& stored, double base) {
  if (stored.find(kDivisors) != nullptr) stored.refuse(kScalingType, "tare cannot run YaRN together with rope_freqs");
  const double factor = stored_factor(stored);
  const double amplitude = yarn_amplitude(stored.architecture(), factor, stored_strength(stored));
  Json rope{{"rope_type", "yarn"},
            {"rope_theta", base},
            {"factor", factor},
            {"attention_factor", amplitude * positive_or(stored.key(kAmplitude), 1)},
            {"original_max_position_embeddings", stored_trained_context(stored)}};
  // No other architecture reads these.
  if (stored.architecture().name == "mistral3") {
    rope["beta_fast"] = positive_or(stored.key("rope.scaling.yarn_beta_fast"), 32);
    rope["beta_slow"] = positive_or(stored.key("rope.scaling.yarn_beta_slow"), 1);
  }
  return rope;
}

Json with_share(Json rope, int64_t rotated, int64_t head_size) {
  // The share is multiplied out and rounded down again.
  const double share = static_cast<double>(rotated) / static_cast<double>(head_size);
  const bool is_exact = static_cast<int64_t>(share * static_cast<double>(head_size)) == rotated;
  rope["partial_rotary_factor"] = is_exact ? share : share + 1e-9;
  return rope;
}

int64_t rotated_channels(const Field& count, int64_t head_size) {
  return count.present() ? dimension(count, head_size) : head_size;
}

}  // namespace

void add_rope(const GgufArchitecture& architecture, const Rope& rope, int64_t context, double score_gain,
              GgufModel& described) {
  const int64_t pairs = std::ssize(rope.frequencies(1));
  const auto& [base, trained_context, factor] = rope.origin();
  Json& keys = described.keys;
  keys["rope.dimension_count"] = 2 * pairs;
  keys["rope.freq_base"] = base;
  if (architecture.has(GgufArchitecture::kAxisSections)) {
    keys["rope.dimension_sections"] = axis_sections(architecture, rope, pairs);
  }
  if (trained_context > 0) keys[kTrainedContext] = static_cast<int64_t>(std::min<double>(trained_context, INT32_MAX));
  double amplitude = rope.amplitude();
  if (factor == 0) {
    add_divisors(architecture, rope, context, described);
  } else {
    keys[kScalingType] = "yarn";
    keys[kScalingFactor] = factor;
    // A latent attention's scores grow by the square of the amplitude times this gain.
    const double gain = (score_gain != 0 ? std::sqrt(score_gain) : yarn_gain(factor, 1)) / amplitude;
    const double strength = architecture.log_multiplier_unit != 0 ? yarn_strength(factor, gain) : 0;
    if (strength != 0) keys[kLogMultiplier] = strength * architecture.log_multiplier_unit;
    amplitude /= yarn_amplitude(architecture, factor, strength);
  }
  if (!is_near_one(amplitude)) keys[kAmplitude] = amplitude;
}

int64_t long_rope_threshold(const GgufModel& described) {
  const GgufEntry* within = find_named(described.entries, kShortDivisors);
  const GgufEntry* beyond = find_named(described.entries, kLongDivisors);
  if (within == nullptr || beyond == nullptr || within->constant == beyond->constant) return 0;
  return described.keys.value(described.architecture + "." + kTrainedContext, int64_t{0});
}

Json read_rope_parameters(const StoredModel& stored, int64_t head_size) {
  const Field type = stored.key(kScalingType);
  if (!contains(std::vector<std::string>{"none", "linear", "yarn", "longrope"}, type.string_or("linear"))) {
    type.fail_type("none, linear, yarn or longrope");
  }
  const int64_t rotated = rotated_channels(stored.key("rope.dimension_count"), head_size);
  const double base = positive_or(stored.key("rope.freq_base"), 10000);
  return with_share(type.string_or("") == "yarn"
                        ? stored_yarn(stored, base)
                        : divided_rope(stored, base, stored_divisors(stored, rotated / 2), stored_factor(stored)),
                    rotated, head_size);
}

Json read_sliding_rope_parameters(const StoredModel& stored, int64_t head_size) {
  const int64_t rotated =
      rotated_channels(stored.key("rope.dimension_count_swa").or_else(stored.key("rope.dimension_count")), head_size);
  const std::vector<float> ones(rotated / 2, 1);
  const double base = positive_or(stored.key("rope.freq_base_swa"), 10000);
  return with_share(divided_rope(stored, base, {ones, ones}, 1), rotated, head_size);
}

Json read_latent_rope_parameters(const StoredModel& stored) {
  Json rope = read_rope_parameters(stored, dimension(stored.key("rope.dimension_count"), kMaxHeadSize));
  const double factor = stored_factor(stored);
  if (rope["rope_type"] == "longrope") stored.refuse(kAmplitude, "tare can run this amplitude only with YaRN");
  const double amplitude = rope.value("attention_factor", yarn_gain(factor, 1));
  if (factor > 1)
    rope["mscale_all_dim"] = yarn_strength(factor, amplitude * yarn_gain(factor, stored_strength(stored)));
  return rope;
}

std::vector<GgufEntry> stored_rope_tensors(const StoredModel& stored) {
  std::vector<GgufEntry> entries;
  for (const char* name : {kDivisors, kLongDivisors, kShortDivisors}) {
    const Shape* shape = stored.find(name);
    if (shape != nullptr) entries.push_back({.name = name, .shape = *shape});
  }
  return entries;
}

}  // namespace tare
