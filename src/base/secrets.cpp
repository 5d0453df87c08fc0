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
    {"aws",    "cat", "curl", "wget", "gsutil", "gcloud", "storage", "rclone",  "s5cmd", "hdfs",   "dfs",
     "azcopy", "ssh", "gzip", "zstd", "true",   "bash",   "python",  "python3", "sleep", "timeout"});

// It may go on with the ending of a compressor, and with the shell's punctuation.
bool names_shard(std::string_view word) {
  const std::string end = ascii_lower(word.substr(word.size() - std::min(word.size(), std::size(".tar.zst;"))));
  return end.find(".tar") != kNone || end.find(".tgz") != kNone;
}

// Without the user and password, the fragment, and all of the query but what names a shard. A password may hold a
// slash, as S3's keys do.
std::string shown_url(std::string_view url) {
  const size_t host = url.find("://") + 3;
  if (url.substr(0, host).ends_with("file://")) return std::string(url);
  std::string_view rest = url.substr(host);
  const std::string_view authority = rest.substr(0, rest.find_first_of("/?#"));
  const size_t colon = authority.rfind(':');
  const bool has_password = colon != kNone && authority.find_first_not_of("0123456789", colon + 1) != kNone;
  const size_t at = authority.find('@') != kNone ? authority.rfind('@') : has_password ? rest.find('@') : kNone;
  rest.remove_prefix(at == kNone ? 0 : at + 1);
  rest = rest.substr(0, rest.find('#'));
  const size_t query = std::min(rest.find('?'), rest.size());
  std::vector<std::string_view> kept = split(rest.substr(std::min(query + 1, rest.size())), "&");
  std::erase_if(kept, [](std::string_view part) { return !names_shard(part) || part.find_first_of(":; ") != kNone; });
  return concat(url.substr(0, host), rest.substr(0, query), kept.empty() ? "" : "?", join(kept, "&"));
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

std::string shown_word(std::string_view word, bool is_program) {
  const bool is_script = (word.ends_with(".sh") || word.ends_with(".py")) && word.find_first_of("=@:") == kNone;
  if (word.size() <= 2 || is_script || is_flag(word) || is_small_number(word) ||
      std::ranges::count(kPlainWords, word) > 0)
    return std::string(word);
  std::string bare = replace_all(replace_all(word, "'", ""), "\"", "");
  const std::string whole = bare;
  const size_t scheme = bare.find("://");
  if (scheme != kNone) bare = shown_url(bare);
  const std::string_view head = std::string_view(bare).substr(0, scheme);
  if (!names_shard(bare) && (!is_program || head.find('=') != kNone)) return std::string(kHidden);
  // Such as `user:password@host:a.tar`, and rclone's `:s3,key=x:bucket/a.tar`.
  if (head.find('@') != kNone || (head.find('=') != kNone && head.find_first_of(":,") != kNone))
    return concat(kHidden, '/', bare.substr(bare.find_last_of("/:=@") + 1));
  return bare == whole ? std::string(word) : bare;
}

std::string shown_command(std::string_view command, bool has_program = true) {
  std::vector<std::string> shown;
  bool has_changed = false;
  std::istringstream words{std::string(command)};
  for (std::string word; words >> word;) {
    std::string plain = shown_word(word, has_program && shown.empty());
    has_changed |= plain != word;
    if (plain != kHidden || shown.empty() || shown.back() != kHidden) shown.push_back(std::move(plain));
  }
  return has_changed ? join(shown, " ") : std::string(command);
}

// A command that was given without `pipe:` is quoted in an error.
bool lacks_its_prefix(std::string_view part) {
  return part.find("://") != kNone && std::ranges::count(kPlainWords, part.substr(0, part.find(' '))) > 0;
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

// Longest first, so that an address is not cut apart by one that it starts with.
struct KnownAddresses {
  std::mutex mutex;
  std::map<std::string, std::string, std::greater<>> shown;
};

KnownAddresses& known_addresses() {
  static KnownAddresses instance;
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
    } else if (part.find("://") < part.find(' ')) {
      parts.push_back(shown_url(part));
    } else if (is_command || lacks_its_prefix(part)) {
      parts.push_back(shown_command(part, /*has_program=*/false));  // What follows `::` may be the rest of the command.
    } else {
      parts.push_back(with_urls_shown(part));
    }
  }
  return join(parts, "::");
}

void keep_out_of_messages(std::string_view argument) {
  if (argument.starts_with("--")) argument.remove_prefix(argument.find('=') + 1);
  const std::string whole = shown_address(argument);
  if (whole == argument) return;
  const std::vector<std::string_view> parts = split(argument, "::"), shown = split(whole, "::");
  const std::scoped_lock lock(known_addresses().mutex);
  known_addresses().shown.emplace(argument, whole);
  for (size_t i = 0; i < std::min(parts.size(), shown.size()); ++i) {
    if (parts[i] != shown[i]) known_addresses().shown.emplace(parts[i], shown[i]);
  }
}

std::string without_secrets(std::string_view text) {
  std::string out(text);
  const std::scoped_lock lock(known_addresses().mutex);
  for (const auto& [address, shown] : known_addresses().shown) out = replace_all(out, address, shown);
  return with_urls_shown(out);
}

}  // namespace diptych
