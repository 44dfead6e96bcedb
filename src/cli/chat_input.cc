#include "cli/chat_input.h"

#include <unistd.h>

#include <cstdio>
#include <memory>
#include <string>
#include <utility>

#include "base/error.h"
#include "base/sizes.h"
#include "io/text_file.h"

namespace tare {
namespace {

constexpr const char* kInputName = "standard input";

// Returns the text up to `end`, or nothing once the input is used up.
std::optional<std::string> read_turn(int end) {
  constexpr size_t kLongestTurn = 16 * kMiB;
  std::string bytes;
  for (int c = std::getchar(); c != EOF && c != end; c = std::getchar()) {
    bytes += static_cast<char>(c);
    if (bytes.size() <= kLongestTurn) continue;
    throw Error({.file = kInputName, .cause = "a turn is longer than the limit of 16 MiB", .remedy = "shorten it"});
  }
  if (bytes.empty() && (std::feof(stdin) != 0 || std::ferror(stdin) != 0)) return std::nullopt;
  std::string text = decode_text(kInputName, std::move(bytes));
  unify_line_ends(text);
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

}  // namespace

void read_turns_from_input(GenerateOptions& options) {
  if (options.prompt == "-") {
    options.prompt = read_turn(EOF).value_or("");
  } else if (options.prompt.empty()) {
    // An answer's line is ended only when more follows, since the program ends the last one.
    const auto is_in_line = std::make_shared<bool>(false);
    const auto print = options.on_text;
    const bool is_terminal = ::isatty(STDIN_FILENO) != 0;
    options.on_text = [=](std::string_view text) {
      *is_in_line = static_cast<bool>(print);
      if (print) print(text);
    };
    options.next_turn = [=] {
      const auto end_line = [&] {
        if (std::exchange(*is_in_line, false)) print("\n");
      };
      if (is_terminal) {
        end_line();
        std::fputs("> ", stderr);
      }
      std::optional<std::string> turn = read_turn('\n');
      while (turn && turn->empty() && !is_terminal) turn = read_turn('\n');
      if (turn) end_line();
      return turn;
    };
  }
}

}  // namespace tare
