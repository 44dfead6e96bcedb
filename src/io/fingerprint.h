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
  // Adds a model's weights, index and configs: their names, their sizes and samples of their bytes. A copy of the
  // folder gives the same fingerprint.
  void add_contents(const Path& folder);
  // Adds the same and the files' modification times, which reveal a change between the sampled bytes.
  void add_model(const Path& folder);
  // Adds every byte of a file, in pieces of 4 MiB. Stored reports depend on that size.
  void add_file(const Path& path);

  const std::string& hex() const { return hex_; }

 private:
  std::string hex_;
};

}  // namespace tare
