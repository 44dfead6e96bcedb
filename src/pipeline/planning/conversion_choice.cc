#include "pipeline/planning/layout_choice.h"

#include <fmt/format.h>

#include "base/strings.h"
#include "pipeline/quantize/conversion.h"

namespace tare {
namespace {

bool can_convert(const Checkpoint& source, const Layout& layout) {
  try {
    plan_conversion(source, layout);
    return true;
  } catch (const Error&) {
    return false;
  }
}

Plan plan_or_advise(const Checkpoint& source, const Layout& layout) {
  if (source.weights->packed().linears.empty() && layout.holds_codes()) {
    throw Error({.file = source.folder,
                 .cause = "its weights are floats, so it has no codes to convert",
                 .remedy = "use `tare quantize`"});
  }
  if (layout.holds_codes() && !source.declarations[0].unwritten.empty()) {
    throw Error({.file = source.declarations[0].file,
                 .cause = fmt::format("tare reads {}, but writes no such checkpoint", source.declarations[0].unwritten),
                 .remedy = "choose plain, or round it again with `tare quantize`"});
  }
  try {
    return plan_conversion(source, layout);
  } catch (const Error& error) {
    Problem problem = error.problem();
    if (problem.remedy != kOtherLayout) throw;
    std::vector<std::string> names;
    for (const Layout* other : all_layouts()) {
      if (!other->holds_codes() || (other != &source.layout() && can_convert(source, *other))) {
        names.emplace_back(other->name());
      }
    }
    problem.remedy = fmt::format("choose {}{}, or round it again with `tare quantize`",
                                 names.size() > 1 ? "one of " : "", comma_list(names));
    throw Error(problem);
  }
}

}  // namespace

// A run that release 0.1 began has fewer pre-scales, and can resume only with the same tensors.
PlannedOutput plan_converted_output(const std::shared_ptr<const Checkpoint>& source, const Layout& layout,
                                    int64_t shard_bytes, const Resume& resume) {
  PlannedOutput planned(source, layout, plan_or_advise(*source, layout), shard_bytes);
  if (!resume.is_worth_keeping() || resume.has_shards(planned.shards)) return planned;
  PlannedOutput begun(source, layout, plan_conversion(*source, layout, true), shard_bytes);
  return std::move(resume.has_shards(begun.shards) ? begun : planned);
}

}  // namespace tare
