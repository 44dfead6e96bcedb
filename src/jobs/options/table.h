// The one table of options. The command line and its help, the command that repeats a run, the check that a resumed run
// has the same options, and Python's keyword arguments are all made from it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "tare/tare.h"

namespace tare {

// One option, bound to its field in one of tare.h's structs. An empty or zero field stands for the default.
struct Option {
  using Strings = std::vector<std::string>;
  using Target = std::variant<bool*, int*, int64_t*, uint64_t*, std::optional<int64_t>*, double*,
                              std::optional<double>*, std::string*, Strings*>;

  enum class Syntax : uint8_t {
    kPlain,       // The flag is repeated for each item of a list.
    kCommaList,   // The items have commas between them.
    kCountOrAll,  // "all" stands for kAllSamples.
    kOwnFlags,    // Each item is FIELD=VALUE, and is given as --FIELD VALUE.
  };

  // Whether `quantize` and `convert` resume a run that had another value.
  enum class Resuming : uint8_t {
    kMustMatch,
    kMustMatchInAnyCase,
    kFree,  // It does not shape the output, or what it names is compared by its contents.
  };

  std::string_view name;  // A flag, such as "--kv-cache", or a positional argument, such as "MODEL".
  Target target;
  std::string_view placeholder;  // Stands for the value in the help.
  std::string help;
  Resuming resuming = Resuming::kMustMatch;
  Syntax syntax = Syntax::kPlain;
  int64_t least = 1;         // A number may be zero only if this is 0. Whole numbers may be -1 if this is.
  std::string_view example;  // An error suggests this value for a real number.
  std::string_view alias;
  std::string_view group;  // The heading that it has in the help.

  bool is_positional() const { return !name.starts_with("--"); }
  // Python's name for it, such as "kv_cache".
  std::string keyword() const;
  // The values as they would be typed. The default has none, and a flag that is set has an empty one.
  Strings values() const;
};

using OptionTable = std::vector<Option>;

// The rows point into `options`, and come in the order of the repeated command.
OptionTable option_table(QuantizeOptions& options);
OptionTable option_table(CompareOptions& options);
OptionTable option_table(InspectOptions& options);
OptionTable option_table(VerifyOptions& options);
OptionTable option_table(ConvertOptions& options);
OptionTable option_table(EvaluateOptions& options);
OptionTable option_table(GenerateOptions& options);
OptionTable option_table(BuildOptions& options);

inline constexpr std::string_view kCommonOptionsGroup = "COMMON OPTIONS";

}  // namespace tare
