#include "jobs/run_identity.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/ranks.h"
#include "base/strings.h"
#include "base/threads.h"
#include "base/version.h"
#include "io/fingerprint.h"
#include "jobs/output.h"

namespace tare {
namespace {

void require_same(const std::string& options, const Path& source, Resume& resume) {
  Fingerprint files;
  files.add_model(source);
  resume.require_same("source", files.hex());
  resume.require_same("set of options", options);
}

std::string processor_name() {
  const Path file = "/proc/cpuinfo";
  const std::string text = is_file(file) ? read_file(file, 64 * kMiB) : "";
  for (const std::string_view line : split(text, '\n')) {
    if (line.starts_with("model name")) return std::string(line.substr(line.find(':') + 1));
  }
  return "";
}

}  // namespace

void require_same_job(const QuantizeOptions& options, const Path& source, Resume& resume) {
  const std::string names =
      fmt::format("{}|{}|{}|{}|{}|{}|{}", options.algo, fmt::join(options.formats, ","), options.kv_cache,
                  options.layout, options.target, options.method, options.scope);
  require_same(fmt::format("quantize|{}|{}|{}|{}|{}|{}|{}", lower_case(names), options.bits, options.group_size,
                           fmt::join(options.exclude, ","), options.calib == "none",
                           parse_shard_size(options.shard_size), options.common.seed),
               source, resume);
  Fingerprint recipe;
  if (is_file(options.recipe)) recipe.add(read_file(options.recipe, kGiB));
  resume.require_same("recipe", recipe.hex());
}

void require_same_job(const ConvertOptions& options, const Path& source, Resume& resume) {
  require_same(fmt::format("convert|{}|{}", lower_case(options.layout), parse_shard_size(options.shard_size)), source,
               resume);
}

void require_same_text(const Windows& text, Resume& resume) {
  Fingerprint tokens;
  for (const std::vector<int32_t>& window : text.windows) tokens.add(std::as_bytes(std::span(window)));
  resume.require_same("calibration text", tokens.hex());
}

void check_machines(DType compute, Resume& resume, std::vector<std::string>& warnings) {
  const std::string own =
      fmt::format("tare {} in {} on {} threads of{}", version(), dtype_name(compute), thread_count(), processor_name());
  const std::vector<std::string> all = world().gather(own);
  if (const auto other = std::ranges::adjacent_find(all, std::not_equal_to()); other != all.end()) {
    throw Error({.cause = fmt::format("one rank runs {}, and another {}", other[0], other[1]),
                 .remedy = "calibrate on machines of one kind, with the same --threads"});
  }
  resume.require_same("number of ranks", std::to_string(world().count()));
  if (resume.note("machine", own)) return;
  warnings.emplace_back(
      "the run began with another release, processor, --threads or --compute, so its bytes may differ from an unbroken "
      "run's");
}

}  // namespace tare
