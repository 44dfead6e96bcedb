// What a checkpoint's config files say of its quantization.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/error.h"
#include "formats/scheme.h"
#include "io/field.h"
#include "plan/pattern.h"

namespace tare {

class Layout;

struct SchemeGroup {
  Scheme scheme;
  std::vector<std::string> targets;  // Names of modules, or "re:" patterns; empty for every linear.
  std::string variant;               // Where the layout has several ways to store the scheme.
};

// One file's account.
struct Declaration {
  const Layout* layout = nullptr;
  std::string file;
  std::vector<SchemeGroup> groups;
  const CacheScheme* cache = nullptr;
  // As written; engines differ in how they read them. gptq's are regular expressions, and get "re:" in front.
  std::vector<std::string> exclusions;
  bool states_group_size = true;
  bool says_mixed = false;              // It calls itself MIXED_PRECISION, even if it lists only one scheme.
  bool restated = false;                // The next declaration says the same in compressed-tensors' terms.
  std::string producer;                 // Empty if it is not given.
  std::vector<Problem> unsupported;     // Sound settings, as far as tare can tell, that it does not implement.
  std::vector<Problem> contradictions;  // Of settings that tare does not follow, with those that it does.

  // Runs `read`, and files what it refuses under `unsupported`.
  void attempt(const std::function<void()>& read);
  // Merges it into a group with the same scheme.
  void add(SchemeGroup group);
};

// Returns the name of its one scheme, or MIXED_PRECISION. Empty if it quantizes no weights.
std::string quant_algo_of(const Declaration& declaration);

// Of a whole config.json, hf_quant_config.json or quantize_config.json. None if it describes no quantization; an Error
// if it is of a layout that tare does not know.
std::optional<Declaration> read_declaration(const Field& file);

// From each such file of a checkpoint, the one that tare follows first. Empty for floats.
std::vector<Declaration> read_declarations(const Path& folder, const Field& config);

// Complains of each that names other formats than the first does. Exclusions are not compared.
void check_agreement(std::span<const Declaration> declarations, const Complain& complain);

// Finds the group that a linear's name puts it in, whatever the exclusions say.
class GroupFinder {
 public:
  explicit GroupFinder(const Declaration& declaration);
  GroupFinder(const GroupFinder&) = delete;
  GroupFinder& operator=(const GroupFinder&) = delete;
  ~GroupFinder() = default;

  // Null if there is none. The longest name that matches counts, then the first expression, then a group of all.
  const SchemeGroup* find(const std::string& module) const;

 private:
  std::vector<Pattern> patterns_;
  std::vector<const SchemeGroup*> groups_;  // One per pattern.
  PatternIndex index_;
  const SchemeGroup* of_the_rest_ = nullptr;
};

}  // namespace tare
