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

// A Hadamard rotation that engines apply at run time to the inputs or the outputs of some linears.
struct OnlineRotation {
  std::string name;                  // Its matrices are stored under this name and the side.
  std::vector<std::string> targets;  // As in SchemeGroup.
  std::vector<std::string> ignored;
  bool on_outputs = false;
  bool inverse = false;
  int64_t size = 0;  // It rotates each run of this many channels, or all of them if 0.
};

// The quantization that one config file declares.
struct Declaration {
  const Layout* layout = nullptr;
  std::string file;
  std::vector<SchemeGroup> groups;
  const CacheScheme* cache = nullptr;
  bool cache_per_head = false;  // The cache's scales may be one for each head.
  bool rounds_queries = false;  // Queries are rounded as the cache is, with scales of their own.
  std::vector<OnlineRotation> rotations;
  bool changes_basis = false;  // A transform that tare cannot undo lies between the weights and their source's.
  // These are kept as written, since engines read them differently. Regular expressions have "re:" in front.
  std::vector<std::string> exclusions;
  bool states_group_size = true;
  bool says_mixed = false;           // It calls itself MIXED_PRECISION, even if it lists only one scheme.
  bool restated = false;             // The next declaration says the same in compressed-tensors' terms.
  std::string mix;                   // This is the name that a GGUF file gives its choice of types, or is empty.
  std::string producer;              // Empty if it is not given.
  std::string dialect;               // If not empty, it names a form of the layout for which engines have other code.
  std::vector<Problem> unsupported;  // Settings that may be sound, but that tare does not implement.
  std::vector<Problem> contradictions;      // Settings that tare ignores, and that contradict the ones it follows.
  std::vector<std::string> unread_targets;  // These modules have a scheme that is among the unsupported settings.
  std::vector<Problem> unemulated;          // With these settings tare decodes the weights, but cannot run the model.
  std::string unwritten;  // If not empty, it names something that tare reads, and that no layout of codes would keep.

  // Runs `read`, and records any Error that it throws in `unsupported`, and `targets` as unread.
  void attempt(const std::function<void()>& read, const std::vector<std::string>& targets = {});
  // Sets `unwritten`, and `dialect` too, since the engines' rules cover only what tare writes.
  void only_reads(const std::string& what);
  // Adds a setting to `unemulated`.
  void cannot_run(const std::string& place, const std::string& cause);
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

  // The longest matching name wins, then the first regular expression, then a group of all linears. An embedding goes
  // to a group that names its class before that. May be null.
  const SchemeGroup* find(const std::string& module) const;

 private:
  std::vector<Pattern> patterns_;
  std::vector<const SchemeGroup*> groups_;  // One per pattern; null for an unread target.
  PatternIndex index_;
  const SchemeGroup* of_the_rest_ = nullptr;
  std::optional<const SchemeGroup*> of_embeddings_;
};

}  // namespace tare
