#include "report/error_map.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "base/error.h"
#include "base/name_pattern.h"

namespace tare {
namespace {

constexpr size_t kMostRows = 64;
constexpr size_t kMostRoomyLayers = 24;  // Up to here the cells have room for their figures.
constexpr size_t kWorstShown = 10;

struct LinearError {
  std::string_view name;
  double error = 0;
};

struct Cell {
  LinearError worst;
  double least = 0;
  int64_t count = 0;
};

struct Row {
  std::string pattern;
  std::map<int64_t, Cell> cells;  // By layer.
};

std::string percent(double error) { return fmt::format("{:.2f}%", 100 * error); }

class ErrorMap {
 public:
  explicit ErrorMap(const std::vector<LinearError>& linears) {
    for (const LinearError& linear : linears) add(linear);
    for (const Row& row : rows_) {
      for (const auto& [layer, cell] : row.cells) errors_.insert(cell.worst.error);
    }
  }

  Html draw() const {
    if (rows_.empty()) return {};
    const size_t shared = shared_prefix();
    Html table = Html::of("<tr><th>{}{}", printable(rows_[0].pattern.substr(0, shared), 60), layer_heads());
    for (const Row& row : rows_) {
      table += Html::of("\n<tr><th>{}", printable(row.pattern.substr(shared), 60));
      for (const int64_t layer : layers_) {
        table += row.cells.contains(layer) ? draw(row.cells.at(layer)) : Html::of("<td>");
      }
    }
    Html key;
    for (int shade = 0; shade < kShades; ++shade) key += Html::of(R"(<span class="key s{}"></span>)", shade);
    return Html::of("<table class=\"map{}\">{}</table>\n<small>{} {} {}{}</small>", is_roomy() ? " roomy" : "", table,
                    percent(*errors_.begin()), key, percent(*errors_.rbegin()),
                    left_out_ > 0 ? fmt::format(". Linears that are not on the map: {}", left_out_) : "");
  }

 private:
  void add(const LinearError& linear) {
    const NamePattern pattern(linear.name);
    auto row = std::ranges::find(rows_, pattern.text, &Row::pattern);
    if (pattern.layer < 0 || (row == rows_.end() && rows_.size() == kMostRows)) {
      ++left_out_;
      return;
    }
    if (row == rows_.end()) row = rows_.insert(row, {pattern.text});
    Cell& cell = row->cells.try_emplace(pattern.layer, Cell{linear, linear.error}).first->second;
    if (linear.error > cell.worst.error) cell.worst = linear;
    cell.least = std::min(cell.least, linear.error);
    ++cell.count;
    layers_.insert(pattern.layer);
  }

  bool is_roomy() const { return layers_.size() <= kMostRoomyLayers; }

  // The length of "model.layers.*." if every row starts so, and goes on.
  size_t shared_prefix() const {
    const std::string prefix = rows_[0].pattern.substr(0, rows_[0].pattern.find('*') + 2);
    const auto has_it = [&](const Row& row) { return row.pattern.starts_with(prefix) && row.pattern != prefix; };
    return std::ranges::all_of(rows_, has_it) ? prefix.size() : 0;
  }

  Html layer_heads() const {
    const size_t step = is_roomy() ? 1 : 4;
    const std::vector<int64_t> layers(layers_.begin(), layers_.end());
    Html heads;
    for (size_t i = 0; i < layers.size(); i += step) {
      heads += Html::of("<th colspan=\"{}\">{}", std::min(step, layers.size() - i), layers[i]);
    }
    return heads;
  }

  Html draw(const Cell& cell) const {
    const double span = *errors_.rbegin() - *errors_.begin();
    const int shade = span > 0 ? static_cast<int>(kShades * (cell.worst.error - *errors_.begin()) / span) : 0;
    std::string title = fmt::format("{}: {}", printable(cell.worst.name), percent(cell.worst.error));
    if (cell.count > 1) title += fmt::format(", the worst of {}; the best has {}", cell.count, percent(cell.least));
    return Html::of(R"(<td class="s{}" title="{}">{})", std::min(shade, kShades - 1), title,
                    is_roomy() ? fmt::format("{:.{}f}", 100 * cell.worst.error, *errors_.rbegin() < 0.05 ? 2 : 1) : "");
  }

  std::vector<Row> rows_;
  std::set<int64_t> layers_;
  std::set<double> errors_;  // Those that are shown.
  int64_t left_out_ = 0;
};

Html worst_linears(std::vector<LinearError> linears) {
  std::ranges::stable_sort(linears, std::greater(), &LinearError::error);
  std::vector<HtmlRow> rows;
  for (const LinearError& linear : linears | std::views::take(kWorstShown)) {
    rows.push_back({printable(linear.name), percent(linear.error),
                    Html::of("<div class=\"track\">{}</div>", html_bar(linear.error / linears[0].error))});
  }
  return html_table({"LinearError", "Weight error", ""}, rows);
}

}  // namespace

Html error_sections(const Field& report) {
  const auto* errors = report["weight_errors"].json().get_ptr<const JsonObject*>();
  if (errors == nullptr) return {};
  std::vector<LinearError> linears;
  for (const auto& [name, error] : *errors) {
    if (const auto* real = error.get_ptr<const double*>()) linears.push_back({name, *real});
  }
  return html_section(
             "Weight error by layer and projection",
             "‖quantized − source‖ / ‖source‖ in percent, after any transform. The solver adds to it, to lower "
             "the outputs' error. A cell of experts shows the worst; point at one for its name.",
             ErrorMap(linears).draw()) +
         html_section("Worst linears", {}, worst_linears(linears));
}

}  // namespace tare
