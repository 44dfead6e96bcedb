#include "pipeline/resume/run_identity.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/device.h"
#include "base/ranks.h"
#include "base/strings.h"
#include "io/fingerprint.h"
#include "pipeline/output/output.h"
#include "tare/version.h"

namespace tare {
namespace {

void warn_of_other_bytes(std::string_view cause, Resume& resume) {
  resume.warn(fmt::format("the run began with another {}, so its bytes may differ from an unbroken run's", cause));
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
  const std::string own = machine_name(compute);
  const std::vector<std::string> all = world().gather(own);
  if (const auto other = std::ranges::adjacent_find(all, std::not_equal_to()); other != all.end()) {
    throw Error({.cause = fmt::format("one rank runs {}, and another {}", other[0], other[1]),
                 .remedy = "calibrate on machines of one kind"});
  }
  if (!resume.note("machine", own)) warn_of_other_bytes("processor, GPU or --compute", resume);
}

}  // namespace

std::string machine_name(DType compute) {
  return fmt::format("{} on{}", dtype_name(compute),
                     current_device() != nullptr ? " " + current_device()->name : processor_name());
}

void require_same_source_and_options(const std::string& options, const Path& source, Resume& resume) {
  require_alike_models("source", source);
  Fingerprint files;
  if (world().leads()) files.add_model(source);  // The other ranks' files may be copies, written at other times.
  resume.require_same("source", world().gather(files.hex())[0]);
  resume.require_same("set of options", options);
  world().require_alike("release of tare", std::string(version()));
  if (!resume.note("release", std::string(version()))) warn_of_other_bytes("release of tare", resume);
}

void require_same_trials(const Windows& text, DType compute, Resume& resume) {
  resume.require_same("text to try formats on", fingerprint_of(text));
  check_machines(compute, resume);
}

void require_same_calibration(const Windows* text, DType compute, Resume& resume) {
  resume.require_same(kCalibrationInput, text != nullptr ? fingerprint_of(*text) : "none");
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
  for (const auto& sample : text.embedded) {
    if (sample) tokens.add(sample->fingerprint());
  }
  return tokens.hex();
}

}  // namespace tare
