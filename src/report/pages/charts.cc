#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>
#include <set>

#include "base/error.h"
#include "base/name_pattern.h"
#include "pipeline/compare/candidates.h"
#include "report/pages/render.h"

namespace tare {
namespace {

struct NamedError {
  std::string_view name;
  double error = 0;
};

struct MapCell {
  NamedError worst;
  double best = 0;
  int64_t count = 0;
};

struct MapRow {
  std::string pattern;
  std::map<int64_t, MapCell> cells;  // The key is the layer.
};

// A linear without a layer number, or one beyond the last row, is only counted in `left_out`.
std::vector<MapRow> map_rows(const std::vector<NamedError>& linears, int64_t& left_out) {
  constexpr size_t kMostRows = 64;
  std::vector<MapRow> rows;
  for (const NamedError& linear : linears) {
    const NamePattern pattern(linear.name);
    auto row = std::ranges::find(rows, pattern.text, &MapRow::pattern);
    if (pattern.layer < 0 || (row == rows.end() && rows.size() == kMostRows)) {
      ++left_out;
      continue;
    }
    if (row == rows.end()) row = rows.insert(row, {pattern.text});
    MapCell& cell = row->cells.try_emplace(pattern.layer, MapCell{linear, linear.error}).first->second;
    if (linear.error > cell.worst.error) cell.worst = linear;
    cell.best = std::min(cell.best, linear.error);
    ++cell.count;
  }
  return rows;
}

// Gives "model.layers.*." if every row starts with that and has more after it.
std::string shared_prefix(const std::vector<MapRow>& rows) {
  const std::string prefix = rows[0].pattern.substr(0, rows[0].pattern.find('*') + 2);
  const auto has_it = [&](const MapRow& row) { return row.pattern.starts_with(prefix) && row.pattern != prefix; };
  return std::ranges::all_of(rows, has_it) ? prefix : "";
}

void add_grid(const std::vector<MapRow>& rows, Json& map) {
  constexpr int kShades = 8;  // The style sheet has the classes s0 to s7, from light to dark.
  std::set<int64_t> layers;
  std::set<double> errors;
  for (const MapRow& row : rows) {
    for (const auto& [layer, cell] : row.cells) {
      layers.insert(layer);
      errors.insert(cell.worst.error);
    }
  }
  const double least = *errors.begin();
  const double most = *errors.rbegin();
  const bool roomy = layers.size() <= 24;  // The cells then have room for their figures.
  const std::string prefix = shared_prefix(rows);
  map.update(JsonObject{{"least", least}, {"most", most}, {"roomy", roomy}, {"decimals", most < 0.05 ? 2 : 1}});
  map["prefix"] = printable(prefix, 60);
  for (int64_t first = 0, step = roomy ? 1 : 4; first < std::ssize(layers); first += step) {
    map["heads"].push_back(
        JsonObject{{"layer", *std::next(layers.begin(), first)}, {"span", std::min(step, std::ssize(layers) - first)}});
  }
  for (const MapRow& row : rows) {
    JsonArray cells(layers.size());
    for (const auto& [layer, cell] : row.cells) {
      const int shade = most > least ? static_cast<int>(kShades * (cell.worst.error - least) / (most - least)) : 0;
      cells[std::distance(layers.begin(), layers.find(layer))] = JsonObject{{"shade", std::min(shade, kShades - 1)},
                                                                            {"name", printable(cell.worst.name)},
                                                                            {"worst", cell.worst.error},
                                                                            {"best", cell.best},
                                                                            {"count", cell.count}};
    }
    map["rows"].push_back(JsonObject{{"name", printable(row.pattern.substr(prefix.size()), 60)}, {"cells", cells}});
  }
}

}  // namespace

Json error_map(const Field& report) {
  std::vector<NamedError> linears;
  const Field errors = report["weight_errors"];
  for (const auto& member : errors.json().items()) {
    if (member.value().is_number_float()) linears.push_back({member.key(), member.value().get<double>()});
  }
  int64_t left_out = 0;
  const std::vector<MapRow> rows = map_rows(linears, left_out);
  Json map = JsonObject{{"rows", Json()}, {"worst", Json()}, {"left_out", left_out}};
  if (!rows.empty()) add_grid(rows, map);
  std::ranges::stable_sort(linears, std::greater(), &NamedError::error);
  for (const auto& [name, error] : linears | std::views::take(10)) {
    const double share = error > 0 ? error / linears[0].error : 0;
    map["worst"].push_back(JsonObject{{"name", printable(name)}, {"error", error}, {"share", share}});
  }
  return map;
}

Json kl_plot(const Field& report) {
  constexpr int64_t kLeft = 64;
  constexpr int64_t kRight = 800;  // Labels stand to the right of their points, and the widest must fit beyond this.
  constexpr int64_t kTop = 24;
  constexpr int64_t kLineHeight = 17;
  // A KL below 1e-7 is the noise of F32, and may be 0 or negative.
  const auto log_kl = [](const Field& row) { return std::log10(std::max(row["kl"].number(), 1e-7)); };
  std::vector<Field> rows = report["candidates"].items();
  std::erase_if(rows, [](const Field& row) { return !row["kl"].present(); });
  if (rows.empty()) return {};
  std::ranges::stable_sort(rows, std::greater(), log_kl);

  // Size is linear from 0, and KL is logarithmic over whole decades.
  const double source_size = report["source"]["total_size"].number();
  double largest = 1.04 * source_size;
  for (const Field& row : rows) largest = std::max(largest, 1.04 * row["total_size"].number());
  const int highest = static_cast<int>(std::floor(log_kl(rows.front()))) + 1;
  const int lowest = static_cast<int>(std::floor(log_kl(rows.back())));
  const int64_t height = std::max<int64_t>(340, kLineHeight * (std::ssize(rows) + 1));
  const auto x_of = [&](double size) { return kLeft + std::lround((kRight - kLeft) * size / largest); };
  const auto y_of = [&](double decade) {
    return kTop + std::lround(static_cast<double>(height) * (highest - decade) / (highest - lowest));
  };
  Json plot = JsonObject{{"left", kLeft}, {"right", kRight}, {"top", kTop}, {"bottom", kTop + height}};
  plot.update(JsonObject{
      {"source_x", x_of(source_size)}, {"limit", kTolerableKl}, {"limit_y", y_of(std::log10(kTolerableKl))}});
  for (int decade = lowest; decade <= highest; ++decade) {
    plot["kl_lines"].push_back(JsonObject{{"y", y_of(decade)}, {"label", fmt::format("{:g}", std::pow(10.0, decade))}});
  }
  double step = std::pow(10.0, std::floor(std::log10(largest)));
  step /= largest < 2 * step ? 5 : 1;
  step /= largest < 4 * step ? 2 : 1;
  for (int tick = 0; tick * step <= largest; ++tick) {
    const std::string label = tick == 0 ? "0" : format_size(std::llround(tick * step));
    plot["size_lines"].push_back(JsonObject{{"x", x_of(tick * step)}, {"label", label}});
  }
  // Schemes often tie in both size and KL, so each label gets a line of its own: as near to its point as it can be,
  // while those that follow still fit below it.
  int64_t label_y = kTop - kLineHeight;
  int64_t following = std::ssize(rows);
  for (const Field& row : rows) {
    const int64_t y = y_of(log_kl(row));
    label_y =
        std::min(std::max(y, label_y + kLineHeight), kTop + height - (kLineHeight / 2) - (--following * kLineHeight));
    plot["points"].push_back(JsonObject{{"name", row["algo"].string()},
                                        {"native", row["native"].boolean_or(false)},
                                        {"x", x_of(row["total_size"].number())},
                                        {"y", y},
                                        {"label_y", label_y}});
  }
  return plot;
}

}  // namespace tare
