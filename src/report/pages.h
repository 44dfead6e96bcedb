// Turns a command's JSON report into one HTML file that has no script, and quantize's into a part of a model card too.
#pragma once

#include <string>
#include <string_view>

#include "io/field.h"
#include "tare/tare.h"

namespace tare {

std::string quantize_page(const Field& report);
std::string compare_page(const Field& report);
std::string build_page(const Field& report);
std::string evaluate_page(const Field& report);
// Every page of the command starts with this, which is how tare knows a file that it may replace.
std::string page_start(std::string_view command);

// These give Markdown, for the reports of `quantize` and of `convert`.
std::string model_card_section(const Field& report);
std::string conversion_section(const std::string& source, const Field& report);

// These write the page that --html names. Call the first before the work. Only an empty file or an earlier page of this
// command may be replaced.
void check_page_path(std::string_view command, const std::string& path);
// Also adds a line to the summary. If another file has appeared at the path during the work, this only warns, so that
// neither that file nor the result is lost.
void write_page(std::string_view command, const std::string& path, std::string (*page)(const Field&), Report& report);

}  // namespace tare
