// What the blocks remember of one sequence: KV caches and recurrent states. A copy is a fork.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>

namespace tare {

class SequenceState {
 public:
  // `reach` is the length that the sequence may grow to. Some kinds of RoPE choose their frequencies by that.
  explicit SequenceState(int64_t reach) : reach_(reach) {}
  SequenceState(const SequenceState& other);
  SequenceState(SequenceState&&) = default;
  SequenceState& operator=(const SequenceState&) = delete;
  SequenceState& operator=(SequenceState&&) = default;
  ~SequenceState() = default;

  int64_t reach() const { return reach_; }
  int64_t length() const { return length_; }
  int64_t settled() const { return settled_; }

  // Promises that the sequence will not be rolled back below `length`, which may include the tokens of the coming pass.
  void settle(int64_t length) { settled_ = std::max(settled_, length); }
  // Call this after every block has seen the tokens.
  void advance(int64_t tokens) { length_ += tokens; }
  void roll_back(int64_t length);

  // Returns a block's own part, which is any copyable value with truncate(length). The first call makes it from the
  // arguments.
  template <class Kind, class... Arguments>
  Kind& of(const std::string& module, const Arguments&... arguments) {
    std::unique_ptr<AnyPart>& part = parts_[module];
    if (!part) part = std::make_unique<Part<Kind>>(Kind(arguments...));
    return static_cast<Part<Kind>&>(*part).kind;
  }

 private:
  struct AnyPart {
    virtual ~AnyPart() = default;
    virtual std::unique_ptr<AnyPart> fork() const = 0;
    virtual void truncate(int64_t length) = 0;
  };

  template <class Kind>
  struct Part final : AnyPart {
    Kind kind;

    explicit Part(Kind value) : kind(std::move(value)) {}
    std::unique_ptr<AnyPart> fork() const override { return std::make_unique<Part>(kind); }
    void truncate(int64_t length) override { kind.truncate(length); }
  };

  int64_t reach_;
  int64_t length_ = 0;
  int64_t settled_ = 0;
  std::map<std::string, std::unique_ptr<AnyPart>> parts_;
};

}  // namespace tare
