// Checks the linears that engines fuse or load together, and the scales that every layer needs.
#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "audit/checks.h"
#include "base/lists.h"

namespace tare {
namespace {

// A linear that tare can read, as floats or as codes.
struct Member {
  const TensorInfo* tensor;
  const PackedLinear* packed;  // Null for floats.

  std::string format() const {
    return packed != nullptr ? describe(packed->scheme) : std::string(dtype_name(tensor->dtype));
  }
  std::string kind() const { return packed != nullptr ? format() : ""; }
};

std::vector<Member> members_of(const Site& site, const StoredWeights& weights) {
  std::vector<Member> members;
  for (const MatrixSpec& linear : site.linears) {
    const PackedLinear* packed = weights.packed_linear(linear);
    const TensorInfo* tensor = packed != nullptr ? &packed->codes_tensor() : weights.find(linear.weight_name());
    if (tensor != nullptr && !weights.packed().unexplained.contains(linear.module)) members.push_back({tensor, packed});
  }
  return members;
}

// Reports the members whose format differs from the majority's.
void check_formats(const std::vector<Member>& members, std::string_view relation, Findings& findings) {
  std::map<std::string, int64_t> counts;
  for (const Member& member : members) ++counts[member.kind()];
  if (counts.size() < 2) return;
  const Member& usual = *std::ranges::max_element(
      members, {}, [&](const Member& member) { return std::pair(counts[member.kind()], member.packed != nullptr); });
  for (const Member& member : members) {
    if (member.kind() == usual.kind()) continue;
    findings.error(*member.tensor, fmt::format("it is {}, but {} is {}, and engines {}", member.format(),
                                               located(*usual.tensor), usual.format(), relation));
  }
}

void check_shared_scale(const PackedLinear& first, const PackedLinear& other, Content content, double ratio,
                        bool is_error, Findings& findings) {
  if (first.part(content) == nullptr || other.part(content) == nullptr || ratio == 1) return;
  const StoredPart& part = *other.part(content);
  findings.add({is_error, part.tensor.file, part.tensor.name,
                fmt::format("it is {:.7g} times {}, but engines fuse the two layers and use one scale for both",
                            part.reciprocal ? 1 / ratio : ratio, located(first.part(content)->tensor))});
}

void check_shared_scales(const PackedLinear& first, const PackedLinear& other, Findings& findings) {
  if (!first.readable || !other.readable || !same_grid(first.scheme, other.scheme)) return;
  // FP8 weights are rounded again at the largest scale, and FP8 inputs only lose a little range.
  if (first.scheme.weights.block != 0) {
    check_shared_scale(first, other, Content::kTensorScale, other.tensor_scale / first.tensor_scale, true, findings);
  }
  check_shared_scale(first, other, Content::kWeightPeak, other.weight_peak / first.weight_peak, true, findings);
  check_shared_scale(first, other, Content::kInputScale, other.input_scale / first.input_scale,
                     first.scheme.weights.block > 0, findings);
  const StoredPart* mine = first.part(Content::kPreScale);
  const StoredPart* theirs = other.part(Content::kPreScale);
  if (mine == nullptr || theirs == nullptr || mine->values() == theirs->values()) return;
  findings.error(
      theirs->tensor,
      fmt::format("it differs from {}, but engines fuse the two layers and use only the first", located(mine->tensor)));
}

bool needs_pre_scale(const Checkpoint& checkpoint, const Site& site, const Scheme& scheme) {
  const Layout& layout = checkpoint.layout();
  return layout.requires_pre_scale(site, scheme, !checkpoint.model.layers.empty()) && site.split == Split::kInputs &&
         layout.pre_scale(site, scheme) == Storage::PreScale::kAlways;
}

void check_pre_scales(const Checkpoint& checkpoint, Findings& findings) {
  std::map<std::string, const TensorInfo*> examples;
  const auto kind = [](const Site& site, const PackedLinear& linear) {
    return fmt::format("{} {} {}", static_cast<int>(site.role), leaf_of(site.unit()), linear.scheme.name);
  };
  const auto for_each_packed = [&](const auto& visit) {
    for (const Site& site : checkpoint.inventory.sites) {
      for (const MatrixSpec& matrix : site.linears) {
        if (const PackedLinear* linear = checkpoint.weights->packed_linear(matrix)) visit(site, *linear);
      }
    }
  };
  for_each_packed([&](const Site& site, const PackedLinear& linear) {
    const StoredPart* part = linear.part(Content::kPreScale);
    if (part == nullptr) return;
    if (site.role != Role::kExpert) examples.emplace(kind(site, linear), &part->tensor);
    if (linear.scheme.smoothing != Smoothing::kNone) return;
    findings.error(part->tensor, fmt::format("{} names {}, a scheme without pre-scales, so engines may ignore this one",
                                             file_name(checkpoint.declarations[0].file), linear.scheme.name));
  });
  const Layout& layout = checkpoint.layout();
  for_each_packed([&](const Site& site, const PackedLinear& linear) {
    const auto example = examples.find(kind(site, linear));
    const bool required = needs_pre_scale(checkpoint, site, linear.scheme);
    if (linear.part(Content::kPreScale) != nullptr || (example == examples.end() && !required)) return;
    for (const Part& part : layout.parts({linear.matrix, linear.scheme})) {
      if (part.content != Content::kPreScale) continue;
      findings.error(linear.codes_tensor().file, part.tensor.name,
                     example != examples.end()
                         ? "this scale is missing, although other layers have one, such as " + located(*example->second)
                         : "this scale is missing");
    }
  });
}

void check_caches(const Checkpoint& checkpoint, Findings& findings) {
  const PackedSet& packed = checkpoint.weights->packed();
  const std::string& config = checkpoint.declarations[0].file;
  if (checkpoint.cache() == nullptr) {
    if (packed.cache_scales.empty() || !checkpoint.declarations[0].unsupported.empty()) return;
    findings.warning(packed.cache_scales.begin()->second.tensor,
                     fmt::format("it is a scale for the KV cache, which {} does not quantize", file_name(config)));
    return;
  }
  for (const CacheSpec& cache : checkpoint.inventory.caches) {
    if (!cache.has_scales || packed.key_scale(cache) != nullptr || packed.value_scale(cache) != nullptr) continue;
    if (packed.cache_scales.empty()) {
      findings.warning(config, "",
                       "it quantizes the KV cache, but no scales are stored, so the cache runs at a scale of 1");
      return;
    }
    for (const TensorInfo& scale : checkpoint.layout().cache_scales(cache, checkpoint.float_type)) {
      const TensorInfo& example = packed.cache_scales.begin()->second.tensor;
      findings.error(
          example.file, scale.name,
          fmt::format("this scale is missing, but {} quantizes the KV cache and other layers have theirs, such as {}",
                      file_name(config), example.name));
    }
  }
}

}  // namespace

void audit_groups(const Checkpoint& checkpoint, Findings& findings) {
  // bitsandbytes runs each linear by itself, and has no scales for activations.
  if (checkpoint.declarations.empty() || &checkpoint.layout() == &bitsandbytes_layout()) return;
  std::map<std::string, std::vector<Member>> experts;
  for (const Site& site : checkpoint.inventory.sites) {
    const std::vector<Member> members = members_of(site, *checkpoint.weights);
    if (site.role == Role::kExpert) {
      append(experts[site.experts_module], members);
    } else {
      check_formats(members, "fuse the two", findings);
    }
    for (size_t i = 1; i < members.size(); ++i) {
      if (members[0].packed != nullptr && members[i].packed != nullptr) {
        check_shared_scales(*members[0].packed, *members[i].packed, findings);
      }
    }
  }
  for (const auto& [module, members] : experts) check_formats(members, "load all of a layer's experts alike", findings);
  check_pre_scales(checkpoint, findings);
  check_caches(checkpoint, findings);
}

}  // namespace tare
