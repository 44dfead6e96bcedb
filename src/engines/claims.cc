#include "engines/claims.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/lists.h"
#include "base/sizes.h"

namespace tare {
namespace {

constexpr int kMostRanks = 64;
// Servers take about nine tenths of a GPU by default, and keep some of that for activations and CUDA graphs.
constexpr double kUsableShare = 0.9;
constexpr int64_t kWorkingBytes = 3 * kGiB / 2;
constexpr int64_t kFewestCacheTokens = 4096;

bool divides(int ranks, const Use& use, int64_t block) {
  if (use.split == Split::kInputs) return use.cols % (ranks * std::max<int64_t>(block, 1)) == 0;
  // Attention's outputs go by heads, and engines pad the vocabulary.
  if (use.split == Split::kNone || (use.role != Role::kMlp && !use.is_expert())) return true;
  const Format& weights = use.scheme.weights;
  const int64_t height = block < weights.block ? std::min<int64_t>(block, weights.block_rows) : weights.block_rows;
  return std::ranges::all_of(use.rows, [&](int64_t rows) { return rows % (ranks * height) == 0; });
}

// Returns the tensor-parallel sizes that split no head, group or tile. `engine` may be null.
std::vector<int> dividing_ranks(const Usage& usage, const Engine* engine) {
  std::vector<int> sizes{1};
  for (int ranks = 2; ranks <= kMostRanks; ranks *= 2) {
    const auto takes_heads = [&](const HeadCounts& heads) {
      return heads.queries % ranks == 0 && (heads.keys % ranks == 0 || ranks % heads.keys == 0);
    };
    const auto takes_use = [&](const Use& use) {
      return divides(ranks, use, engine != nullptr ? engine->finest_block(use, usage) : use.scheme.weights.block);
    };
    if (std::ranges::all_of(usage.head_counts, takes_heads) && std::ranges::all_of(usage.uses, takes_use) &&
        std::ranges::all_of(usage.floats, takes_use)) {
      sizes.push_back(ranks);
    }
  }
  return sizes;
}

bool fits(const Usage& usage, const Gpu* gpu, int ranks) {
  return gpu == nullptr || cache_tokens(usage, *gpu, ranks) >= kFewestCacheTokens;
}

Verdict judge_on(const Engine& engine, const Usage& usage, const Gpu& gpu, int ranks) {
  if (engine.reads_gguf() && !usage.layout->is_gguf()) return refuses("it reads only GGUF");
  if (!engine.reads_gguf() && usage.layout->is_gguf()) return not_known("tare has not tried GGUF in it");
  if (!usage.is_whole) return not_known("its config asks for something that tare does not implement");
  if (!usage.dialect.empty()) return not_known("tare has no rules for " + usage.dialect);
  return engine.judge(usage, gpu, ranks);
}

std::vector<const Gpu*> gpus_to_try(const Gpu* named) {
  return named != nullptr ? std::vector{named} : mapped(all_gpus(), [](const Gpu& gpu) { return &gpu; });
}

Claim claim_for(const Engine& engine, const Usage& usage, const Gpu* named) {
  Claim claim{.engine = &engine, .of_format = judge_format(engine, usage, named)};
  claim.verdict = judge_family(engine, usage);
  claim.verdict &= claim.of_format;
  if (!claim.verdict.loads()) return claim;
  if (engine.is_server()) claim.ranks = dividing_ranks(usage, &engine);
  for (const Gpu* gpu : gpus_to_try(named)) {
    if (!judge_on(engine, usage, *gpu, 1).loads()) continue;
    claim.gpus.push_back(gpu);
    std::erase_if(claim.ranks, [&](int ranks) { return !judge_on(engine, usage, *gpu, ranks).loads(); });
  }
  if (named == nullptr || !engine.is_server()) return claim;
  const int most = claim.ranks.back();
  std::erase_if(claim.ranks, [&](int ranks) { return !fits(usage, named, ranks); });
  if (!claim.ranks.empty()) return claim;
  claim.gpus.clear();
  claim.verdict = refuses(
      fmt::format("its {} of weights and a KV cache do not fit {} x {}, the most that tensor parallelism takes; "
                  "tare does not judge pipeline or expert parallelism",
                  format_size(usage.weight_bytes), most, named->name));
  return claim;
}

}  // namespace

Verdict judge_family(const Engine& engine, const Usage& usage) {
  if (usage.is_in_any_wrapper && engine.is_server()) return not_known("tare has no rules for this multimodal wrapper");
  if (usage.is_known) return engine.judge_family(usage);
  return usage.family.empty() && usage.architecture.empty() ? Verdict()
                                                            : not_known("tare does not know this architecture");
}

// Of two GPUs that do not load it, the newer one gives the reason, since the older one may only lack the hardware.
Verdict judge_format(const Engine& engine, const Usage& usage, const Gpu* gpu) {
  const auto rank = [](const std::pair<Verdict, const Gpu*>& tried) {
    const auto& [verdict, on] = tried;
    const int newness = on->capability > 100 ? 99 : on->capability;  // A B200 has more kernels than an RTX 5090.
    const Answer answer = verdict.answer == Answer::kNotKnown && on->is_amd() ? Answer::kRefuses : verdict.answer;
    return std::pair(std::min(answer, Answer::kRefuses), -newness);
  };
  const auto judge = [&](const Gpu* on) { return std::pair(judge_on(engine, usage, *on, 1), on); };
  return std::ranges::min(mapped(gpus_to_try(gpu), judge), {}, rank).first;
}

int64_t cache_tokens(const Usage& usage, const Gpu& gpu, int ranks) {
  const int64_t usable = static_cast<int64_t>(kUsableShare * static_cast<double>(gpu.memory)) - kWorkingBytes;
  const int64_t spare = usable - (usage.weight_bytes / ranks);
  if (spare < 0) return -1;
  // Ranks beyond the number of key heads hold copies.
  int64_t key_heads = 1;
  for (const HeadCounts& heads : usage.head_counts) key_heads = std::max(key_heads, heads.keys);
  const Format format = usage.cache != nullptr ? usage.cache->format : Format{.element = {.bits = 16}};
  const int64_t bits = (usage.values_per_token * format.element.bits) +
                       (format.block > 0 ? 8 * usage.values_per_token / format.block : 0);
  return 8 * spare * std::min<int64_t>(ranks, key_heads) / std::max<int64_t>(bits, 8);
}

Claims::Claims(Usage asked, const Gpu* on) : usage(std::move(asked)), gpu(on) {
  for (const Engine* engine : all_engines()) {
    if (engine->reads_gguf() == usage.layout->is_gguf()) {
      all.push_back(claim_for(*engine, usage, gpu));
    } else {
      const Verdict verdict = judge_on(*engine, usage, all_gpus()[0], 1);
      others.push_back({engine, verdict, verdict});
    }
  }
}

const Claim& Claims::of(const Engine& engine) const {
  return *std::ranges::find(engine.reads_gguf() == usage.layout->is_gguf() ? all : others, &engine, &Claim::engine);
}

void Claims::deny(const Engine& engine, std::string reason) {
  const auto claim = std::ranges::find(all, &engine, &Claim::engine);
  if (claim != all.end()) *claim = {&engine, refuses(std::move(reason)), claim->of_format};
}

Engines Claims::engines() const {
  Engines engines;
  for (const Claim& claim : all) {
    if (claim.verdict.loads()) engines.push_back(claim.engine);
  }
  return engines;
}

std::vector<int> Claims::ranks() const {
  std::vector<int> sizes = dividing_ranks(usage, nullptr);
  std::erase_if(sizes, [&](int ranks) {
    const auto lacks_it = [&](const Claim& claim) { return !claim.ranks.empty() && !contains(claim.ranks, ranks); };
    return !fits(usage, gpu, ranks) || std::ranges::any_of(all, lacks_it);
  });
  return sizes;
}

bool Claims::is_native(const Gpu& on) const {
  return std::ranges::any_of(all, [&](const Claim& claim) { return is_native(on, *claim.engine); });
}

bool Claims::is_native(const Gpu& on, const Engine& engine) const {
  return !usage.uses.empty() && engine.is_server() && contains(of(engine).gpus, &on) &&
         std::ranges::all_of(usage.uses, [&](const Use& use) {
           return on.multiplies(use.scheme) && engine.product(use, usage, on).inputs.has_value();
         });
}

int Claims::nearness(const Engine& engine) const {
  const Claim& claim = of(engine);
  if (claim.of_format.loads()) return claim.verdict.loads() ? 4 : 3;
  if (claim.of_format.answer == Answer::kNotKnown) return 2;
  Usage dense{.layout = usage.layout, .lists_fused = true};
  for (const Use& use : usage.uses) dense.uses.push_back({use.scheme});
  return judge_format(engine, dense, nullptr).loads() ? 1 : 0;
}

}  // namespace tare
