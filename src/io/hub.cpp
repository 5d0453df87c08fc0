#include "io/hub.h"

#include <algorithm>
#include <cctype>
#include <fstream>
#include <nlohmann/json.hpp>

#include "base/json.h"
#include "base/log.h"
#include "base/secrets.h"
#include "io/digest.h"
#include "io/hub_client.h"

namespace diptych {
namespace {

constexpr int kMaxRedirects = 5;

// Names from the user and from the server become parts of paths.
bool is_plain_name(std::string_view name) {
  const auto allowed = [](unsigned char c) { return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.'; };
  return !name.empty() && name[0] != '.' && std::ranges::all_of(name, allowed);
}

bool stays_in_its_folder(std::string_view path) {
  return std::ranges::none_of(split(path, "/"), [](std::string_view part) { return part.empty() || part == ".."; });
}

bool is_commit(std::string_view revision) {
  return revision.size() == 40 && revision.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

// A large file redirects to its store and is described by X-Linked headers. Other redirects lead to the Hub again.
bool is_linked(const HttpResponse& response) { return !response.header("X-Linked-Size").empty(); }

// The Hub's description of a file, or its 404.
std::unique_ptr<HttpResponse> ask_about(std::string url, int retries) {
  for (int redirects = 0; redirects < kMaxRedirects; ++redirects) {
    std::unique_ptr<HttpResponse> response = hub::send({.url = url, .head_only = true}, retries);
    const int status = response->status();
    if (status == 401 || status == 403) {
      throw NetworkError(concat("access to ", shown_address(url), " was refused (HTTP status ", status,
                                "); check the name, and set HF_TOKEN for a private or gated repository"));
    }
    if (status >= 400 && status != 404)
      throw NetworkError(concat("cannot read ", shown_address(url), ": HTTP status ", status));
    if (is_linked(*response) || response->redirect_url().empty()) return response;
    url = response->redirect_url();
  }
  throw NetworkError(concat("cannot read ", shown_address(url), ": too many redirects"));
}

}  // namespace

struct HubRepo::RemoteFile {
  std::string url;
  std::string etag;
  uint64_t size;
};

HubRepo::HubRepo(const std::string& id, const fs::path& cache_dir, Kind kind)
    : id_(id.substr(0, id.find('@'))), kind_(kind) {
  if (id_ != id) revision_ = id.substr(id_.size() + 1);
  const std::vector<std::string_view> parts = split(id_, "/");
  if (parts.size() > 2 || !std::ranges::all_of(parts, is_plain_name) ||
      !std::ranges::all_of(split(revision_, "/"), is_plain_name))
    fail_usage("'", id, "' is not a Hugging Face repository name, which looks like owner/name or owner/name@revision");
  if (is_commit(revision_)) commit_ = revision_;
  folder_ = (cache_dir.empty() ? hub::cache_folder() : cache_dir) /
            concat(kind == Kind::kModel ? "models--" : "datasets--", join(parts, "--"));
  if (const std::string variable = hub::offline_variable(); !variable.empty()) offline_reason_ = variable + " is set";
}

std::string HubRepo::ask_for_listing(int retries) const {
  const std::string url =
      concat(hub::endpoint(), "/api/datasets/", id_, "/revision/", url_encoded(revision_), "?blobs=true");
  const std::unique_ptr<HttpResponse> response = hub::send({.url = url}, retries);
  if (response->status() != 200) {
    throw NetworkError(concat("the Hub shows no data set ", id_, " at revision ", revision_, " (HTTP status ",
                              response->status(), "); check the name, and set HF_TOKEN for a private or gated one"));
  }
  std::string body, buffer(1 << 16, '\0');
  while (const size_t got = response->read(buffer.data(), buffer.size())) body.append(buffer, 0, got);
  return body;
}

std::map<std::string, uint64_t> HubRepo::list_files() {
  const fs::path kept =
      user_cache_folder() / "diptych" / "listings" /
      concat("v1-", Sha256().add(concat(hub::endpoint(), " ", id_, "@", revision_)).finish(), ".json");
  std::string text;
  try {
    if (offline_reason_.empty()) text = ask_for_listing(is_file(kept) ? 0 : hub::kRetries);
  } catch (const NetworkError& error) {
    if (!is_file(kept)) throw;
    log::warning("Using only the cache for ", id_, ": ", offline_reason_ = error.what());
  }
  if (!offline_reason_.empty() && !is_file(kept)) fail(id_, " is not in the cache, and ", offline_reason_);
  std::map<std::string, uint64_t> files;
  in_context("the Hub's list of the files of " + id_, [&] {
    const Json listing = parse_json(offline_reason_.empty() ? text : read_file(kept));
    commit_ = listing.at("sha");
    if (!is_commit(commit_)) fail("it names no commit");
    for (const Json& file : listing.at("siblings")) {
      const std::string name = file.at("rfilename");
      if (stays_in_its_folder(name)) files[name] = file.value("size", uint64_t{0});
    }
  });
  hub_has_answered_ = offline_reason_.empty();
  try {
    if (hub_has_answered_) make_directories(kept.parent_path());
    if (hub_has_answered_) write_file_atomically(kept, text);
  } catch (const Error& error) {
    log::warning(id_, " will not open offline: ", error.what());
  }
  return files;
}

void HubRepo::check_room_for(const std::map<std::string, uint64_t>& files) const {
  uint64_t needed = 0;
  for (const auto& [name, size] : files) needed += find_cached(name) ? 0 : size;
  if (needed == 0 || !offline_reason_.empty()) return;
  make_directories(folder_);
  if (const uint64_t free = fs::space(folder_).available; needed > free) {
    fail(id_, " needs ", needed / 1'000'000, " MB more in ", folder_.string(), ", which has ", free / 1'000'000,
         " MB free. HF_HOME names another folder.");
  }
}

std::optional<fs::path> HubRepo::fetch(const std::string& filename) {
  std::optional<fs::path> path = fetch_at_commit(filename);
  const fs::path ref = folder_ / "refs" / revision_;
  if (path && hub_has_answered_ && revision_ != commit_ && !(is_file(ref) && trim(read_file(ref)) == commit_)) {
    make_directories(ref.parent_path());
    write_file_atomically(ref, commit_);
  }
  return path;
}

std::optional<fs::path> HubRepo::fetch_at_commit(const std::string& filename) {
  std::optional<fs::path> cached = find_cached(filename);
  if (!offline_reason_.empty() || (cached && !commit_.empty())) return cached;
  if (!commit_.empty() && is_marked_absent(filename)) return std::nullopt;
  std::optional<RemoteFile> remote;
  try {
    remote = look_up(filename, cached ? 0 : hub::kRetries);
  } catch (const NetworkError& error) {
    // A file that is not in the cache would pass for one that the repository does not have.
    if (hub_has_answered_) fail(error.what(), ". Run the command again.");
    commit_ = cached_commit();
    const bool may_recover = cached && dynamic_cast<const hub::Busy*>(&error) != nullptr;
    if (!may_recover) offline_reason_ = error.what();
    log::warning(may_recover ? "Using the cached revision of " : "Using only the cache for ", id_, ": ", error.what());
    return cached;
  }
  if (!remote) return std::nullopt;
  return store(filename, *remote);
}

bool HubRepo::is_known_absent(const std::string& filename) const {
  return offline_reason_.empty() || is_marked_absent(filename);
}

bool HubRepo::is_marked_absent(const std::string& filename) const {
  return is_file(folder_ / ".no_exist" / cached_commit() / filename);
}

std::optional<HubRepo::RemoteFile> HubRepo::look_up(const std::string& filename, int retries) {
  const auto url_at = [&](const std::string& revision) {
    return concat(hub::endpoint(), kind_ == Kind::kModel ? "/" : "/datasets/", id_, "/resolve/", url_encoded(revision),
                  "/", replace_all(url_encoded(filename), "%2F", "/"));
  };
  const std::string url = url_at(commit_.empty() ? revision_ : commit_);
  const std::unique_ptr<HttpResponse> response = ask_about(url, retries);
  const std::string commit = response->header("X-Repo-Commit");
  if (response->header("X-Error-Code") == "RevisionNotFound") fail(id_, " has no revision '", revision_, "'");
  if (response->status() == 404) {
    if (is_plain_name(commit)) pin(commit);
    if (!commit_.empty()) note_absent(filename);
    return std::nullopt;
  }
  const bool linked = is_linked(*response);
  const std::string etag =
      replace_all(replace_all(response->header(linked ? "X-Linked-Etag" : "ETag"), "W/", ""), "\"", "");
  const int64_t size = parse_int(response->header(linked ? "X-Linked-Size" : "Content-Length")).value_or(-1);
  if (!is_plain_name(etag) || !is_plain_name(commit) || size < 0) {
    throw NetworkError(
        concat(shown_address(url), " did not answer as the Hugging Face Hub does; check HF_ENDPOINT and any proxy"));
  }
  pin(commit);
  return RemoteFile{.url = url_at(commit_), .etag = etag, .size = static_cast<uint64_t>(size)};  // A branch may move.
}

void HubRepo::pin(const std::string& commit) {
  if (commit_.empty()) commit_ = commit;
  hub_has_answered_ = true;
}

// As huggingface_hub marks it. A cache that is shared may be read-only.
void HubRepo::note_absent(const std::string& filename) const {
  const fs::path mark = folder_ / ".no_exist" / commit_ / filename;
  std::error_code ignored;
  fs::create_directories(mark.parent_path(), ignored);
  const std::ofstream file(mark, std::ios::app);
}

// Nothing is written when all is in place, so a read-only shared cache works.
fs::path HubRepo::store(const std::string& filename, const RemoteFile& remote) const {
  fs::path link = folder_ / "snapshots" / commit_ / filename;
  if (!fs::exists(link)) {
    const fs::path blob = folder_ / "blobs" / remote.etag;
    const fs::path lock_path = folder_.parent_path() / ".locks" / folder_.filename() / (remote.etag + ".lock");
    for (const fs::path& path : {link, blob, lock_path}) make_directories(path.parent_path());
    File lock(lock_path, File::Mode::kAppend);
    lock.lock();  // It only saves downloading twice.
    if (!fs::exists(blob)) hub::download(remote.url, remote.size, blob);
    const fs::path fresh = concat(link.string(), ".", unique_suffix());
    fs::create_symlink(blob.lexically_relative(link.parent_path()), fresh);
    fs::rename(fresh, link);
  }
  return link;
}

std::string HubRepo::cached_commit() const {
  const fs::path ref = folder_ / "refs" / revision_;
  return commit_.empty() && is_file(ref) ? std::string(trim(read_file(ref))) : commit_;
}

std::optional<fs::path> HubRepo::find_cached(const std::string& filename) const {
  const std::string commit = cached_commit();
  fs::path path = folder_ / "snapshots" / commit / filename;
  if (commit.empty() || !fs::exists(path)) return std::nullopt;
  return path;
}

}  // namespace diptych
