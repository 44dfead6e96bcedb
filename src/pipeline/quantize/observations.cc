#include "pipeline/quantize/observations.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "base/error.h"
#include "base/message.h"
#include "base/ranks.h"

namespace tare {
namespace {

// Calls `visit` once, with every member.
template <class AnyStatistics, class Visit>
void with_members(AnyStatistics& seen, const Visit& visit) {
  auto& channels = seen.channels;
  visit(seen.peak, channels.rows, channels.peaks, channels.highs, channels.lows, channels.values, channels.magnitudes,
        channels.squares, seen.gram.block, seen.gram.sums);
}

}  // namespace

void ActivationStatistics::merge(const ActivationStatistics& other) {
  peak.merge(other.peak);
  channels.merge(other.channels);
  gram.block = other.gram.block;
  gram.merge(other.gram);
}

float ActivationStatistics::top(std::span<const float> divisors, const std::string& module) const {
  const float top = channels.rows > 0 ? channels.peak(divisors) : peak.value();
  if (std::isfinite(top)) return top;
  throw Error({.place = module,
               .cause = "its activations are NaN or infinite on the calibration text",
               .remedy = "check the weights before it and the values in config.json"});
}

const std::string& Observations::input_name(const Site& site) {
  return site.split == Split::kInputs ? site.linears[0].module : site.unit();
}

void Observations::see_input(const Site& site, ConstMatrix rows) {
  const Treatment* treatment = plan_.treatment_of(site);
  if (treatment == nullptr) return;
  ActivationStatistics& seen = seen_[input_name(site)];
  if (per_channel_) {
    seen.channels.add(rows);
  } else {
    seen.peak.add(rows);
  }
  seen.gram.block = treatment->method.gram_block(treatment->scheme->weights);
  if (seen.gram.block > 0 && plan_.rounds) seen.gram.add(rows);
}

void Observations::see_cache(const CacheSpec& cache, ConstMatrix keys, ConstMatrix values) {
  if (plan_.cache == nullptr || !cache.has_scales) return;
  seen_[cache.keys + ":keys"].peak.add(keys);
  ActivationStatistics& seen = seen_[cache.values + ":values"];
  if (per_channel_) {
    seen.channels.add(values);
  } else {
    seen.peak.add(values);
  }
}

void Observations::see_routed(const std::string& experts_module, int64_t expert, int64_t tokens) {
  std::vector<int64_t>& counts = routed_[experts_module];
  counts.resize(std::max(std::ssize(counts), expert + 1));
  counts[expert] += tokens;
}

std::unique_ptr<Observer> Observations::fork() const {
  return std::make_unique<Observations>(Observations(plan_, per_channel_));
}

void Observations::join(const Observer& fork) {
  const auto& other = static_cast<const Observations&>(fork);
  for (const auto& [name, seen] : other.seen_) seen_[name].merge(seen);
  for (const auto& [module, counts] : other.routed_) {
    for (int64_t expert = 0; expert < std::ssize(counts); ++expert) see_routed(module, expert, counts[expert]);
  }
}

std::vector<int64_t> Observations::routed(const ExpertGroup& group) {
  std::vector<int64_t> counts = routed_[group.module];
  if (!counts.empty()) counts.resize(group.count);
  return counts;
}

void Observations::merge_ranks() {
  if (world().count() == 1) return;
  Message own;
  own.put(seen_.size());
  for (const auto& [name, seen] : seen_) {
    own.put(name);
    with_members(seen, [&](const auto&... members) { own.put(members...); });
  }
  for (const auto& [module, counts] : routed_) own.put(module, counts);
  clear();
  world().visit_each(own.bytes(), [&](std::string bytes) {
    Message message(std::move(bytes));
    size_t count = 0;
    std::string name;
    for (message.take(count); count > 0; --count) {
      ActivationStatistics theirs;
      message.take(name);
      with_members(theirs, [&](auto&... members) { message.take(members...); });
      seen_[name].merge(theirs);
    }
    for (std::vector<int64_t> counts; !message.is_empty();) {
      message.take(name, counts);
      for (int64_t expert = 0; expert < std::ssize(counts); ++expert) see_routed(name, expert, counts[expert]);
    }
  });
}

void Observations::clear() {
  seen_.clear();
  routed_.clear();
}

int64_t Observations::memory(const Plan& plan, const Inventory& parts) {
  constexpr int64_t kPerChannel = 56;  // These bytes hold a channel's sums, and the divisors made of them.
  int64_t bytes = 0;
  std::unordered_set<std::string_view> counted;
  for (const Site& site : parts.sites) {
    const Treatment* treatment = plan.treatment_of(site);
    if (treatment == nullptr || !treatment->method.needs_data() || !counted.insert(input_name(site)).second) continue;
    bytes += site.linears[0].cols * (kPerChannel + (4 * treatment->method.gram_block(treatment->scheme->weights)));
  }
  return bytes;
}

}  // namespace tare
