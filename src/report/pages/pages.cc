// Works out what a template cannot read straight from its report, and passes that as `view`.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>

#include "base/strings.h"
#include "engines/engine.h"
#include "pipeline/quantize/quantizer.h"
#include "report/pages.h"
#include "report/pages/render.h"
#include "report/report_json.h"
#include "report/reports.h"
#include "report/shell_word.h"
#include "report/usual_kl.h"

namespace tare {
namespace {

// The page and the model card share these facts. `text_name` is the calibration text's name, as it is to be shown.
Json quantize_facts(const Field& report, const std::string& text_name) {
  const Field text = report["calibration"];
  const int64_t added = text["added_tokens"].integer_or(0);
  std::string calibration = "none";
  if (text["source"].present()) calibration = fmt::format("{} tokens from {}", text["tokens"].integer(), text_name);
  if (added > 0) calibration += fmt::format(", and {} that tare added", added);
  const char* fit = report["adapters_fit"].boolean_or(true)
                        ? "fit"
                        : "will not fit until tare convert --adapter rewrites them, since its layers were transformed";
  return JsonObject{{"format", report["quantization"]["quant_algo"].string_or("floats")},
                    {"calibration", calibration},
                    {"kl", kl_fact(report)},
                    {"usual_kl", usual_kl_fact(report)},
                    {"adapters", fmt::format("those trained on the source {}", fit)}};
}

// A layer's bar has a part for each band of token counts that holds some of its experts.
void add_expert_coverage(const Field& report, Json& view) {
  constexpr std::array<int64_t, 6> kBounds{0, 1, kFewestTokens, 256, 2048, INT64_MAX};
  constexpr std::array kShades{7, 5, 3, 1, 0};
  for (size_t band = 0; band < kShades.size(); ++band) {
    view["bands"].push_back(JsonObject{{"least", kBounds.at(band)}, {"shade", kShades.at(band)}});
  }
  view["experts"] = JsonArray();
  for (const auto& [layer, experts] : report["expert_tokens"].members()) {
    std::vector<int64_t> tokens;
    std::vector<std::string> unreached;
    for (const Field& expert : experts.items()) {
      if (expert.integer() == 0) unreached.push_back(std::to_string(tokens.size()));
      tokens.push_back(expert.integer());
    }
    std::ranges::sort(tokens);
    Json row = JsonObject{{"layer", layer}, {"unreached", some_of(unreached)}};
    row.update(JsonObject{{"fewest", tokens.front()}, {"median", tokens[tokens.size() / 2]}, {"most", tokens.back()}});
    for (size_t band = 0; band < kShades.size(); ++band) {
      const auto count =
          std::ranges::lower_bound(tokens, kBounds.at(band + 1)) - std::ranges::lower_bound(tokens, kBounds.at(band));
      const double share = static_cast<double>(count) / static_cast<double>(tokens.size());
      if (count > 0) row["bars"].push_back(JsonObject{{"shade", kShades.at(band)}, {"share", share}});
    }
    view["experts"].push_back(std::move(row));
  }
}

// Inside a code span nothing is Markdown or HTML, and only as many backticks as opened the span can close it.
std::string code_span(std::string_view name) {
  const std::string text = printable(name);
  std::string fence = "`";
  while (text.find(fence) != std::string::npos) fence += '`';
  return fmt::format("{0}{1}{2}{1}{0}", fence, fence.size() > 1 ? " " : "", text);
}

JsonArray serve_lines(const Field& report) {
  JsonArray servers;
  for (const std::string& name : strings_of(report["engines"])) {
    const Engine& engine = *find_engine(name);
    Path served = report["output"].string();
    if (const Field files = report["files"]; files.present())
      served /= engine.served_file(files.items().at(0).string());
    const std::string command = fmt::format("{} {} {}", engine.serve_command(), shell_path(served),
                                            report["verdicts"][name]["serve_options"].string());
    servers.emplace_back(JsonObject{{"title", engine.title()}, {"command", trim(command)}});
  }
  return servers;
}

std::string difference_of(const Field& scores) {
  if (!scores["difference"].present()) return "";
  const std::vector<Field> interval = scores["interval"].items();
  const auto bound = [&](int end) {
    return interval[end].present() ? fmt::format("{:.2f}", interval[end].number()) : "";
  };
  return fmt::format("{:+.2f} ({} to {})", scores["difference"].number(), bound(0), bound(1));
}

// The list may be missing.
JsonArray sorted_items(const Field& list, double (*key)(const Field&)) {
  std::vector<Field> items = list.present() ? list.items() : std::vector<Field>();
  std::ranges::stable_sort(items, {}, key);
  return mapped(items, &Field::json);
}

}  // namespace

std::string page_start(std::string_view command) {
  return fmt::format("<!DOCTYPE html>\n<html lang=\"en\">\n<meta name=\"generator\" content=\"tare {}\">\n", command);
}

std::string quantize_page(const Field& report) {
  Json view = quantize_facts(report, report["calibration"]["source"].string_or(""));
  view["floats"] = compact_names(strings_of(report["quantization"]["exclude_modules"]));
  view["dropped"] = compact_names(strings_of(report["dropped_tensors"]));
  if (report["ranks"].integer_or(1) > 1) view["ranks"] = report["ranks"].json();
  std::string not_loading;
  for (const Engine* engine : all_engines()) {
    if (!report["verdicts"][engine->name()].present()) continue;
    const Field reason = report["verdicts"][engine->name()]["reason"];
    if (reason.present()) not_loading += fmt::format("{}, because {}. ", engine->title(), reason.string());
    if (!reason.present()) view["loading"].push_back(engine->title());
  }
  view.emplace("loading", "no engine that tare can vouch for");
  view["not_loading"] = not_loading;
  if (const Field mix = report["mixed_precision"]; mix.present()) {
    std::map<std::string, std::vector<std::string>> groups;
    for (const auto& [name, group] : mix["groups"].members()) groups[group["format"].string()].push_back(name);
    view["mix"] = JsonObject();
    for (const auto& [format, names] : groups) view["mix"][format] = comma_list(compact_names(names));
  }
  add_expert_coverage(report, view);
  const JsonArray fallbacks{
      Json::array({fmt::format("Rounded without GPTQ, since fewer than {} tokens reached them", kFewestTokens),
                   "unsolved.few_tokens"}),
      Json::array({"Rounded without GPTQ, since their inputs give a singular Hessian", "unsolved.singular"})};
  return render_template("quantize.html", report,
                         {{"view", view}, {"map", error_map(report)}, {"fallbacks", fallbacks}});
}

std::string model_card_section(const Field& report) {
  Json view = quantize_facts(report, code_span(report["calibration"]["source"].string_or("")));
  view["source"] = code_span(report["model"].string());
  if (report["adapter"].present()) view["adapter"] = code_span(report["adapter"].string());
  view["floats"] = some_of(mapped(compact_names(strings_of(report["quantization"]["exclude_modules"])), code_span));
  view["servers"] = serve_lines(report);
  return render_template("model_card.md", report, {{"view", view}});
}

std::string conversion_section(const std::string& source, const Field& report) {
  const JsonObject view{{"source", code_span(source)},
                        {"format", report["quantization"]["quant_algo"].string_or("floats")},
                        {"servers", serve_lines(report)}};
  return render_template("conversion.md", report, {{"view", view}});
}

std::string compare_page(const Field& report) {
  const JsonObject view{{"method", method_note(report)},
                        {"table", comparison_table(report)},
                        {"not_served", reasons_of(report["candidates"])},
                        {"ruled_out", reasons_of(report["ruled_out"])}};
  return render_template("compare.html", report, {{"view", view}, {"plot", kl_plot(report)}});
}

std::string build_page(const Field& report) {
  const auto cosine = [](const Field& node) { return node["per_layer"]["cosine"].number_or(0); };
  const auto passed = [](const Field& output) { return output["passed"].boolean() ? 1.0 : 0.0; };
  Json view = JsonObject{{"nodes", sorted_items(report["precision_analysis"], cosine)},
                         {"checks", sorted_items(report["check"]["outputs"], passed)},
                         {"cosines", JsonArray()}};
  const Field cosines = report["output_cosines"];
  for (const Json& own : cosines.json()) view["cosines"].push_back(own.is_number() ? own : Json(0));
  return render_template("build.html", report, {{"view", view}, {"map", error_map(report)}});
}

std::string evaluate_page(const Field& report) {
  Json view = JsonObject{{"difference", difference_of(report)}, {"subjects", JsonArray()}};
  if (report["subjects"].present()) {
    auto subjects = report["subjects"].members();
    const char* key = report["source_score"].present() ? "difference" : "score";
    std::ranges::stable_sort(subjects, {}, [&](const auto& subject) { return subject.second[key].number_or(0); });
    for (const auto& [name, scores] : subjects) {
      view["subjects"].push_back(scores.json());
      view["subjects"].back().update(JsonObject{{"name", name}, {"difference", difference_of(scores)}});
    }
  }
  return render_template("eval.html", report, {{"view", view}});
}

}  // namespace tare
