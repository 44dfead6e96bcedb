#include <algorithm>
#include <array>
#include <map>
#include <ranges>

#include "base/strings.h"
#include "engines/engine.h"
#include "pipeline/quantize/quantizer.h"
#include "report/error_map.h"
#include "report/page_parts.h"
#include "report/pages.h"

namespace tare {
namespace {

struct Band {
  int64_t least;  // Tokens.
  int shade;
};

constexpr auto kBands = std::to_array<Band>({{0, 7}, {1, 5}, {kFewestTokens, 3}, {256, 1}, {2048, 0}});

Html coverage_key() {
  Html key;
  for (const Band& band : kBands) {
    key += Html::of(R"( <span class="key s{}"></span> {})", band.shade,
                    band.least == 0 ? "none" : fmt::format("from {}", band.least));
  }
  return key;
}

HtmlRow coverage_row(const std::string& module, const std::vector<Field>& experts) {
  std::vector<int64_t> tokens;
  std::vector<std::string> unreached;
  for (const Field& expert : experts) {
    if (expert.integer() == 0) unreached.push_back(std::to_string(tokens.size()));
    tokens.push_back(expert.integer());
  }
  std::ranges::sort(tokens);
  Html bars;
  auto end = tokens.end();
  for (const Band& band : std::views::reverse(kBands)) {
    const auto begin = std::ranges::lower_bound(tokens, band.least);
    const double share = static_cast<double>(end - begin) / static_cast<double>(tokens.size());
    if (begin != end) bars = html_bar(share, band.shade) + bars;
    end = begin;
  }
  return {module,         Html::of("<div class=\"track\">{}</div>", bars),
          tokens.front(), tokens[tokens.size() / 2],
          tokens.back(),  some_of(unreached)};
}

Html coverage_section(const Field& report) {
  std::vector<HtmlRow> rows;
  for (const auto& [module, experts] : report["expert_tokens"].members()) {
    rows.push_back(coverage_row(module, experts.items()));
  }
  return html_section("Expert coverage",
                      "Each layer's experts, by the calibration tokens that they saw:" + coverage_key(),
                      html_table({"Layer", "Experts", "Fewest", "Median", "Most", "Never reached"}, rows));
}

Html mix_section(const Field& mix) {
  if (!mix.present()) return {};
  std::map<std::string, std::vector<std::string>> groups;
  for (const auto& [name, group] : mix["groups"].members()) groups[group["format"].string()].push_back(name);
  Facts facts{
      {"Bits per weight", fmt::format("{:.2f} nominal, of a budget of {}; {:.2f} stored", mix["nominal_bits"].number(),
                                      mix["budget"].number(), mix["stored_bits"].number())}};
  for (const auto& [format, names] : groups) facts.emplace_back(format, comma_list(compact_names(names)));
  return html_section("Mixed precision", {}, fact_list(facts));
}

Html quantization_overview(const Field& report) {
  const Field quantization = report["quantization"];
  const Field calibration = report["calibration"];
  const int64_t before = report["source_size"].integer_or(0);
  std::vector<std::string> loading;
  std::string others;
  for (const Engine* engine : all_engines()) {
    const Field reason = report["verdicts"][engine->name()]["reason"];
    if (!reason.present()) loading.emplace_back(engine->title());
    if (reason.present()) others += fmt::format("{}, because {}. ", engine->title(), reason.string());
  }
  const auto compact = [](const Field& list) { return text_of(Field(compact_names(strings_of(list)), "")); };
  return headline(
             {{"format", quantization["quant_algo"].string_or("floats")},
              {"KV cache", text_of(quantization["kv_cache_quant_algo"])},
              {"size", (before > 0 ? format_size(before) + " → " : "") + format_size(report["total_size"].integer())},
              {"bits per weight, overall", fmt::format("{:.2f}", report["bits_per_weight"].number())},
              {"layout", text_of(report["layout"])},
              {"KL", report["kl"].present() ? fmt::format("{:#.3g}", report["kl"].number()) : ""}}) +
         fact_list({{"Source", text_of(report["model"])},
                    {"Method", text_of(report["method"])},
                    {"Steps", text_of(report["steps"])},
                    {"Calibration", calibration_fact(calibration, calibration["source"].string_or(""))},
                    {"KL", kl_fact(report)},
                    {"Usual KL", usual_kl_fact(report)},
                    {"Adapters", adapter_fact(report)},
                    {"Ranks", report["ranks"].integer_or(1) > 1 ? text_of(report["ranks"]) : ""},
                    {"Kept as floats", compact(quantization["exclude_modules"])},
                    {"Not needed", compact(report["dropped_tensors"])},
                    {"Not copied", text_of(report["skipped_files"])},
                    {"Loads in", loading.empty() ? "no engine that tare can vouch for" : comma_list(loading)},
                    {"Not claimed for", others},
                    {"GPU", text_of(report["gpu"])},
                    {"Native on", text_of(report["native_gpus"])},
                    {"Tensor parallelism", text_of(report["tensor_parallel_sizes"])}});
}

}  // namespace

std::string calibration_fact(const Field& calibration, const std::string& source) {
  if (!calibration["source"].present()) return "none";
  const int64_t added = calibration["added_tokens"].integer_or(0);
  return fmt::format("{} tokens from {}{}", calibration["tokens"].integer(), source,
                     added > 0 ? fmt::format(", and {} that tare added", added) : "");
}

std::string kl_fact(const Field& report) {
  if (!report["kl"].present()) return "";
  const Field engine = report["computed_as"];
  return fmt::format("{:#.3g}, and the same top-1 for {:.1f}%, on {} tokens of {}{}", report["kl"].number(),
                     100 * report["top1_agreement"].number(), report["kl_text"]["tokens"].integer(),
                     report["kl_text"]["source"].string(), engine.present() ? ", as " + engine.string() : "");
}

std::string usual_kl_fact(const Field& report) {
  constexpr int64_t kFewestToJudge = 256;
  constexpr double kMargin = 1.5;  // A KL moves by this much from one piece of the text to another.
  constexpr double kFarAbove = 3;
  const Field usual = report["usual_kl"];
  if (!usual.present()) return report["kl"].present() ? "not known for this format and text" : "";
  const double kl = report["kl"].number();
  const double least = usual["least"].number();
  const double most = usual["most"].number();
  std::string_view finding = "this is about usual";
  if (kl * kMargin < least) finding = "this is lower";
  if (kl > kMargin * most) finding = "this is higher";
  if (kl > kFarAbove * most) finding = "this is far higher, so check it with tare eval";
  if (report["kl_text"]["tokens"].integer() < kFewestToJudge) finding = "this is from too few tokens to judge";
  return fmt::format("{:#.2g}{} with the default method on {}{}; {}", least,
                     most > least ? fmt::format(" to {:#.2g}", most) : "", text_of(usual["models"]),
                     report["quantization"]["kv_cache_quant_algo"].present() ? ", with a float cache" : "", finding);
}

std::string adapter_fact(const Field& report) {
  return report["adapters_fit"].boolean_or(true)
             ? "those trained on the source fit"
             : "those trained on the source will not fit, since its layers were smoothed, rotated or centered";
}

std::string quantize_page(const Field& report) {
  const Html fallbacks = fallback_section(
      {{fmt::format("Rounded without the solver, since fewer than {} tokens reached them", kFewestTokens),
        report["unsolved"]["few_tokens"]},
       {"Rounded without the solver, since their inputs give a singular Hessian", report["unsolved"]["singular"]}});
  return html_page("quantize", report["output"].string(),
                   quantization_overview(report) + warning_section(report) + size_section(report) +
                       error_sections(report) + mix_section(report["mixed_precision"]) + coverage_section(report) +
                       fallbacks + command_section(report));
}

}  // namespace tare
