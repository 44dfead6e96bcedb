// Runs a command, and prints its progress, its warnings and its result or error.
#include <fmt/format.h>
#include <sys/resource.h>
#include <unistd.h>

#include <chrono>
#include <cmath>
#include <csignal>
#include <cstdio>
#include <new>
#include <set>
#include <span>

#include "base/error.h"
#include "base/ranks.h"
#include "base/sizes.h"
#include "cli/arguments.h"
#include "io/json.h"
#include "report/summary.h"

namespace tare {
namespace {

// Shows progress on standard error: one line that is rewritten on a terminal, and a line now and then in a log.
class ProgressLine {
 public:
  void show(const ProgressUpdate& update) {
    using namespace std::chrono_literals;
    if (update.fraction >= 1) return clear();
    if (Clock::now() - last_shown_ < (terminal_ ? 100ms : 5000ms)) return;
    last_shown_ = Clock::now();
    const std::string left =
        update.seconds_left < 0 ? "" : fmt::format(", {} left", format_duration(update.seconds_left));
    const std::string line =
        fmt::format("{}: {:.0f}%{}", printable(update.task, 52), std::floor(100 * update.fraction), left);
    std::fputs((terminal_ ? "\r" + line + "\x1b[K" : line + "\n").c_str(), stderr);
    visible_ = terminal_;
  }

  void clear() {
    if (visible_) std::fputs("\r\x1b[K", stderr);
    visible_ = false;
  }

 private:
  using Clock = std::chrono::steady_clock;

  bool terminal_ = ::isatty(STDERR_FILENO) != 0;
  bool visible_ = false;
  Clock::time_point last_shown_ = Clock::now();
};

void print_result(const std::string& text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0) return;
  throw Error({.fault = Fault::kMachine, .file = "standard output", .cause = "cannot write to it"});
}

// A model's control characters must not drive a terminal.
void print_generated(std::string_view text) {
  if (::isatty(STDOUT_FILENO) == 0) return print_result(std::string(text));
  std::string shown;
  while (!text.empty()) {
    const std::string_view plain = text.substr(0, text.find_first_of("\n\t"));
    shown += printable(plain, text.size());
    shown += text.substr(plain.size(), 1);
    text.remove_prefix(std::min(plain.size() + 1, text.size()));
  }
  print_result(shown);
}

void print_message(std::string_view kind, std::string_view text) {
  std::fputs(fmt::format("{}: {}\n", kind, text).c_str(), stderr);
}

int run(const Invocation& invocation, ProgressLine& line) {
  if (!invocation.run) {
    print_result(invocation.text);
    return 0;
  }
  if (invocation.shares_work) join_ranks();
  ProgressSink progress;
  if (!invocation.quiet && world().leads()) progress = [&](const ProgressUpdate& update) { line.show(update); };
  const bool streams = invocation.streams && !invocation.json;
  std::set<std::string> said;
  const WarningSink warn = [&, leads = world().leads()](std::string_view warning) {
    line.clear();
    if (leads && said.emplace(warning).second) print_message("warning", printable(warning, 2000));
  };
  const Report report = invocation.run(progress, warn, streams ? print_generated : TextSink());
  line.clear();
  leave_ranks();
  if (!world().leads()) return 0;
  if (streams) print_result("\n");
  for (const std::string& warning : report.warnings) warn(warning);
  if (!streams) print_result(invocation.json ? report.json + "\n" : report.summary);
  if (streams && !invocation.quiet) std::fputs(report.summary.c_str(), stderr);
  return report.passed ? 0 : 1;
}

// Whether --json is among arguments that may not parse.
bool asks_for_json(int count, char** arguments) {
  for (const std::string_view word : std::span(arguments, count)) {
    if (word == "--") break;
    if (word == "--json") return true;
  }
  return false;
}

// Returns an error as --json prints it. Bytes that are not UTF-8 become U+FFFD.
std::string error_json(const Problem& problem) {
  // Any path fits, but a cause may quote a line of any length.
  const auto text = [](const std::string& part) {
    constexpr size_t kLongest = 8192;
    return part.size() <= kLongest ? part : printable(part, kLongest);
  };
  const JsonObject error{{"file", text(problem.file)},
                         {"place", text(problem.place)},
                         {"cause", text(problem.cause)},
                         {"remedy", text(problem.remedy)}};
  return dump_json(Json(JsonObject{{"report_version", kReportVersion}, {"error", error}}), 2);
}

int exit_code(int count, char** arguments) {
  ProgressLine line;
  // This stands if the arguments do not parse.
  Invocation invocation{.shares_work = true, .json = asks_for_json(count, arguments)};
  const auto fail = [&](const Error& error) {
    line.clear();
    print_message("error", error.what());
    if (invocation.json && (!invocation.shares_work || claim_failure_report())) {
      // Standard error has the message, and standard output may be what failed.
      std::puts(error_json(error.problem()).c_str());
      std::fflush(stdout);
    }
    const int code = static_cast<int>(error.problem().fault);
    abort_ranks(code);
    return code;
  };
  try {
    invocation = parse_arguments(count, arguments);
    return run(invocation, line);
  } catch (const Error& error) {
    return fail(error);
  } catch (const std::bad_alloc&) {
    return fail(
        Error({.fault = Fault::kMachine, .cause = "out of memory", .remedy = "set --max-memory below what is free"}));
  } catch (const std::exception& error) {
    return fail(
        Error({.fault = Fault::kMachine, .cause = error.what(), .remedy = "this is a bug in tare; please report it"}));
  }
}

}  // namespace
}  // namespace tare

int main(int count, char** arguments) {
  // Every shard of a source stays open, and there may be more than the usual soft limit of 1,024.
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
  std::signal(SIGXFSZ, SIG_IGN);  // A limit on file size then fails the write, as a full disk does.
  return tare::exit_code(count, arguments);
}
