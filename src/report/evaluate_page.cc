#include <algorithm>

#include "report/page_parts.h"
#include "report/pages.h"

namespace tare {
namespace {

// Empty where the report has no such figure.
std::string figure(const Field& value, int decimals) {
  return value.present() ? fmt::format("{:.{}f}", value.number(), decimals) : "";
}

std::string difference_of(const Field& scores) {
  if (!scores["difference"].present()) return "";
  const std::vector<Field> interval = scores["interval"].items();
  return fmt::format("{:+.2f} ({} to {})", scores["difference"].number(), figure(interval[0], 2),
                     figure(interval[1], 2));
}

Html evaluation_overview(const Field& report) {
  const std::string task = report["task"].string();
  const bool is_kl = task == "kl";
  std::string score = report["score"].present() ? figure(report["score"], is_kl ? 5 : 2) : "not finite";
  if (report["stderr"].present()) score += " ± " + figure(report["stderr"], is_kl ? 5 : 2);
  const std::string label = is_kl ? "KL, in nats per token" : task;
  const Field agreement = report["top1_agreement"];
  return headline({{label, score},
                   {"perplexity", is_kl ? figure(report["perplexity"], 2) : ""},
                   {"the source's perplexity", figure(report["source_perplexity"], 2)},
                   {"same top-1", agreement.present() ? fmt::format("{:.1f}%", 100 * agreement.number()) : ""},
                   {"the source's score", figure(report["source_score"], 2)},
                   {"difference, with its 95% interval", difference_of(report)},
                   {"gates", verdict(report["passed"])}}) +
         fact_list({{"Data", text_of(report["data"])},
                    {"Samples", text_of(report["samples"])},
                    {"Length", text_of(report["length"])},
                    {"Tokens", text_of(report["tokens"])},
                    {"Protocol", text_of(report["protocol"])},
                    {"Shots", text_of(report["shots"])},
                    {"Prompts cut short", text_of(report["truncated"])},
                    {"Strict score", figure(report["strict_score"], 2)},
                    {"Flexible score", figure(report["flexible_score"], 2)},
                    {"Questions lost", text_of(report["lost"])},
                    {"Questions gained", text_of(report["gained"])},
                    {"Reference row", text_of(report["reference_row"])},
                    {"Products in", text_of(report["compute"])}});
}

Html gate_section(const Field& gates) {
  if (!gates.present()) return {};
  return html_section("Gates", {},
                      object_table(gates.items(), {{"Kind", "kind"},
                                                   {"Reference", "reference"},
                                                   {"Threshold", "threshold"},
                                                   {"Result", "passed"},
                                                   {"Why", "reason"}}));
}

Html subject_section(const Field& report) {
  if (!report["subjects"].present()) return {};
  const bool compares = report["source_score"].present();
  auto subjects = report["subjects"].members();
  std::ranges::stable_sort(subjects, {}, [&](const auto& subject) {
    return subject.second[compares ? "difference" : "score"].number_or(0);
  });
  HtmlRow head{"Subject", "Questions", "Score"};
  if (compares) head.insert(head.end(), {"Source", "Difference (95% interval)", "Lost", "Gained"});
  std::vector<HtmlRow> rows;
  for (const auto& [name, own] : subjects) {
    HtmlRow& row = rows.emplace_back(HtmlRow{name, text_of(own["samples"]), figure(own["score"], 1)});
    if (compares) {
      row.insert(row.end(),
                 {figure(own["source_score"], 1), difference_of(own), text_of(own["lost"]), text_of(own["gained"])});
    } else {
      row.push_back(Html::of("<div class=\"track\">{}</div>", html_bar(own["score"].number_or(0) / 100)));
    }
  }
  return html_section("Subjects", compares ? "The largest loss first." : "The lowest score first.",
                      html_table(head, rows));
}

}  // namespace

std::string evaluate_page(const Field& report) {
  const std::string against = report["against"].present() ? " against " + report["against"].string() : "";
  return html_page("eval", report["model"].string() + against,
                   evaluation_overview(report) + warning_section(report) + gate_section(report["gates"]) +
                       subject_section(report) + command_section(report));
}

}  // namespace tare
