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
  std::string variant;               // Picks one of the layout's ways to store the scheme.
};

// The quantization that one config file declares.
struct Declaration {
  const Layout* layout = nullptr;
  std::string file;
  std::vector<SchemeGroup> groups;
  const CacheScheme* cache = nullptr;
  // These are kept as written, since engines read them differently. Regular expressions have "re:" in front.
  std::vector<std::string> exclusions;
  bool states_group_size = true;
  bool says_mixed = false;           // It calls itself MIXED_PRECISION, even if it lists only one scheme.
  bool restated = false;             // The next declaration says the same in compressed-tensors' terms.
  std::string producer;              // Empty if it is not given.
  std::string dialect;               // If not empty, it names a form of the layout for which engines have other code.
  std::vector<Problem> unsupported;  // Settings that may be sound, but that tare does not implement.
  std::vector<Problem> contradictions;  // Settings that tare ignores, and that contradict the ones it follows.

  // Runs `read`, and records any Error that it throws in `unsupported`.
  void attempt(const std::function<void()>& read);
  // Adds a group, merged into an earlier one if that has the same scheme.
  void add(SchemeGroup group);
};

// Returns the name of its one scheme, or MIXED_PRECISION. Empty if it quantizes no weights.
std::string quant_algo_of(const Declaration& declaration);

// Reads a whole config file. Returns none if it describes no quantization, and throws for an unknown layout.
std::optional<Declaration> read_declaration(const Field& file);

// Reads each config file of a checkpoint. The one that tare follows comes first, and a float model has none.
std::vector<Declaration> read_declarations(const Path& folder, const Field& config);

// Complains of each declaration whose formats differ from the first one's. Exclusions are not compared.
void check_agreement(std::span<const Declaration> declarations, const Complain& complain);

// Finds the group that a linear's name puts it in, whatever the exclusions say.
class GroupFinder {
 public:
  explicit GroupFinder(const Declaration& declaration);
  GroupFinder(const GroupFinder&) = delete;
  GroupFinder& operator=(const GroupFinder&) = delete;

  // The longest matching name wins, then the first regular expression, then a group of all linears. May be null.
  const SchemeGroup* find(const std::string& module) const;

 private:
  std::vector<Pattern> patterns_;
  std::vector<const SchemeGroup*> groups_;  // One per pattern.
  PatternIndex index_;
  const SchemeGroup* of_the_rest_ = nullptr;
};

}  // namespace tare
