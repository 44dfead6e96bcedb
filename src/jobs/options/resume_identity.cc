#include "jobs/options/resume_identity.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/strings.h"
#include "jobs/output.h"

namespace tare {
namespace {

constexpr const char* kTransforms = "choice of transforms";

}  // namespace

void require_same_job(const QuantizeOptions& options, const Recipe& recipe, const Path& source, Resume& resume) {
  const std::string names =
      fmt::format("{}|{}|{}|{}|{}|{}|{}", options.algo, fmt::join(options.formats, ","), options.kv_cache,
                  options.layout, options.target, options.method, options.scope);
  // Without these two, the text is that of a run which release 0.1 began.
  const std::string hardware =
      options.gpu.empty() && options.scale_fmt.empty() ? "" : fmt::format("|{}|{}", options.gpu, options.scale_fmt);
  require_same_source_and_options(
      fmt::format("quantize|{}|{}|{}|{}|{}|{}|{}", lower_case(names + hardware), options.bits, options.group_size,
                  fmt::join(options.exclude, ","), recipe.has_data, parse_shard_size(options.shard_size),
                  options.common.seed),
      source, resume);
  resume.require_same("recipe", recipe.fingerprint);
  if (!resume.began_without(kTransforms)) resume.require_same(kTransforms, options.transforms ? "on" : "off");
}

bool began_with_first_defaults(const QuantizeOptions& options, const Recipe& recipe, const Path& source,
                               Resume& resume) {
  if (!resume.began_without(kTransforms)) return false;
  require_same_job(options, recipe, source, resume);  // --overwrite may drop that run here.
  if (!resume.began_without(kTransforms)) return false;
  resume.warn("release 0.1 began this run, so it ends with that release's defaults; remove the folder for today's");
  return true;
}

void require_same_job(const ConvertOptions& options, const Path& source, Resume& resume) {
  require_same_source_and_options(
      fmt::format("convert|{}|{}", lower_case(options.layout), parse_shard_size(options.shard_size)), source, resume);
}

}  // namespace tare
