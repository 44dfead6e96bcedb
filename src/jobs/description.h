// What `inspect` says.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "engines/claims.h"
#include "eval/references.h"
#include "layouts/checkpoint.h"
#include "plan/recipe.h"
#include "report/report_parts.h"
#include "tare/tare.h"

namespace tare {

// Empty if it quantizes no weights.
std::string quant_algo_of(const Declaration& declaration);

class Description : public ReportParts {
 public:
  Description(const std::string& path, std::string_view kind, std::string_view in_words);

  void add_model(const Field& config);
  void add_declaration(const Declaration& declaration);
  void add_recipe(const Recipe& recipe);
  void add_references(const ReferenceTable& table);
  // For tensors that no config describes.
  void add_guessed_layout(std::span<const TensorInfo> tensors);
  void add_floats() { add_layout(plain_layout()); }
  // `bytes` is negative if it is not known.
  void add_storage(int64_t tensors, int64_t shards, int64_t bytes);
  void add_types(std::span<const TensorInfo> tensors);
  void add_weights(const Checkpoint& checkpoint);
  void add_engines(const Claims& claims);
  void warn(std::string warning) { warnings_.push_back(std::move(warning)); }

  Report report() const;

 private:
  void add_layout(const Layout& layout);
  void add_cache(const CacheScheme* cache);
  void add_names(std::string_view label, const std::vector<std::string>& names);

  std::vector<std::string> warnings_;
};

}  // namespace tare
