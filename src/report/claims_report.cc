#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>
#include <utility>

#include "base/sizes.h"
#include "base/strings.h"
#include "report/report_parts.h"
#include "report/summary.h"

namespace tare {
namespace {

std::string_view name_of(Answer answer) {
  if (answer == Answer::kLoads) return "loads";
  return answer == Answer::kNotKnown ? "not known" : "does not load";
}

std::vector<std::string> gpus_where(const auto& holds) {
  return mapped<std::string>(all_gpus() | std::views::filter(holds), &Gpu::name);
}

std::vector<std::string> gpus_of(const Claim& claim) {
  return gpus_where([&](const Gpu& gpu) { return contains(claim.gpus, &gpu); });
}

// Considers every GPU that tare knows, even where one is named.
std::vector<std::string> native_gpus(const Claims& claims) {
  const Claims anywhere(claims.usage, nullptr);
  return gpus_where([&](const Gpu& gpu) { return anywhere.is_native(gpu); });
}

Json to_json(const Claim& claim, const Claims& claims) {
  const Engine& engine = *claim.engine;
  const bool loads = claim.verdict.loads();
  const int ranks = claim.ranks.empty() ? 1 : claim.ranks[0];
  return JsonObject{
      {"answer", name_of(claim.verdict.answer)},
      {"reason", loads ? Json() : Json(claim.verdict.reason)},
      {"version", engine.version()},
      {"gpus", gpus_of(claim)},
      {"tensor_parallel_sizes", claim.ranks},
      {"serve_options", loads ? Json(trim(engine.serve_options(claims.usage, claims.gpu, ranks))) : Json()}};
}

// Returns the engine's title, as in "vLLM (not on T4)" if it does not load the checkpoint on every GPU.
std::string with_gpus(const Claim& claim, const Claims& claims) {
  std::string title(claim.engine->title());
  if (claims.gpu != nullptr || claim.gpus.size() == all_gpus().size()) return title;
  const auto others = gpus_where([&](const Gpu& gpu) { return !contains(claim.gpus, &gpu); });
  return others.size() < claim.gpus.size() ? fmt::format("{} (not on {})", title, comma_list(others))
                                           : fmt::format("{} (on {})", title, comma_list(gpus_of(claim)));
}

std::string engine_lines(const Claims& claims) {
  std::vector<std::string> loading;
  std::vector<std::pair<const Verdict*, Engines>> others;  // Those with one reason share a line.
  for (const Claim& claim : claims.all) {
    if (claim.verdict.loads()) {
      loading.push_back(with_gpus(claim, claims));
      continue;
    }
    const auto alike =
        std::ranges::find(others, claim.verdict.reason, [](const auto& entry) { return entry.first->reason; });
    (alike != others.end() ? *alike : others.emplace_back(&claim.verdict, Engines())).second.push_back(claim.engine);
  }
  std::string line = loading.empty() ? "no engine, as far as tare knows" : comma_list(loading);
  if (claims.gpu != nullptr) line += fmt::format(", on {}", claims.gpu->name);
  if (!loading.empty() && !claims.usage.is_known) line += ", where they have the model's family";
  std::string text = summary_line("loads in", line);
  for (const auto& [verdict, engines] : others) {
    text += summary_line(verdict->answer == Answer::kNotKnown ? "not known" : "not in",
                         fmt::format("{}, {}because {}", comma_list(titles_of(engines)),
                                     engines.size() > 1 ? "each " : "", verdict->reason));
  }
  return text;
}

std::string native_line(const Claims& claims) {
  const std::vector<Use>& uses = claims.usage.uses;
  if (uses.empty()) return "";
  if (std::ranges::none_of(uses, [](const Use& use) { return use.scheme.inputs.has_value(); })) {
    return summary_line("native on", "no GPU: these weights are widened to 16 bits for each product");
  }
  const std::vector<std::string> native = native_gpus(claims);
  if (claims.engines().empty()) return "";
  if (native.empty()) return summary_line("native on", "no GPU, so it saves only memory");
  std::string line = comma_list(native);
  if (claims.gpu == nullptr) return summary_line("native on", line);
  Engines widening = claims.engines();
  std::erase_if(widening,
                [&](const Engine* engine) { return !engine->is_server() || claims.is_native(*claims.gpu, *engine); });
  if (std::ranges::count(native, claims.gpu->name) == 0) {
    line += fmt::format("; not on {}, where it saves only memory", claims.gpu->name);
  } else if (!widening.empty()) {
    line += fmt::format("; but on {} not in {}", claims.gpu->name, comma_list(titles_of(widening)));
  }
  return summary_line("native on", line);
}

std::string size_lines(const Claims& claims) {
  const Usage& usage = claims.usage;
  if (usage.weight_bytes == 0) return "";
  const std::vector<int> ranks = claims.ranks();
  std::string memory = format_size(usage.weight_bytes) + " of weights";
  const bool is_unserved =
      usage.is_known && std::ranges::all_of(claims.all, [](const Claim& claim) { return claim.ranks.empty(); });
  if (is_unserved && !ranks.empty()) return summary_line("GPU memory", memory);
  if (claims.gpu == nullptr) {
    return summary_line("GPU memory", memory + "; --gpu NAME tells how many GPUs that takes") +
           summary_line("splits over", ranks.size() == 1 ? "one rank only: its shapes do not suit tensor parallelism"
                                                         : fmt::format("{} ranks of tensor parallelism, if they fit",
                                                                       fmt::join(ranks, ", ")));
  }
  const Gpu& gpu = *claims.gpu;
  if (ranks.empty()) {
    return summary_line("GPU memory", fmt::format("{}, too much for tensor parallelism on {}", memory, gpu.name));
  }
  if (usage.values_per_token > 0) {
    memory += fmt::format(", which leaves about {} tokens of KV cache on {} x {}",
                          cache_tokens(usage, gpu, ranks[0]) / 1000 * 1000, ranks[0], gpu.name);
  }
  return summary_line("GPU memory", memory) +
         summary_line("GPUs", fmt::format("{} x {} with tensor parallelism", fmt::join(ranks, ", "), gpu.name));
}

}  // namespace

void add_claims(const Claims& claims, Json& report) {
  JsonObject verdicts;
  for (const Claim& claim : claims.all) verdicts.emplace_back(claim.engine->name(), to_json(claim, claims));
  const Usage& usage = claims.usage;
  const std::vector<int> ranks = claims.ranks();
  const bool has_room = claims.gpu != nullptr && !ranks.empty() && usage.values_per_token > 0;
  report.erase("engines");  // These keys stay together, even if the report has a placeholder.
  report["engines"] = names_of_engines(claims.engines());
  report["verdicts"] = std::move(verdicts);
  report["gpu"] = claims.gpu != nullptr ? Json(claims.gpu->name) : Json();
  report["native_gpus"] = native_gpus(claims);
  if (usage.weight_bytes == 0) return;
  report["tensor_parallel_sizes"] = ranks;
  report["gpu_memory"] = usage.weight_bytes;
  report["kv_cache_tokens"] = has_room ? Json(cache_tokens(usage, *claims.gpu, ranks[0])) : Json();
}

std::string claims_summary(const Claims& claims) {
  if (claims.usage.layout->is_gguf()) return engine_lines(claims);
  return engine_lines(claims) + native_line(claims) + size_lines(claims);
}

}  // namespace tare
