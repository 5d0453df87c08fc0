#pragma once

#include <string>
#include <string_view>

namespace diptych {

// Replaces character references as a browser does, so `&copy 2020` and `&#39` count too. Python's `html.unescape`.
std::u32string unescape_html(std::u32string_view text);

// Replaces only references that end in a semicolon, including upper-cased ones such as `&EACUTE;`.
std::u32string unescape_terminated_html(std::u32string_view text);

}  // namespace diptych
