#pragma once

#include <string>
#include <string_view>

#include "io/file.h"

namespace diptych::report {

// Text that is safe between tags and in a quoted attribute. Bytes that are not UTF-8 become U+FFFD in the browser.
std::string escaped(std::string_view text);

std::string percent(double share);

// Both are text.
std::string heading(std::string_view title, std::string_view remark);

// Fails if something other than such a page is at `path`, which `flag` named.
void check_page_replaceable(const fs::path& path, std::string_view flag);

// Writes one page that loads nothing and runs nothing. `title` is text, and `body` is HTML.
void write_page(const fs::path& path, std::string_view title, std::string_view body);

}  // namespace diptych::report
