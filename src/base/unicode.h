#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace diptych {

constexpr char32_t kReplacementCharacter = 0xFFFD;

bool is_ascii(std::string_view text);
bool is_utf8(std::string_view text);

// Removes the first character from `text`, which must have one. A byte that starts none is removed, and gives nothing.
std::optional<char32_t> take_character(std::string_view& text);

// Empty if `text` is not valid UTF-8.
std::optional<std::u32string> decode_utf8(std::string_view text);

// NFC or NFD. Text that is not UTF-8 stays as it is.
enum class Accents : uint8_t { kComposed, kApart };
std::string normalised(const std::string& text, Accents accents);

void append_utf8(std::string& out, char32_t code);
std::string encode_utf8(std::u32string_view text);

// The character that a byte means in Windows-1252. Its five unassigned bytes mean themselves.
char32_t from_windows_1252(unsigned char byte);

// Unicode's categories L and N, and Python's `str.isspace`.
bool is_letter(char32_t code);
bool is_number(char32_t code);
bool is_space(char32_t code);

}  // namespace diptych
