#include "base/secrets.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <functional>
#include <map>
#include <mutex>
#include <sstream>

#include "base/strings.h"

namespace diptych {
namespace {

constexpr std::string_view kPipe = "pipe:", kHidden = "***";
constexpr size_t kNone = std::string_view::npos;

constexpr auto kPlainWords = std::to_array<std::string_view>(
    {"-",      "|",       "||",     "&&",    ";",  "aws",  "s3",  "cp",     "cat", "curl", "wget", "gsutil",
     "gcloud", "storage", "rclone", "s5cmd", "mc", "hdfs", "dfs", "azcopy", "ssh", "gzip", "zstd", "true"});

// Without the user and password, the query and the fragment. A password may hold a slash, as S3's keys do.
std::string shown_url(std::string_view url) {
  const size_t host = url.find("://") + 3;
  if (url.substr(0, host).ends_with("file://")) return std::string(url);
  std::string_view rest = url.substr(host);
  const std::string_view authority = rest.substr(0, rest.find_first_of("/?#"));
  const size_t colon = authority.rfind(':');
  const bool has_password = colon != kNone && authority.find_first_not_of("0123456789", colon + 1) != kNone;
  const size_t at = authority.find('@') != kNone ? authority.rfind('@') : has_password ? rest.find('@') : kNone;
  rest.remove_prefix(at == kNone ? 0 : at + 1);
  return concat(url.substr(0, host), rest.substr(0, rest.find_first_of("?#")));
}

// `-s`, `-sfL` or `--silent`. A longer run of letters may be a value that is joined to its flag.
bool is_flag(std::string_view word) {
  const auto is_letter = [](unsigned char c) { return std::isalpha(c) != 0 || c == '-'; };
  return word.starts_with('-') && std::ranges::all_of(word, is_letter) && (word.size() <= 4 || word[1] == '-');
}

// Such as that of a shard, or a range of them. A token is longer.
bool is_small_number(std::string_view word) {
  const bool is_range = word.starts_with('{') && word.find("..") != kNone;
  return (word.size() <= 5 || is_range) && word.find_first_not_of("0123456789{.};") == kNone;
}

// It may go on with the ending of a compressor, and with the shell's punctuation.
bool names_shard(std::string_view word) {
  const std::string end = ascii_lower(word.substr(word.size() - std::min(word.size(), std::size(".tar.zst;"))));
  return end.find(".tar") != kNone || end.find(".tgz") != kNone;
}

std::string shown_word(std::string_view word, bool is_program) {
  if (is_flag(word) || is_small_number(word) || std::ranges::count(kPlainWords, word) > 0) return std::string(word);
  std::string bare = replace_all(replace_all(word, "'", ""), "\"", "");
  const std::string whole = bare;
  if (bare.find("://") != kNone) bare = shown_url(bare);
  if (!names_shard(bare) && !is_program) return std::string(kHidden);
  // Such as `TOKEN=x`, `user:password@host:a.tar`, and rclone's `:s3,key=x:bucket/a.tar`.
  if (const size_t sign = bare.find_last_of("=@"); sign != kNone) {
    const size_t slash = bare.rfind('/');
    return concat(kHidden, names_shard(bare) && slash != kNone && slash > sign ? bare.substr(slash) : "");
  }
  return bare == whole ? std::string(word) : bare;
}

std::string shown_command(std::string_view command) {
  std::vector<std::string> shown;
  bool has_changed = false;
  std::istringstream words{std::string(command)};
  for (std::string word; words >> word;) {
    std::string plain = shown_word(word, shown.empty());
    has_changed |= plain != word;
    if (plain != kHidden || shown.empty() || shown.back() != kHidden) shown.push_back(std::move(plain));
  }
  return has_changed ? join(shown, " ") : std::string(command);
}

std::string with_urls_shown(std::string_view text) {
  std::string out;
  for (size_t at = text.find("://"); at != kNone; at = text.find("://")) {
    size_t end = std::min(text.find_first_of(" \t\r\n", at), text.size());
    end = std::max(at + 3, text.find_last_not_of(".,:;'\")]", end - 1) + 1);  // The sentence's own punctuation.
    out += shown_url(text.substr(0, end));
    text.remove_prefix(end);
  }
  return out += text;
}

// Longest first, so that a command is not cut apart by one that it starts with.
struct KnownCommands {
  std::mutex mutex;
  std::map<std::string, std::string, std::greater<>> shown;
};

KnownCommands& known_commands() {
  static KnownCommands instance;
  return instance;
}

}  // namespace

std::string shown_address(std::string_view address) {
  std::vector<std::string> parts;
  bool is_command = false;
  for (const std::string_view part : split(address, "::")) {
    if (const size_t at = part.find(kPipe); at == 0 || (at != kNone && part[at - 1] == '=')) {
      is_command = true;
      parts.push_back(concat(part.substr(0, at), kPipe, shown_command(part.substr(at + kPipe.size()))));
    } else {
      // What follows `::` may be the rest of that command.
      parts.push_back(is_command && part.find(' ') != kNone ? shown_command(part) : with_urls_shown(part));
    }
  }
  return join(parts, "::");
}

void keep_out_of_messages(std::string_view argument) {
  if (argument.find(kPipe) == kNone) return;
  const std::string_view address = argument.substr(argument.find(kPipe));
  std::vector<std::string_view> forms = split(address, "::");
  forms.push_back(address);
  const std::scoped_lock lock(known_commands().mutex);
  for (const std::string_view form : forms) {
    if (form.starts_with(kPipe)) known_commands().shown.emplace(form, shown_address(form));
  }
}

std::string without_secrets(std::string_view text) {
  std::string out(text);
  const std::scoped_lock lock(known_commands().mutex);
  for (const auto& [command, shown] : known_commands().shown) out = replace_all(out, command, shown);
  return with_urls_shown(out);
}

}  // namespace diptych
