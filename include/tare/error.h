#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace tare {

// Who has to act. The value is the program's exit code.
enum class Fault : std::uint8_t {
  kInput = 2,    // A file or an option is wrong.
  kMachine = 3,  // The disk, the memory or the network failed.
};

struct Problem {
  Fault fault = Fault::kInput;
  std::string file;   // Empty where no file is at fault.
  std::string place;  // A tensor, key, line or option.
  std::string cause;
  std::string remedy;
};

// What every failure that a caller can mend is thrown as. what() is "file: place: cause\n  fix: remedy".
class Error : public std::runtime_error {
 public:
  explicit Error(Problem problem);
  const Problem& problem() const { return problem_; }

 private:
  Problem problem_;
};

}  // namespace tare
