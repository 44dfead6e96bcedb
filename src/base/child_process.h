// Runs another program, and exchanges lines with it.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tare {

// The child's three standard streams are one socket. It is killed when this object ends.
class ChildProcess {
 public:
  // The first word is the program, which is looked up in PATH. Failing to start it throws std::system_error.
  explicit ChildProcess(std::vector<std::string> words);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess();

  // A child that has ended takes nothing, which the next receive_line() shows.
  void send_line(std::string line) const;
  std::optional<std::string> receive_line();
  // Call this once no more lines come. It returns the signal that ended the child, or 0.
  int ending_signal();

 private:
  pid_t id_ = 0;
  int socket_ = -1;
  std::string received_;
};

}  // namespace tare
