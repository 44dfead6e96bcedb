// Reads each kind of RoPE scaling from its config entries.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "base/lists.h"
#include "base/named.h"
#include "model/blocks/rope.h"
#include "model/config.h"

namespace tare {
namespace {

constexpr double kFullCircle = 2 * std::numbers::pi;

struct Settings {
  Field config;
  Field parameters;
  double base;
  int64_t pairs;
  int64_t head_size;

  double context() const { return positive(config["max_position_embeddings"]); }
  // Phi-3 keeps this key beside the parameters, and that place wins.
  double trained_context() const {
    constexpr std::string_view kKey = "original_max_position_embeddings";
    const Field trained = config[kKey].or_else(parameters[kKey]);
    return trained.present() ? positive(trained) : context();
  }
  double factor() const { return positive(parameters["factor"]); }
  double factor_or_stretch() const { return parameters["factor"].present() ? factor() : context() / trained_context(); }
};

// adjust(pair, frequency) gives each pair's scaled frequency.
template <class Adjust>
std::vector<float> frequencies(double base, int64_t pairs, const Adjust& adjust) {
  std::vector<float> all(pairs);
  for (int64_t pair = 0; pair < pairs; ++pair) {
    all[pair] =
        static_cast<float>(adjust(pair, std::pow(base, -static_cast<double>(pair) / static_cast<double>(pairs))));
  }
  return all;
}

template <class Adjust>
Rope fixed(const Settings& settings, const Adjust& adjust, double amplitude = 1, Rope::Origin origin = {}) {
  origin.base = settings.base;
  const auto by_length = [all = frequencies(settings.base, settings.pairs, adjust)](int64_t /*length*/) { return all; };
  return {by_length, amplitude, origin};
}

double unchanged(int64_t /*pair*/, double frequency) { return frequency; }

Rope plain(const Settings& settings) { return fixed(settings, unchanged); }

Rope linear(const Settings& settings) {
  return fixed(settings, [&](int64_t /*pair*/, double frequency) { return frequency / settings.factor(); });
}

Rope dynamic(const Settings& settings) {
  const double exponent =
      static_cast<double>(settings.pairs) / static_cast<double>(std::max<int64_t>(settings.pairs - 1, 1));
  // Hunyuan gives a fixed stretch under this name.
  if (const Field alpha = settings.parameters["alpha"]; alpha.number_or(0) != 0) {
    Settings stretched = settings;
    stretched.base *= std::pow(positive(alpha), exponent);
    return plain(stretched);
  }
  const auto by_length = [exponent, base = settings.base, pairs = settings.pairs, factor = settings.factor(),
                          context = settings.context()](int64_t length) {
    const double stretch = 1 + (factor * (std::max(static_cast<double>(length) / context, 1.0) - 1));
    return frequencies(base * std::pow(stretch, exponent), pairs, unchanged);
  };
  return {by_length, 1, {settings.base}};
}

// Pairs that rotate often within the trained context keep their frequency, slow ones are divided by the factor, and the
// rest are interpolated.
Rope llama3(const Settings& settings) {
  const double slow = positive(settings.parameters["low_freq_factor"]);
  const double fast = positive(settings.parameters["high_freq_factor"]);
  return fixed(settings, [&](int64_t /*pair*/, double frequency) {
    const double rotations = settings.trained_context() * frequency / kFullCircle;
    if (rotations < slow) return frequency / settings.factor();
    return rotations >= fast ? frequency
                             : std::lerp(frequency / settings.factor(), frequency, (rotations - slow) / (fast - slow));
  });
}

// YaRN (Peng et al. 2023, arXiv:2309.00071) interpolates linearly in the pair's index, and enlarges the attention
// logits.
Rope yarn(const Settings& settings) {
  const Field& parameters = settings.parameters;
  const double factor = settings.factor_or_stretch();
  const auto pair_with_rotations = [&](std::string_view key, double fallback) {
    const double rotations = parameters[key].number_or(0) != 0 ? positive(parameters[key]) : fallback;
    return static_cast<double>(settings.pairs) * std::log(settings.trained_context() / (rotations * kFullCircle)) /
           std::log(settings.base);
  };
  double first = pair_with_rotations("beta_fast", 32);
  double last = pair_with_rotations("beta_slow", 1);
  if (parameters["truncate"].boolean_or(true)) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, static_cast<double>((2 * settings.pairs) - 1));
  const double span = last == first ? 0.001 : last - first;

