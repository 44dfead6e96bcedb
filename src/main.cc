#include <fmt/format.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <new>
#include <set>

#include "base/error.h"
#include "base/rank_failure.h"
#include "base/ranks.h"
#include "cli/arguments.h"
#include "cli/error_report.h"
#include "cli/progress_line.h"

namespace tare {
namespace {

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
