#include "io/hub.h"

#include <algorithm>
#include <cctype>
#include <thread>

#include "base/log.h"
#include "base/progress.h"
#include "io/http.h"
#include "io/sha256.h"

namespace diptych {
namespace {

constexpr int kMaxRedirects = 5;
constexpr int kMaxFruitlessAttempts = 3;

std::string environment_or(const char* name, const std::string& fallback) {
  const std::string value = environment(name);
  if (value.starts_with("~/")) return environment("HOME") + value.substr(1);
  return value.empty() ? fallback : value;
}

std::string hub_home() { return environment_or("HF_HOME", user_cache_folder() / "huggingface"); }

std::string endpoint() {
  std::string url = environment_or("HF_ENDPOINT", "https://huggingface.co");
  while (url.ends_with('/')) url.pop_back();
  return url;
}

// The token goes to the Hub itself and to no host that it redirects to.
std::vector<std::string> headers_for(const std::string& url) {
  std::string token = environment("HF_TOKEN");
  const fs::path saved = environment_or("HF_TOKEN_PATH", hub_home() + "/token");
  if (token.empty() && is_file(saved)) token = read_file(saved);
  if (trim(token).empty() || !url.starts_with(endpoint() + "/")) return {};
  return {concat("Authorization: Bearer ", trim(token))};
}

// Names from the user and from the server become parts of paths.
bool is_plain_name(std::string_view name) {
  const auto allowed = [](unsigned char c) { return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.'; };
  return !name.empty() && name[0] != '.' && std::ranges::all_of(name, allowed);
}

// Appends the rest of `url` to `file`.
void download_rest(const std::string& url, File& file, uint64_t size, Progress& progress) {
  HttpRequest request{.url = url, .headers = headers_for(url)};
  if (file.size() > 0) request.headers.push_back(concat("Range: bytes=", file.size(), "-"));
  HttpResponse response(request);
  if (response.status() == 200) {
    file.truncate();
  } else if (response.status() == 429 || response.status() >= 500) {
    throw NetworkError(concat("cannot download ", url, ": HTTP status ", response.status()));
  } else if (response.status() != 206) {
    fail("cannot download ", url, ": HTTP status ", response.status());
  }
  std::string buffer(1 << 20, '\0');
  while (const size_t got = response.read(buffer.data(), buffer.size())) {
    file.write({buffer.data(), got});
    progress.set(static_cast<int64_t>(file.size() / 1000000));
  }
  if (file.size() < size) throw NetworkError(concat("the download of ", url, " stopped early"));
}

// Goes on from what an earlier attempt, of this process or another, left beside `blob`.
void download(const std::string& url, uint64_t size, const fs::path& blob) {
  File partial(blob.string() + ".incomplete", File::Mode::kAppend);
  if (partial.size() > size) partial.truncate();
  log::info(partial.size() > 0 ? "Resuming the download of " : "Downloading ", url, " (", size, " bytes)");
  Progress progress("Downloading", static_cast<int64_t>(size / 1000000), "MB",
                    static_cast<int64_t>(partial.size() / 1000000));
  uint64_t furthest = partial.size();
  for (int fruitless = 0; partial.size() < size;) {
    try {
      download_rest(url, partial, size, progress);
    } catch (const NetworkError& error) {
      fruitless = partial.size() > furthest ? 0 : fruitless + 1;
      furthest = std::max(furthest, partial.size());
      if (fruitless == kMaxFruitlessAttempts) fail(error.what(), ". Run the command again to resume it.");
      log::warning(error.what(), "; trying again");
      std::this_thread::sleep_for(std::chrono::seconds(fruitless));
    }
  }
  // A large file's blob is named after its SHA-256.
  const std::string etag = blob.filename().string();
  if (partial.size() != size || (etag.size() == 64 && Sha256().add(map_file(partial.path()).bytes).finish() != etag)) {
    partial.truncate();
    fail("the download of ", url, " was damaged, and has been deleted. Run the command again.");
  }
  partial.sync();
  fs::rename(partial.path(), blob);
}

}  // namespace

struct HubRepo::RemoteFile {
  std::string name;
  std::string url;
  std::string commit;
  std::string etag;
  uint64_t size;
};

HubRepo::HubRepo(std::string id, const fs::path& cache_dir) : id_(std::move(id)) {
  const std::vector<std::string_view> parts = split(id_, "/");
  if (parts.size() > 2 || !std::ranges::all_of(parts, is_plain_name)) {
    fail_usage("'", id_, "' is not a Hugging Face repository name, which looks like owner/name");
  }
  const fs::path cache = cache_dir.empty() ? fs::path(environment_or("HF_HUB_CACHE", hub_home() + "/hub")) : cache_dir;
  folder_ = cache / concat("models--", join(parts, "--"));
  const std::string offline = ascii_lower(environment("HF_HUB_OFFLINE"));
  if (offline == "1" || offline == "true" || offline == "yes" || offline == "on") {
    offline_reason_ = "HF_HUB_OFFLINE is set";
  }
}

std::optional<fs::path> HubRepo::fetch(const std::string& filename) {
  if (!offline_reason_.empty()) return find_cached(filename);
  std::optional<RemoteFile> remote;
  try {
    remote = look_up(filename);
  } catch (const NetworkError& error) {
    offline_reason_ = error.what();
    log::warning("Using only the cache for ", id_, ": ", offline_reason_);
    return find_cached(filename);
  }
  if (!remote) return std::nullopt;
  return store(*remote);
}

std::optional<HubRepo::RemoteFile> HubRepo::look_up(const std::string& filename) const {
  std::string url = concat(endpoint(), "/", id_, "/resolve/main/", filename);
  for (int redirects = 0; redirects < kMaxRedirects; ++redirects) {
    const HttpResponse response({.url = url, .headers = headers_for(url), .head_only = true});
    const int status = response.status();
    if (status == 404) return std::nullopt;
    if (status == 401 || status == 403) {
      throw NetworkError(concat("access to ", url, " was refused (HTTP status ", status,
                                "); check the name, and set HF_TOKEN for a private or gated repository"));
    }
    if (status >= 400) throw NetworkError(concat("cannot read ", url, ": HTTP status ", status));
    // A large file redirects to its store and is described by X-Linked headers. Other redirects lead to the Hub again.
    const bool linked = !response.header("X-Linked-Size").empty();
    if (!linked && !response.redirect_url().empty()) {
      url = response.redirect_url();
      continue;
    }
    std::string etag = response.header(linked ? "X-Linked-Etag" : "ETag");
    etag = replace_all(replace_all(etag, "W/", ""), "\"", "");
    const std::string commit = response.header("X-Repo-Commit");
    const int64_t size = parse_int(response.header(linked ? "X-Linked-Size" : "Content-Length")).value_or(-1);
    if (!is_plain_name(etag) || !is_plain_name(commit) || size < 0) {
      throw NetworkError(concat(url, " did not answer as the Hugging Face Hub does; check HF_ENDPOINT and any proxy"));
    }
    return RemoteFile{
        .name = filename, .url = url, .commit = commit, .etag = etag, .size = static_cast<uint64_t>(size)};
  }
  throw NetworkError(concat("cannot read ", url, ": too many redirects"));
}

fs::path HubRepo::store(const RemoteFile& remote) const {
  fs::path link = folder_ / "snapshots" / remote.commit / remote.name;
  // Nothing is written when all is in place, so a read-only shared cache works.
  if (find_cached(remote.name) == link) return link;

  const fs::path blob = folder_ / "blobs" / remote.etag;
  const fs::path lock_path = folder_.parent_path() / ".locks" / folder_.filename() / (remote.etag + ".lock");
  const fs::path ref = folder_ / "refs" / "main";
  for (const fs::path& path : {link, blob, lock_path, ref}) make_directories(path.parent_path());
  File lock(lock_path, File::Mode::kAppend);
  lock.lock();
  if (!fs::exists(link)) {
    if (!fs::exists(blob)) download(remote.url, remote.size, blob);
    fs::remove(link);  // A link whose blob was deleted.
    fs::create_symlink(blob.lexically_relative(link.parent_path()), link);
  }
  if (find_cached(remote.name) != link) write_file_atomically(ref, remote.commit);
  return link;
}

std::optional<fs::path> HubRepo::find_cached(const std::string& filename) const {
  const fs::path ref = folder_ / "refs" / "main";
  if (!fs::exists(ref)) return std::nullopt;
  fs::path path = folder_ / "snapshots" / trim(read_file(ref)) / filename;
  if (!fs::exists(path)) return std::nullopt;
  return path;
}

}  // namespace diptych
