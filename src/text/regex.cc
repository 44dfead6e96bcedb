#include "text/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <fmt/format.h>
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <new>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/sizes.h"
#include "text/unicode.h"
#include "text/unsupported.h"

namespace tare {
namespace {

template <auto Release>
struct Releaser {
  void operator()(auto* object) const { Release(object); }
};
template <class T, auto Release>
using Owned = std::unique_ptr<T, Releaser<Release>>;
using Code = Owned<pcre2_code, pcre2_code_free>;

// This reserves only address space, until a repeated group on a long run needs it.
constexpr int64_t kLargestStack = 256 * kMiB;
// Real patterns go back over a run of letters or spaces a few times. One that does far more is stopped.
constexpr size_t kFreeSteps = 10'000'000;
constexpr size_t kStepsPerByte = 64;

// What a search writes to.
struct Workspace {
  Owned<pcre2_match_data, pcre2_match_data_free> match{pcre2_match_data_create(1, nullptr)};
  Owned<pcre2_match_context, pcre2_match_context_free> context{pcre2_match_context_create(nullptr)};
  Owned<pcre2_jit_stack, pcre2_jit_stack_free> stack{pcre2_jit_stack_create(32 * kKiB, kLargestStack, nullptr)};

  Workspace() {
    if (!match || !context) throw std::bad_alloc();
    pcre2_jit_stack_assign(context.get(), nullptr, stack.get());
    pcre2_set_heap_limit(context.get(), kLargestStack / kKiB);
  }
};

PCRE2_SPTR units_of(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.empty() ? "" : text.data()); }

Code compile(std::string_view pattern, int& error) {
  constexpr uint32_t kOptions =
      PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_ALT_EXTENDED_CLASS | PCRE2_NEVER_BACKSLASH_C;
  const Owned<pcre2_compile_context, pcre2_compile_context_free> context(pcre2_compile_context_create(nullptr));
  if (!context) throw std::bad_alloc();
  pcre2_set_newline(context.get(), PCRE2_NEWLINE_LF);
  size_t offset = 0;
  return Code(pcre2_compile(units_of(pattern), pattern.size(), kOptions, &error, &offset, context.get()));
}

std::string describe(int error) {
  std::array<char, 256> message{};
  pcre2_get_error_message(error, reinterpret_cast<PCRE2_UCHAR*>(message.data()), message.size());
  return message.data();
}

}  // namespace

struct Regex::Compiled {
  std::shared_ptr<pcre2_code> code;
  std::string pattern;
  std::string file;

  [[noreturn]] void fail(std::string_view what, int error) const {
    throw Error({.file = file,
                 .cause = fmt::format("the pattern {} {}: {}", printable(pattern, 80), what, describe(error)),
                 .remedy = std::string(kTokenizeYourself)});
  }

  // Returns the begin and end of the first match at or after `from`.
  std::optional<std::pair<size_t, size_t>> find(std::string_view text, size_t from) const {
    thread_local const Workspace workspace;
    const size_t steps = kFreeSteps + (kStepsPerByte * (text.size() - from));
    pcre2_set_match_limit(workspace.context.get(), std::min<size_t>(steps, INT32_MAX));
    const int result = pcre2_match(code.get(), units_of(text), text.size(), from, PCRE2_NO_UTF_CHECK,
                                   workspace.match.get(), workspace.context.get());
    if (result == PCRE2_ERROR_NOMATCH) return std::nullopt;
    if (result < 0) fail("is too costly on this text", result);
    const size_t* ends = pcre2_get_ovector_pointer(workspace.match.get());
    return std::pair(ends[0], ends[1]);
  }
};

Regex::Regex(std::string_view pattern, std::string file) {
  int error = 0;
  compiled_ = std::make_shared<Compiled>(compile(pattern, error), std::string(pattern), std::move(file));
  if (!compiled_->code) compiled_->fail("cannot be compiled", error);
  // Where executable memory is forbidden this fails, and the interpreter gives the same matches.
  pcre2_jit_compile(compiled_->code.get(), PCRE2_JIT_COMPLETE);
}

Regex Regex::literal(std::string_view text) {
  std::string pattern;
  for (; !text.empty(); text.remove_prefix(first_character(text).size())) {
    pattern += fmt::format("\\x{{{:X}}}", code_point(text));
  }
  return Regex(pattern);
}

bool Regex::is_valid(std::string_view pattern) {
  int error = 0;
  return compile(pattern, error) != nullptr;
}

bool Regex::matches(std::string_view text) const { return compiled_->find(text, 0).has_value(); }

void Regex::partition(std::string_view text, const Visitor& visit) const {
  if (text.empty()) return;
  std::optional<size_t> last_end;
  size_t from = 0;
  while (const auto match = compiled_->find(text, from)) {
    const auto [begin, end] = *match;
    if (end == last_end) {
      if (from == text.size()) break;
      from += first_character(text.substr(from)).size();
      continue;
    }
    const size_t gap = last_end.value_or(0);
    if (gap < begin) visit(text.substr(gap, begin - gap), false);
    visit(text.substr(begin, end - begin), true);
    last_end = from = end;
  }
  if (last_end != text.size()) visit(text.substr(last_end.value_or(0)), false);
}

}  // namespace tare
