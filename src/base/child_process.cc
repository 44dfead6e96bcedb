#include "base/child_process.h"

#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <system_error>
#include <utility>

namespace tare {

ChildProcess::ChildProcess(std::vector<std::string> words) {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw std::system_error(errno, std::generic_category());
  std::vector<char*> arguments(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) arguments[i] = words[i].data();
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO})
    ::posix_spawn_file_actions_adddup2(&actions, ends[1], stream);
  const int failure = ::posix_spawnp(&id_, arguments[0], &actions, nullptr, arguments.data(), environ);
  ::posix_spawn_file_actions_destroy(&actions);
  ::close(ends[1]);
  socket_ = ends[0];
  if (failure == 0) return;
  ::close(socket_);
  throw std::system_error(failure, std::generic_category());
}

ChildProcess::~ChildProcess() {
  if (id_ > 0) ::kill(id_, SIGKILL);
  ending_signal();
  ::close(socket_);
}

void ChildProcess::send_line(std::string line) const {
  line += '\n';
  for (std::string_view rest = line; !rest.empty();) {
    const ssize_t sent = TEMP_FAILURE_RETRY(::send(socket_, rest.data(), rest.size(), MSG_NOSIGNAL));
    if (sent < 0) return;
    rest.remove_prefix(sent);
  }
}

std::optional<std::string> ChildProcess::receive_line() {
  std::array<char, 16384> block{};
  size_t end = received_.find('\n');
  while (end == std::string::npos) {
    const ssize_t count = TEMP_FAILURE_RETRY(::recv(socket_, block.data(), block.size(), 0));
    if (count <= 0) return std::nullopt;
    received_.append(block.data(), count);
    end = received_.find('\n', received_.size() - count);
  }
  std::string line = std::exchange(received_, received_.substr(end + 1));
  line.resize(end);
  return line;
}

int ChildProcess::ending_signal() {
  int status = 0;
  if (const pid_t id = std::exchange(id_, 0); id > 0) TEMP_FAILURE_RETRY(::waitpid(id, &status, 0));
  return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
}

}  // namespace tare
