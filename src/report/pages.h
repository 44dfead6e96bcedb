// Each command's report as one HTML page, made from its JSON alone.
#pragma once

#include <string>

#include "io/field.h"

namespace tare {

std::string quantize_page(const Field& report);
// Two facts of that page, which the model card gives too. `source` is the text's name, as it is to be shown.
std::string calibration_fact(const Field& calibration, const std::string& source);
std::string adapter_fact(const Field& report);
// Two more: the output's KL, and how that compares with the usual. Each is empty if it was not measured.
std::string kl_fact(const Field& report);
std::string usual_kl_fact(const Field& report);
std::string compare_page(const Field& report);
std::string build_page(const Field& report);
std::string evaluate_page(const Field& report);

}  // namespace tare
