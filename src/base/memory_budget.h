#pragma once

#include <cstdint>
#include <string_view>

namespace tare {

// The most memory that a job may hold.
class MemoryBudget {
 public:
  // Zero takes the machine's memory or the container's limit, whichever is less.
  explicit MemoryBudget(int64_t bytes);

  bool covers(int64_t needed) const { return needed <= limit_; }
  // Returns the bytes left for data that could also spill to disk, beside the `needed` bytes that cannot. It throws if
  // those alone exceed the budget, with `or_else` in the remedy.
  int64_t spare_after(int64_t needed, std::string_view or_else = "use shorter windows") const;
  // Does the same for weights. They get a larger share, since any that do not fit are read again for every token.
  int64_t room_for_weights(int64_t needed) const;

 private:
  bool chosen_;
  int64_t limit_;
};

}  // namespace tare
