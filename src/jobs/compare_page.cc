#include <algorithm>
#include <cmath>
#include <ranges>

#include "base/sizes.h"
#include "jobs/compare_choice.h"
#include "jobs/compare_report.h"
#include "report/page_parts.h"
#include "report/pages.h"

namespace tare {
namespace {

// In pixels. Labels stand to the right of their points, and the widest has to fit beyond the plot.
constexpr double kLeft = 64;
constexpr double kRight = 800;
constexpr double kWidth = 1100;
constexpr double kTop = 24;
constexpr double kLineHeight = 17;
constexpr const char* kMuted = "#566070";
constexpr const char* kGrid = "#e3e7ed";
constexpr const char* kAccent = "#c9523a";
constexpr const char* kInk = "#1c2430";

struct Point {
  std::string name;
  double size;
  double kl;
  bool native;
};

std::string pixels(double value) { return fmt::format("{:.1f}", value); }

Html line(double x1, double y1, double x2, double y2, const char* color, const char* dashes = "none") {
  return Html::of(R"(<line x1="{}" y1="{}" x2="{}" y2="{}" stroke="{}" stroke-dasharray="{}"/>)", pixels(x1),
                  pixels(y1), pixels(x2), pixels(y2), color, dashes);
}

Html label(double x, double y, const char* anchor, const char* color, const std::string& text) {
  return Html::of(R"(<text x="{}" y="{}" dy=".35em" text-anchor="{}" fill="{}">{}</text>)", pixels(x), pixels(y),
                  anchor, color, text);
}

// Size is linear from 0, and KL logarithmic over whole decades. `points` has the most KL first.
class Plot {
 public:
  Plot(std::vector<Point> points, double source_size) : points_(std::move(points)), source_size_(source_size) {
    largest_ = 1.04 * std::max(source_size, std::ranges::max(points_, {}, &Point::size).size);
    highest_ = static_cast<int>(std::floor(std::log10(points_.front().kl))) + 1;
    lowest_ = static_cast<int>(std::floor(std::log10(points_.back().kl)));
    bottom_ = kTop + std::max(340.0, kLineHeight * static_cast<double>(points_.size() + 1));
  }

  Html draw(const std::string& recommended) const {
    return Html::of(
        R"(<svg viewBox="0 0 {} {}" width="100%" role="img" aria-label="KL against size" font-size="13">{}{}</svg>)",
        pixels(kWidth), pixels(bottom_ + 46), axes(), marks(recommended));
  }

 private:
  double x_of(double size) const { return kLeft + ((kRight - kLeft) * size / largest_); }
  double y_of(double kl) const {
    return kTop + ((bottom_ - kTop) * (highest_ - std::log10(kl)) / (highest_ - lowest_));
  }

  Html axes() const {
    Html parts;
    for (int decade = lowest_; decade <= highest_; ++decade) {
      const double kl = std::pow(10.0, decade);
      parts += line(kLeft, y_of(kl), kRight, y_of(kl), kGrid) +
               label(kLeft - 8, y_of(kl), "end", kMuted, fmt::format("{:g}", kl));
    }
    double step = std::pow(10.0, std::floor(std::log10(largest_)));
    step /= largest_ < 2 * step ? 5 : 1;
    step /= largest_ < 4 * step ? 2 : 1;
    for (int tick = 0; tick * step <= largest_; ++tick) {
      const double x = x_of(tick * step);
      parts += line(x, kTop, x, bottom_, kGrid) +
               label(x, bottom_ + 14, "middle", kMuted, tick == 0 ? "0" : format_size(std::llround(tick * step)));
    }
    parts += label(kLeft - 8, kTop - 16, "end", kInk, "KL") +
             label((kLeft + kRight) / 2, bottom_ + 34, "middle", kInk, "Size");
    if (const double y = y_of(kTolerableKl); y > kTop && y < bottom_) {
      parts += line(kLeft, y, kRight, y, kMuted, "4 4") +
               label(kLeft + 6, y - 9, "start", kMuted, fmt::format("limit of {}", kTolerableKl));
    }
    const double x = x_of(source_size_);
    return parts + line(x, kTop, x, bottom_, kMuted, "4 4") + label(x, kTop - 12, "middle", kMuted, "source");
  }

