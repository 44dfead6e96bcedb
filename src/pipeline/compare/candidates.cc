#include "pipeline/compare/candidates.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <unordered_map>
#include <unordered_set>

#include "base/strings.h"
#include "formats/presets.h"
#include "layouts/declaration.h"
#include "pipeline/options/option_checks.h"
#include "pipeline/output/output_kl.h"
#include "pipeline/planning/layout_choice.h"
#include "pipeline/planning/outline.h"

namespace tare {
namespace {

// Between two with as many bits, a dry run prefers the earlier. Each scheme that is left out has a near relative here
// which loses less or loads in more engines.
constexpr auto kDefaultSchemes = std::to_array<std::string_view>(
    {"FP8_PER_CHANNEL_PER_TOKEN", "FP8_BLOCK_SCALES", "FP8", "W8A8_SQ_PER_CHANNEL_PER_TOKEN_PLUGIN", "W8A16",
     "W4A16_AWQ", "W4A16_NVFP4", "W4A8_AWQ", "NVFP4", "W4A16_MXFP4"});

// All the targets have to load a scheme. Without targets, one server that has the model's family is enough, and if no
// server has it, any one engine.
Engines engines_that_count(const Claims& claims, const Engines& targets) {
  if (!targets.empty()) return targets;
  Engines servers = all_engines();
  std::erase_if(servers, [&](const Engine* engine) {
    return !engine->is_server() || !judge_family(*engine, claims.usage).loads();
  });
  return servers.empty() ? engines_for(*claims.usage.layout) : servers;
}

// Picks the refusal of the engine that comes nearest to loading it. vLLM wins a tie, since it has the most users.
const Claim* most_telling(const Claims& claims, const std::vector<const Claim*>& refusals) {
  return std::ranges::max(refusals, {}, [&](const Claim* claim) {
    return std::pair(claims.nearness(*claim->engine), claim->engine == &vllm());
  });
}

std::optional<int> fewest_gpus(const Claims& claims, bool all_have_to_serve) {
  std::vector<int> sizes = claims.ranks();
  for (const Claim& claim : claims.all) {
    if (!all_have_to_serve) append(sizes, claim.ranks);
  }
  return sizes.empty() ? std::nullopt : std::optional(std::ranges::min(sizes));
}

// Makes the source's own row. From a lone config, a quantized source's size is known only as engines would hold it.
Shortlist start_with_source(const ModelOutline& outline, const Checkpoint& source, const QuantizeRequest& request) {
  const std::vector<Declaration> declared =
      outline.tensors ? source.declarations : read_declarations(source.folder, source.config);
  Usage usage = outline.tensors && !declared.empty() ? usage_of(open_outline(outline, {.unknown = Unknown::kInfer}))
                                                     : usage_of(declared, source.config, &source);
  int64_t size = outline.tensors ? source.stored_bytes : usage.weight_bytes;
  if (!outline.tensors && declared.empty()) {
    size = 0;
    for (const TensorInfo& tensor : source.weights->tensors()) size += tensor.bytes();
  }
  const std::string format = declared.empty() ? "" : quant_algo_of(declared[0]);
  return {.source_format = format.empty() ? std::string(dtype_name(source.float_type)) : format,
          .source_size = size,
          .source = Serving(Claims(std::move(usage), request.gpu), request.targets),
          .warnings = source.warnings};
}

// An inferred model's experts may have any names, and a stack is one tensor anyway.
bool can_fold(const Site& site, const Checkpoint& source) {
  return site.role == Role::kExpert && site.linears[0].stacked == 0 && !source.model.layers.empty();
}

// Leaves one expert in each layer, and no tensor that can be read. A layer's experts have the same shapes and get the
// same treatment, so the first stands for all of them. DeepSeek-R1 is then planned on 1,700 tensors in place of 46,000.
Checkpoint fold(const Checkpoint& whole) {
  Checkpoint folded{.folder = whole.folder,
                    .config = whole.config,
                    .declarations = whole.declarations,
                    .model = whole.model,
                    .inventory = whole.inventory,
                    .float_type = whole.float_type,
                    .stored_bytes = whole.stored_bytes,
                    .warnings = whole.warnings};
  std::unordered_set<std::string> dropped;
  std::erase_if(folded.inventory.sites, [&](const Site& site) {
    if (!can_fold(site, whole) || is_under(site.linears[0].module, site.experts_module + ".0")) return false;
    for (const MatrixSpec& linear : site.linears) dropped.insert(linear.weight_name());
    return true;
  });
  std::erase_if(folded.inventory.parameters, [&](const Parameter& kept) { return dropped.contains(kept.name); });
  TensorSet tensors(whole.folder, false);
  for (const TensorInfo& tensor : whole.weights->tensors()) {
    if (!dropped.contains(tensor.name)) tensors.add(tensor, nullptr);
  }
  folded.weights = std::make_unique<StoredWeights>(std::move(tensors));
  return folded;
}

int64_t written_bytes(const PlannedOutput& planned, const MatrixSpec& linear) {
  if (planned.plan.treatment_of(linear) == nullptr) {
    const DType type = planned.layout.kept_type(planned.source->weights->find(linear.weight_name())->dtype);
    return linear.rows * linear.cols * dtype_bytes(type);
  }
  int64_t bytes = 0;
  for (const Part& part : written_parts(planned.layout, planned.plan, linear)) bytes += part.tensor.bytes();
  return bytes;
}

// Gives the bytes that a plan for the folded model leaves out of the whole output's size.
int64_t folded_bytes(const PlannedOutput& planned) {
  const Checkpoint& source = *planned.source;
  std::unordered_map<std::string_view, int64_t> experts;
  for (const ExpertGroup& group : source.inventory.expert_groups) experts.emplace(group.module, group.count);
  int64_t bytes = 0;
  for (const Site& site : source.inventory.sites) {
    if (!can_fold(site, source)) continue;
    for (const MatrixSpec& linear : site.linears) {
      bytes += (experts.at(site.experts_module) - 1) * written_bytes(planned, linear);
    }
  }
  return bytes;
}

Candidate plan_candidate(const QuantizeOptions& job, const Field& config, const Path& folder,
                         const CheckpointOpener& open) {
  QuantizeRequest request(job);
  request.require_runnable(config);
  if (!folder.empty() && !Tokenizer::exists_in(folder)) request.do_without_tokenizer(folder);
  const PlannedOutput planned = choose_plan(request, open);
  const int64_t folded = folded_bytes(planned);
  Usage usage = planned.claims.usage;
  usage.weight_bytes += folded;
  return {job,
          planned.plan.schemes[0],
          planned.layout.name(),
          planned.total_bytes() + folded,
          Serving(Claims(std::move(usage), request.gpu), request.targets),
          planned.warnings};
}

// A fault in a tensor's shape names the tensor. Any other place is an option of `quantize`.
std::string reason_in(const Problem& problem) {
  return problem.place.empty() || problem.place.starts_with("--") ? problem.cause
                                                                  : problem.place + ": " + problem.cause;
}

}  // namespace

Serving::Serving(Claims given, const Engines& targets) : claims(std::move(given)) {
  const Engines counted = engines_that_count(claims, targets);
  Claims narrowed = claims;
  std::vector<const Claim*> refusals;
  for (const Claim& claim : claims.all) {
    if (!contains(counted, claim.engine)) {
      narrowed.deny(*claim.engine, "");
    } else if (!claim.verdict.loads()) {
      refusals.push_back(&claim);
    }
  }
  if (refusals.size() >= (targets.empty() ? counted.size() : 1)) {
    const Claim& claim = *most_telling(claims, refusals);
    objection = describe(*claim.engine, claim.verdict);
    lacks_kernels = !claim.of_format.loads() && judge_family(*claim.engine, claims.usage).loads();
  }
  // A row's KL and its `native` column must describe the same engine.
  const Engine* followed = engine_to_follow(claims, targets);
  native = followed != nullptr
               ? claims.is_native(*claims.gpu, *followed)
               : std::ranges::any_of(all_gpus(), [&](const Gpu& gpu) { return narrowed.is_native(gpu); });
  if (claims.gpu == nullptr || lacks_kernels) return;
  gpus = fewest_gpus(narrowed, !targets.empty());
  if (!objection.empty() && claims.usage.is_known) gpus.reset();
  if (gpus && claims.usage.values_per_token > 0) cache_tokens = tare::cache_tokens(claims.usage, *claims.gpu, *gpus);
  if (!gpus && objection.empty())
    objection =
        fmt::format("it fits on no number of {} GPUs that tensor parallelism can split it over", claims.gpu->name);
}

std::vector<QuantizeOptions> jobs_to_compare(const CompareOptions& options) {
  if (lower_case(options.calib) == "none") {
    refuse_option("--calib", "compare needs text, since it measures each scheme after calibration",
                  "leave it out, or pass --dry-run to run no model");
  }
  if (lower_case(options.calib) == "self")
    refuse_option("--calib", "compare's trials are too short to gain from the model's own text", "leave it out");
  std::vector<std::string> names = options.algos;
  if (names.empty()) names.assign(kDefaultSchemes.begin(), kDefaultSchemes.end());
  std::vector<QuantizeOptions> jobs;
  for (const std::string& name : names) {
    if (lower_case(trim(name)) == "mixed_precision") {
      refuse_option("--algo", "compare takes single schemes", "name the formats of the mix instead");
    }
    const Scheme* scheme = find_preset(trim(name));
    if (scheme == nullptr) refuse_scheme("--algo", trim(name), "");
    const QuantizeOptions job{.model = options.model,
                              .revision = options.revision,
                              .algo = preset_name(*scheme),
                              .target = options.target,
                              .calib = options.calib,
                              .common = options.common,
                              .gpu = options.gpu,
                              .calib_reading = options.calib_reading};
    if (QuantizeRequest(job).wants_gguf()) {
      refuse_option(options.target.empty() ? "--algo" : "--target", "compare does not try GGUF",
                    "have `tare quantize --size` choose the types, or rank finished files with `tare eval --task kl`");
    }
    if (std::ranges::count(jobs, job.algo, &QuantizeOptions::algo) == 0) jobs.push_back(job);
  }
  return jobs;
}

Shortlist plan_candidates(const CompareOptions& options, const std::vector<QuantizeOptions>& jobs,
                          const ModelOutline& outline, const Path& folder) {
  std::optional<Checkpoint> source = open_outline(outline, {.unknown = Unknown::kInfer, .as_floats = true});
  Shortlist list = start_with_source(outline, *source, QuantizeRequest(jobs[0]));
  std::array<std::optional<Checkpoint>, 2> forms;  // The whole model is opened once for each value of separate_experts.
  const auto open_folded = [&](const Opening& opening) {
    std::optional<Checkpoint>& form = forms.at(opening.separate_experts ? 1 : 0);
    if (!form)
      form = fold(opening.separate_experts ? open_outline(outline, opening) : *std::exchange(source, std::nullopt));
    return fold(*form);
  };
  for (const QuantizeOptions& job : jobs) {
    try {
      Candidate candidate = plan_candidate(job, outline.config, folder, open_folded);
      if (candidate.serving.lacks_kernels && options.algos.empty()) {
        list.ruled_out.push_back({job.algo, candidate.serving.objection});
      } else {
        list.candidates.push_back(std::move(candidate));
      }
    } catch (const Error& error) {
      if (error.problem().fault != Fault::kInput) throw;
      list.ruled_out.push_back({job.algo, reason_in(error.problem())});
    }
  }
  return list;
}

}  // namespace tare
