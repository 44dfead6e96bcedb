#include "report/html.h"

#include <algorithm>

#include "base/error.h"
#include "tare/version.h"

namespace tare {
namespace {

constexpr std::string_view kStyle = R"(
body{font:14px/1.45 system-ui,sans-serif;color:#1c2430;background:#fff;max-width:1120px;margin:0 auto;padding:20px 24px}
h1{font-size:22px;margin:0 0 14px;overflow-wrap:anywhere}
h2{font-size:16px;margin:26px 0 4px}
p,footer,small{color:#566070;margin:0 0 8px}
footer{margin-top:28px}
li,dd{overflow-wrap:anywhere}
ul{margin:0;padding-left:20px}
section>div{overflow-x:auto}
pre{background:#f3f5f8;padding:10px 12px;margin:0;white-space:pre-wrap;overflow-wrap:anywhere;user-select:all}
table{border-collapse:collapse;font-variant-numeric:tabular-nums}
th,td{text-align:left;padding:2px 20px 2px 0}
th{font-weight:400;color:#566070}
dl{display:grid;grid-template-columns:max-content 1fr;gap:1px 20px;margin:0}
dt{color:#566070}
dd{margin:0}
.figures{display:flex;flex-wrap:wrap;gap:10px;margin-bottom:14px}
.figures div{background:#f3f5f8;padding:8px 14px;flex:1 1 auto}
.figures b{display:block;font-size:20px}
.failed{color:#b3261e}
.track{display:flex;width:320px;max-width:30vw}
.bar{display:inline-block;height:12px;min-width:1px}
.key{display:inline-block;width:14px;height:11px}
.map{font-size:12px;margin:0 0 6px}
.map td,.map th{padding:2px 0;text-align:center;min-width:9px;border:1px solid #fff}
.map th:first-child{text-align:right;padding-right:8px;white-space:nowrap}
.map.roomy td{min-width:36px}
.map:not(.roomy) th[colspan]{text-align:left}
.s0{background:#fdf3d8}.s1{background:#fbe0a2}.s2{background:#f8c572}.s3{background:#f2a352}
.s4{background:#e67e40}.s5{background:#c9523a}.s6{background:#9c3238}.s7{background:#661f33}
.s5,.s6,.s7{color:#fff}
)";

}  // namespace

Html::Html(std::string_view text) {
  constexpr std::string_view kSpecial = "&<>\"'";
  for (const char c : printable(text, text.size())) {
    if (kSpecial.find(c) == std::string_view::npos) {
      markup_ += c;
    } else {
      markup_ += fmt::format("&#{};", static_cast<int>(c));
    }
  }
}

Html html_section(std::string_view title, const Html& note, const Html& body) {
  if (body.empty()) return {};
  return Html::of("<section><h2>{}</h2>{}<div>{}</div></section>\n", title,
                  note.empty() ? note : Html::of("<p>{}</p>", note), body);
}

Html html_table(const HtmlRow& head, const std::vector<HtmlRow>& rows) {
  if (rows.empty()) return {};
  Html cells;
  for (const Html& cell : head) cells += Html::of("<th>{}", cell);
  for (const HtmlRow& row : rows) {
    cells += Html::of("\n<tr>");
    for (const Html& cell : row) cells += Html::of("<td>{}", cell);
  }
  return Html::of("<table><tr>{}</table>\n", cells);
}

Html html_bar(double share, int shade) {
  return Html::of(R"(<span class="bar s{}" style="width:{}%"></span>)", shade,
                  fmt::format("{:.2f}", share > 0 ? 100 * std::min(share, 1.0) : 0));
}

std::string page_start(std::string_view command) {
  return Html::of("<!DOCTYPE html>\n<html lang=\"en\">\n<meta name=\"generator\" content=\"tare {}\">\n", command)
      .markup();
}

std::string html_page(std::string_view command, std::string_view title, const Html& body) {
  return fmt::format(R"({0}<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{1}</title>
<style>{2}</style>
<h1>{1}</h1>
{3}<footer>Written by tare {4}</footer>
</html>
)",
                     page_start(command), Html(title).markup(), kStyle, body.markup(), version());
}

}  // namespace tare