  // Schemes often tie in both size and KL, so each label gets a line of its own, as near its point as there is room.
  std::vector<double> label_heights() const {
    std::vector<double> heights;
    heights.reserve(points_.size());
    for (const Point& point : points_) {
      heights.push_back(std::max(y_of(point.kl), heights.empty() ? kTop : heights.back() + kLineHeight));
    }
    double lowest = bottom_ - (kLineHeight / 2);
    for (double& height : std::views::reverse(heights)) {
      height = std::min(height, lowest);
      lowest = height - kLineHeight;
    }
    return heights;
  }

  Html marks(const std::string& recommended) const {
    const std::vector<double> heights = label_heights();
    Html parts;
    for (size_t i = 0; i < points_.size(); ++i) {
      const Point& point = points_[i];
      const char* color = point.name == recommended ? kAccent : kInk;
      const double x = x_of(point.size);
      const double y = y_of(point.kl);
      parts += line(x, y, x + 26, heights[i], kMuted) + label(x + 30, heights[i], "start", color, point.name);
      parts += Html::of(R"(<circle cx="{}" cy="{}" r="4.5" stroke="{}" stroke-width="1.5" fill="{}"/>)", pixels(x),
                        pixels(y), color, point.native ? color : "#fff");
    }
    return parts;
  }

  std::vector<Point> points_;
  double source_size_;
  double largest_;
  int highest_;  // Powers of ten.
  int lowest_;
  double bottom_;
};

Html plot_section(const Field& report) {
  constexpr double kLeastKl = 1e-7;  // Less is the noise of F32, and may be 0 or negative.
  std::vector<Point> points;
  for (const Field& row : report["candidates"].items()) {
    if (!row["kl"].present()) continue;
    points.push_back({row["algo"].string(), row["total_size"].number(), std::max(row["kl"].number(), kLeastKl),
                      row["native"].boolean_or(false)});
  }
  if (points.empty()) return {};
  std::ranges::stable_sort(points, std::greater(), &Point::kl);
  return html_section(
      "KL against size",
      fmt::format("Lower and further left is better. A filled point is native on {}. KL is {}.",
                  report["gpu"].string_or("some GPU"), method_note(report)),
      Plot(std::move(points), report["source"]["total_size"].number()).draw(report["recommended"].string_or("")));
}

Html table_section(const Field& report) {
  std::vector<HtmlRow> rows;
  for (const TextRow& row : comparison_table(report)) rows.emplace_back(row.begin(), row.end());
  return html_section("Schemes", {}, html_table(rows[0], {rows.begin() + 1, rows.end()}));
}

Html reason_section(std::string_view title, const Field& rows) {
  Html items;
  for (const std::string& line : reasons_of(rows)) items += Html::of("<li>{}\n", line);
  return html_section(title, {}, items.empty() ? items : Html::of("<ul>{}</ul>", items));
}

}  // namespace

std::string compare_page(const Field& report) {
  const Field command = report["recommended_command"];
  Html body = headline({{"recommended", report["recommended"].string_or("none")}, {"GPU", text_of(report["gpu"])}});
  body += Html::of("<p>{}{}.</p>", command.present() ? "Chosen by: " : "", report["reason"].string());
  if (command.present()) body += Html::of("<pre id=\"recommended\">{}</pre>", command.string());
  return html_page("compare", report["model"].string(),
                   body + warning_section(report) + plot_section(report) + table_section(report) +
                       reason_section("Not served", report["candidates"]) +
                       reason_section("Ruled out", report["ruled_out"]) + command_section(report));
}

}  // namespace tare
