#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

#include "base/file.h"

namespace tare {

// Tells whether a job's inputs are those of an earlier run.
class Fingerprint {
 public:
  void add(std::span<const std::byte> bytes);
  void add(std::string_view text) { add(std::as_bytes(std::span(text))); }
  // By its real path, its size and the time of its last change.
  void add_file(const Path& path);
  // Its weights and configs.
  void add_model(const Path& folder);

  const std::string& hex() const { return hex_; }

 private:
  std::string hex_;
};

}  // namespace tare