  const auto gain = [&](double strength) { return factor > 1 ? 1 + (0.1 * strength * std::log(factor)) : 1; };
  const double strength = parameters["mscale"].number_or(0);
  const double overall = parameters["mscale_all_dim"].number_or(0);
  const double amplitude = strength != 0 && overall != 0 ? gain(strength) / gain(overall) : gain(1);
  const auto mix = [&](int64_t pair, double frequency) {
    return std::lerp(frequency, frequency / factor, std::clamp((static_cast<double>(pair) - first) / span, 0.0, 1.0));
  };
  return fixed(settings, mix, parameters["attention_factor"].number_or(amplitude),
               {.trained_context = settings.trained_context(), .yarn_factor = factor});
}

// LongRoPE (Ding et al. 2024, arXiv:2402.13753) has a divisor per pair, and other divisors beyond the trained context.
Rope longrope(const Settings& settings) {
  const auto divided_by = [&](const Field& list) {
    const std::vector<Field> divisors = list.items();
    if (std::ssize(divisors) != settings.pairs) list.fail_type(fmt::format("a list of {} numbers", settings.pairs));
    return frequencies(settings.base, settings.pairs,
                       [&](int64_t pair, double frequency) { return frequency / positive(divisors[pair]); });
  };
  const double trained = settings.trained_context();
  const double factor = settings.factor_or_stretch();
  const double amplitude = factor > 1 ? std::sqrt(1 + (std::log(factor) / std::log(trained))) : 1;
  const auto by_length = [trained, within = divided_by(settings.parameters["short_factor"]),
                          beyond = divided_by(settings.parameters["long_factor"])](int64_t length) {
    return static_cast<double>(length) > trained ? beyond : within;
  };
  return {by_length, settings.parameters["attention_factor"].number_or(amplitude), {settings.base, trained}};
}

// The frequencies and the pairs are the whole head's, but only the first pairs rotate.
Rope proportional(const Settings& settings) {
  Settings whole = settings;
  whole.pairs = settings.head_size / 2;
  const double factor = positive_or(settings.parameters["factor"], 1);
  return fixed(whole, [&](int64_t pair, double frequency) { return pair < settings.pairs ? frequency / factor : 0; });
}

// Time, height and width each have a section of the pairs. Where the sections are interleaved, time also has the rest.
std::vector<int> axes_of_pairs(const Settings& settings, const Field& given) {
  const std::vector<int64_t> sections = mapped(given.items(), &Field::integer);
  if (sections.size() != 3 || std::ranges::min(sections) < 0 || std::ranges::max(sections) > kMaxHeadSize)
    given.fail_type("a list of 3 numbers of pairs");
  const bool interleaved =
      settings.config["mrope_interleaved"].or_else(settings.parameters["mrope_interleaved"]).boolean_or(false);
  std::vector<int> axes(settings.head_size / 2);
  for (int pair = 0; pair < settings.pairs; ++pair) {
    if (interleaved) {
      axes[pair] = pair / 3 < sections[pair % 3] ? pair % 3 : 0;
    } else {
      axes[pair] = (pair >= sections[0] ? 1 : 0) + (pair >= sections[0] + sections[1] ? 1 : 0);
    }
  }
  return axes;
}

struct Kind {
  std::string_view name;
  Rope (*make)(const Settings&);
};

constexpr auto kKinds = std::to_array<Kind>({
    {"default", plain},
    {"mrope", plain},  // For text, all its axes have the same position.
    {"linear", linear},
    {"dynamic", dynamic},
    {"llama3", llama3},
    {"yarn", yarn},
    {"longrope", longrope},
    {"su", longrope},
    {"proportional", proportional},
});

}  // namespace

Field rope_parameters(const Field& config, std::string_view layer_type) {
  const Field old_spelling = config["rope_scaling"];
  Field parameters =
      old_spelling.present() && !old_spelling.members().empty() ? old_spelling : config["rope_parameters"];
  if (parameters["full_attention"].exists() || parameters["sliding_attention"].exists()) {
    parameters = parameters[layer_type];
    if (!parameters.exists()) parameters.fail_type("an object");
  }
  return parameters;
}

Rope read_rope(const Field& config, int64_t head_size, std::string_view layer_type) {
  return rope_from(config, head_size, rope_parameters(config, layer_type), config["rope_theta"]);
}

Rope rope_from(const Field& config, int64_t head_size, const Field& parameters, const Field& usual_base) {
  const Field share = parameters["partial_rotary_factor"].or_else(config["partial_rotary_factor"]);
  if (!(share.number_or(1) > 0 && share.number_or(1) <= 1)) share.fail_type("above 0 and at most 1");
  const auto rotated = static_cast<int64_t>(static_cast<double>(head_size) * share.number_or(1));
  if (rotated == 0 || rotated % 2 != 0) {
    config.fail(fmt::format("RoPE cannot rotate {} channels of a head in pairs", rotated), "correct the head size");
  }
  const Field base = parameters["rope_theta"].or_else(usual_base);
  const Field type = parameters["rope_type"].or_else(parameters["type"]);
  const std::string name = type.string_or("default");
  // The first Phi-3 configs call LongRoPE yarn.
  const Kind* kind = find_named(kKinds, name == "yarn" && parameters["long_factor"].present() ? "longrope" : name);
  if (kind == nullptr) {
    type.fail(fmt::format("\"{}\" is not a RoPE type that tare knows", type.string()), "it knows " + names_of(kKinds));
  }
  const Settings settings{config, parameters, positive_or(base, 10000), rotated / 2, head_size};
  const Field sections = parameters["mrope_section"].or_else(config["mrope_section"]);
  return sections.present() ? kind->make(settings).with_axes(axes_of_pairs(settings, sections)) : kind->make(settings);
}

}  // namespace tare
