#include "jobs/run_identity.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/ranks.h"
#include "base/strings.h"
#include "base/threads.h"
#include "io/fingerprint.h"
#include "pipeline/output/output.h"
#include "tare/version.h"

namespace tare {
namespace {

constexpr const char* kTransforms = "choice of transforms";

void warn_of_other_bytes(std::string_view cause, Resume& resume) {
  resume.warn(fmt::format("the run began with another {}, so its bytes may differ from an unbroken run's", cause));
}

void require_same(const std::string& options, const Path& source, Resume& resume) {
  require_alike_models("source", source);
  Fingerprint files;
  if (world().leads()) files.add_model(source);  // The others' may be copies, written at other times.
  resume.require_same("source", world().gather(files.hex())[0]);
  resume.require_same("set of options", options);
  world().require_alike("release of tare", std::string(version()));
  if (!resume.note("release", std::string(version()))) warn_of_other_bytes("release of tare", resume);
}

std::string processor_name() {
  const Path file = "/proc/cpuinfo";
  const std::string text = is_file(file) ? read_file(file, 64 * kMiB) : "";
  for (const std::string_view line : split(text, '\n')) {
    if (line.starts_with("model name")) return std::string(line.substr(line.find(':') + 1));
  }
  return "";
}

void check_machines(DType compute, Resume& resume) {
  const std::string own = fmt::format("{} on {} threads of{}", dtype_name(compute), thread_count(), processor_name());
  const std::vector<std::string> all = world().gather(own);
  if (const auto other = std::ranges::adjacent_find(all, std::not_equal_to()); other != all.end()) {
    throw Error({.cause = fmt::format("one rank runs {}, and another {}", other[0], other[1]),
                 .remedy = "calibrate on machines of one kind, with the same --threads"});
  }
  if (!resume.note("machine", own)) warn_of_other_bytes("processor, --threads or --compute", resume);
}

}  // namespace

void require_same_job(const QuantizeOptions& options, const Recipe& recipe, const Path& source, Resume& resume) {
  const std::string names =
      fmt::format("{}|{}|{}|{}|{}|{}|{}", options.algo, fmt::join(options.formats, ","), options.kv_cache,
                  options.layout, options.target, options.method, options.scope);
  // Without these two, the text is that of a run which release 0.1 began.
  const std::string hardware =
      options.gpu.empty() && options.scale_fmt.empty() ? "" : fmt::format("|{}|{}", options.gpu, options.scale_fmt);
  require_same(fmt::format("quantize|{}|{}|{}|{}|{}|{}|{}", lower_case(names + hardware), options.bits,
                           options.group_size, fmt::join(options.exclude, ","), recipe.has_data,
                           parse_shard_size(options.shard_size), options.common.seed),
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
  require_same(fmt::format("convert|{}|{}", lower_case(options.layout), parse_shard_size(options.shard_size)), source,
               resume);
}

void require_same_trials(const Windows& text, DType compute, Resume& resume) {
  resume.require_same("text to try formats on", fingerprint_of(text));
  check_machines(compute, resume);
}

void require_same_calibration(const Windows* text, DType compute, Resume& resume) {
  resume.require_same("calibration text", text != nullptr ? fingerprint_of(*text) : "none");
  if (text == nullptr) return;
  resume.require_same("number of ranks", std::to_string(world().count()));
  check_machines(compute, resume);
}

void require_alike_models(const std::string& what, const Path& folder) {
  if (world().count() == 1) return;
  Fingerprint files;
  files.add_contents(folder);
  world().require_alike(what, files.hex());
}

std::string fingerprint_of(const Windows& text) {
  Fingerprint tokens;
  for (const std::vector<int32_t>& window : text.windows) tokens.add(std::as_bytes(std::span(window)));
  return tokens.hex();
}

}  // namespace tare
