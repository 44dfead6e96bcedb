// What is known of how a checkpoint was made. Statistics cannot tell odd weights from damaged ones, but checksums can
// tell that the bytes are those that tare made from a source. Nothing is read until it is asked for.
#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>

#include "base/file.h"

namespace tare {

enum class Integrity : uint8_t {
  kUnknown,  // The folder has no checksums of tare's.
  kIntact,
  kAltered,
};

class Provenance {
 public:
  Provenance(Path report, std::function<Integrity()> check_integrity)
      : report_(std::move(report)), check_integrity_(std::move(check_integrity)) {}

  Integrity integrity();
  // Whether the files are as `quantize` left them. `convert` does not count, since it passes its source's faults on.
  bool is_own_quantization() { return record().has_value(); }
  // These three are false for any other checkpoint.
  bool is_transformed() { return record() && record()->transformed; }
  bool is_distilled() { return record() && record()->distilled; }
  bool warned(const std::string& warning) { return record() && record()->warnings.contains(warning); }
  // Whether `quantize` measured about this relative error in the module.
  bool measured(const std::string& module, double error);

 private:
  struct Record {
    bool transformed = false;
    bool distilled = false;
    std::set<std::string> warnings;
    std::unordered_map<std::string, double> errors;
  };

  const std::optional<Record>& record();

  Path report_;
  std::function<Integrity()> check_integrity_;
  std::optional<Integrity> integrity_;
  bool has_read_ = false;
  std::optional<Record> record_;
};

}  // namespace tare
