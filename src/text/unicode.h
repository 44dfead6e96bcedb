// Helpers for UTF-8 text. All but is_utf8 assume that the text is valid.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tare {

bool is_utf8(std::string_view text);

constexpr bool continues_character(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) == 0x80; }

// These return the bytes of one character, or nothing for an empty text.
std::string_view first_character(std::string_view text);
std::string_view last_character(std::string_view text);

int32_t code_point(std::string_view character);
void append_character(std::string& text, int32_t point);

// These count the bytes of Unicode's White_Space at either end.
size_t leading_space(std::string_view text);
size_t trailing_space(std::string_view text);

std::string normal_form(std::string_view text, std::string_view form);  // The form is NFC, NFD, NFKC or NFKD.

// Each character is mapped on its own, so a final sigma gets no special form.
std::string unicode_lower_case(std::string_view text);

}  // namespace tare
