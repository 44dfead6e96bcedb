#pragma once

#include <cstdint>
#include <string_view>

namespace tare {

// The most memory that a job may hold.
class MemoryBudget {
 public:
  // Zero takes the machine's memory or the container's limit, whichever is less.
  explicit MemoryBudget(int64_t bytes);

  // What is left for data that could also spill to disk, beside the `needed` bytes that cannot. An Error if those
  // alone are too many.
  int64_t spare_after(int64_t needed, std::string_view or_else = "use shorter windows") const;
  // The same for weights, which would be read again for every token, and so get more of what is left.
  int64_t room_for_weights(int64_t needed) const;

 private:
  bool chosen_;
  int64_t limit_;
};

}  // namespace tare
