#include "layouts/gguf/pieces.h"

#include <algorithm>
#include <array>

#include "base/lists.h"

namespace tare {

std::unordered_map<std::string, MatrixSpec> parameter_matrices(const Inventory& inventory, const GgufModel& model) {
  std::unordered_map<std::string, MatrixSpec> matrices;
  for (const Site& site : inventory.sites) {
    for (const MatrixSpec& linear : site.linears) matrices.emplace(linear.weight_name(), linear);
  }
  for (const auto& parameter : inventory.parameters) {
    const int64_t rows = parameter.shape.empty() ? 1 : parameter.shape[0];
    matrices.try_emplace(parameter.name, parent_of(parameter.name), rows, element_count(parameter.shape) / rows);
  }
  for (const GgufEntry& entry : model.entries) {
    for (const GgufPiece& piece : entry.pieces) {
      MatrixSpec& matrix = matrices.at(piece.tensor);
      if (piece.cols > 0) matrix = {matrix.module, matrix.rows * matrix.cols / piece.cols, piece.cols};
    }
  }
  return matrices;
}

bool PieceRun::is_in_order() const {
  return std::ranges::adjacent_find(rows, [](int64_t row, int64_t next) { return next != row + 1; }) == rows.end();
}

std::vector<PieceRun> runs_holding(const GgufPiece& piece, Range rows) {
  std::vector<PieceRun> runs;
  const int64_t end = piece.row_of ? piece.rows : std::min(piece.rows, rows.end());
  for (int64_t own = piece.row_of ? 0 : rows.first; own < end; ++own) {
    const int64_t row = piece.row_of ? piece.row_of(own) : own;
    if (row < rows.first || row >= rows.end()) continue;
    if (runs.empty() || runs.back().first + runs.back().count() != own) runs.push_back({own});
    runs.back().rows.push_back(row - rows.first);
  }
  return runs;
}

std::optional<DType> float_type_of(const GgmlType& type) {
  const std::optional<DType> dtype = find_dtype(type.name);
  return dtype && is_plain_float(*dtype) ? dtype : std::nullopt;
}

std::string scale_tensor_name(const std::string& weights) { return parent_of(weights) + ".scale"; }

bool applies_tensor_scale(const std::string& architecture, const GgufEntry& entry) {
  constexpr auto kArchitectures = std::to_array<std::string_view>(
      {"llama", "qwen3", "qwen3moe", "qwen35", "qwen35moe", "gemma4", "nemotron_h", "nemotron_h_moe"});
  constexpr auto kModules = std::to_array<std::string_view>(
      {"attn_q", "attn_k", "attn_v", "attn_output", "attn_qkv", "attn_gate", "ffn_gate", "ffn_up", "ffn_down",
       "ffn_gate_shexp", "ffn_up_shexp", "ffn_down_shexp", "ffn_gate_exps", "ffn_up_exps", "ffn_down_exps", "ssm_in",
       "ssm_out", "ssm_alpha", "ssm_beta"});
  return contains(kArchitectures, architecture) && contains(kModules, leaf_of(parent_of(entry.name))) &&
         std::ssize(entry.pieces) == (entry.shape.size() > 2 ? entry.shape[0] : 1);
}

}  // namespace tare
