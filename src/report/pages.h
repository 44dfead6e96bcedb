// Turns a command's JSON report into one HTML file that has no script, and quantize's into a part of a model card too.
#pragma once

#include <string>
#include <string_view>

#include "io/field.h"

namespace tare {

std::string quantize_page(const Field& report);
std::string compare_page(const Field& report);
std::string build_page(const Field& report);
std::string evaluate_page(const Field& report);
// Every page of the command starts with this, which is how tare knows a file that it may replace.
std::string page_start(std::string_view command);

// The result is Markdown.
std::string model_card_section(const Field& report);

}  // namespace tare
