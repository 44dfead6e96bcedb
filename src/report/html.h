// Pages that are one file, with no script. Text becomes markup only by being escaped, so no name can add any.
#pragma once

#include <fmt/format.h>

#include <concepts>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace tare {

class Html {
  template <class Arg>
  using Markup = std::conditional_t<true, const std::string&, Arg>;  // One for each argument.

 public:
  Html() = default;
  // The result is safe between tags, and in an attribute in double quotes.
  Html(std::string_view text);
  Html(const std::string& text) : Html(std::string_view(text)) {}
  Html(const char* text) : Html(std::string_view(text)) {}
  Html(std::integral auto number) : markup_(std::to_string(number)) {}

  // The pattern is markup, and has to be a constant. Each argument that is not Html yet is escaped.
  template <class... Args>
  static Html of(fmt::format_string<Markup<Args>...> pattern, const Args&... args) {
    Html html;
    html.markup_ = fmt::format(pattern, Html(args).markup()...);
    return html;
  }

  Html& operator+=(const Html& more) {
    markup_ += more.markup_;
    return *this;
  }
  friend Html operator+(Html first, const Html& second) { return first += second; }

  bool empty() const { return markup_.empty(); }
  const std::string& markup() const { return markup_; }

 private:
  std::string markup_;
};

// The style sheet has the classes s0 to s7, from light to dark.
inline constexpr int kShades = 8;

using HtmlRow = std::vector<Html>;

// Each of these is empty if it has nothing to show.
Html html_section(std::string_view title, const Html& note, const Html& body);
Html html_table(const HtmlRow& head, const std::vector<HtmlRow>& rows);

// `share` of a whole bar's length, from 0 to 1.
Html html_bar(double share, int shade = 5);

// How every page that this command writes starts.
std::string page_start(std::string_view command);
std::string html_page(std::string_view command, std::string_view title, const Html& body);

}  // namespace tare
