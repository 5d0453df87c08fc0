#include "bench/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>

#include "base/error.h"

namespace diptych::bench {
namespace {

std::string reason(int code) {
  std::array<PCRE2_UCHAR, 256> text{};
  pcre2_get_error_message(code, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
}

PCRE2_SPTR bytes_of(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.empty() ? "" : text.data()); }

}  // namespace

Pattern::Pattern(std::string source) : source_(std::move(source)) {
  constexpr uint32_t kLikePython = PCRE2_UTF | PCRE2_UCP | PCRE2_MATCH_INVALID_UTF | PCRE2_ALT_BSUX;
  int error = 0;
  PCRE2_SIZE at = 0;
  code_.reset(pcre2_compile(bytes_of(source_), source_.size(), kLikePython, &error, &at, nullptr), pcre2_code_free);
  if (!code_) fail("'", source_, "' is not a regular expression: ", reason(error), ", at character ", at);
}

size_t Pattern::groups() const {
  uint32_t count = 0;
  pcre2_pattern_info(code_.get(), PCRE2_INFO_CAPTURECOUNT, &count);
  return count;
}

std::vector<std::string_view> Pattern::find_all(std::string_view line) const {
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(
      pcre2_match_data_create_from_pattern(code_.get(), nullptr), pcre2_match_data_free);
  const PCRE2_SIZE* whole = pcre2_get_ovector_pointer(match.get());
  const PCRE2_SIZE* group = groups() == 0 ? whole : whole + 2;
  std::vector<std::string_view> found;
  for (size_t from = 0, options = 0;; from = whole[1], options = whole[0] == whole[1] ? PCRE2_NOTEMPTY_ATSTART : 0) {
    const int outcome = pcre2_match(code_.get(), bytes_of(line), line.size(), from, options, match.get(), nullptr);
    if (outcome == PCRE2_ERROR_NOMATCH) return found;
    if (outcome < 0) fail("cannot match '", source_, "': ", reason(outcome));
    found.push_back(group[0] == PCRE2_UNSET ? line.substr(0, 0) : line.substr(group[0], group[1] - group[0]));
  }
}

}  // namespace diptych::bench
