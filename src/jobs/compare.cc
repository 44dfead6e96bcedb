// `tare compare`: plans a job for each scheme, measures them together, and recommends one.
#include <fmt/format.h>

#include "base/strings.h"
#include "jobs/options/command_line.h"
#include "model/family.h"
#include "pipeline/planning/outline.h"
#include "report/pages.h"
#include "report/reports.h"
#include "tare/tare.h"

namespace tare {
namespace {

constexpr const char* kWithoutKl = "pass --dry-run to compare sizes and engines";

// Names a new folder after the model and the scheme. It lies in the working folder, unless that is the model's own.
std::string free_output_name(const std::string& model, const std::string& algo) {
  constexpr size_t kLongest = 160;  // A file name has at most 255 bytes.
  // A link keeps its own name, since the hub's cache names its folders by commits.
  std::string stem = (std::filesystem::absolute(model) / "").lexically_normal().parent_path().filename();
  if (stem.empty() || stem.size() > kLongest) stem = "model";
  const bool is_inside = is_folder(model) && real_path(model) == real_path(".");
  const std::string name = fmt::format("{}{}-{}", is_inside ? "../" : "", stem, lower_case(algo));
  std::string free = name;
  for (int number = 2; path_exists(free); ++number) free = fmt::format("{}-{}", name, number);
  return free;
}

// Finds or downloads the model, and refuses one whose KL cannot be measured.
Path locate_runnable(const CompareOptions& options, std::vector<std::string>& warnings) {
  refuse_gguf_source(options.model);
  if (path_exists(options.model) && !is_folder(options.model)) {
    throw Error({.file = options.model,
                 .cause = "it is a file, but measuring KL needs a model's folder with its weights",
                 .remedy = kWithoutKl});
  }
  Path folder = locate_model({options.model, options.revision, options.common.progress, &warnings});
  const Field config = read_config(folder);
  if (!is_known_family(config)) {
    throw Error({.file = config.file(), .cause = "tare cannot run this model's family", .remedy = kWithoutKl});
  }
  open_checkpoint(folder, {.as_floats = true}).require_head("it has no KL", kWithoutKl);
  if (calibration_file(options.calib).empty() && !Tokenizer::exists_in(folder)) {
    throw Error({.file = folder,
                 .cause = "it has no tokenizer, so the built-in text cannot calibrate this model",
                 .remedy = fmt::format("add the tokenizer, give --calib a file of input_ids, or {}", kWithoutKl)});
  }
  return folder;
}

void preview_text(const QuantizeOptions& job, const ModelOutline& outline, std::vector<std::string>& warnings) {
  const QuantizeRequest request(job);
  const Checkpoint source = open_outline(outline, {.unknown = Unknown::kInfer, .as_floats = true});
  if (request.text && request.runs(source.model))
    preview_windows(*request.text, source.model, {job.model, job.revision, job.common.progress}, warnings);
}

}  // namespace

Report compare(const CompareOptions& options) {
  Resources resources(options.common, Resources::Work::kQuantizing);
  std::vector<QuantizeOptions> jobs = jobs_to_compare(options);
  if (!options.html.empty()) check_page_path("compare", options.html);

  std::vector<std::string> warnings;
  const Path folder = options.dry_run ? Path() : locate_runnable(options, warnings);
  Shortlist list = [&] {
    const ModelOutline outline =
        outline_of({options.dry_run ? options.model : folder.string(), options.dry_run ? options.revision : "",
                    options.common.progress, &warnings});
    for (QuantizeOptions& job : jobs) {
      job.dry_run = !outline.tensors;  // Without weights, no other job would run.
      if (!job.dry_run) job.output = free_output_name(options.model, job.algo);
    }
    if (options.dry_run && !calibration_file(options.calib).empty()) preview_text(jobs[0], outline, warnings);
    const bool is_at_hand = outline.tensors && outline.tensors->has_data();
    return plan_candidates(options, jobs, outline, is_at_hand ? outline.tensors->folder() : Path());
  }();
  list.warnings.insert(list.warnings.begin(), warnings.begin(), warnings.end());
  for (Candidate& candidate : list.candidates) candidate.command = command_line(candidate.job);

  std::optional<TrialTexts> texts;
  if (!options.dry_run && !list.candidates.empty()) {
    texts = measure_candidates(folder, resources, options.common.progress, list);
  }
  Report report = compare_report(options.model, list, texts, resources.device, command_line(options));
  if (options.html.empty()) return report;
  // The recommended command stays the summary's last line.
  std::string summary = std::exchange(report.summary, "");
  write_page("compare", options.html, compare_page, report);
  report.summary = summary.insert(summary.rfind("  recommended "), report.summary);
  return report;
}

}  // namespace tare
