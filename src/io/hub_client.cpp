#include "io/hub_client.h"

#include <algorithm>
#include <thread>

#include "base/log.h"
#include "base/progress.h"
#include "base/secrets.h"
#include "io/digest.h"

namespace diptych::hub {
namespace {

constexpr int kMaxFruitlessAttempts = 3;
constexpr int64_t kLongestPauseSeconds = 8;
constexpr int64_t kLongestWaitSeconds = 600;

// The first that is set.
std::string setting(std::initializer_list<const char*> names, const std::string& fallback = "") {
  for (const char* name : names) {
    const std::string value = environment(name);
    if (!value.empty()) return value.starts_with("~/") ? environment("HOME") + value.substr(1) : value;
  }
  return fallback;
}

bool is_on(const char* name) {
  const std::string value = ascii_lower(environment(name));
  return value == "1" || value == "true" || value == "yes" || value == "on";
}

std::string home() { return setting({"HF_HOME"}, user_cache_folder() / "huggingface"); }

std::string token() {
  if (is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")) return {};
  std::string given = setting({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  const fs::path saved = setting({"HF_TOKEN_PATH"}, home() + "/token");
  if (given.empty() && is_file(saved)) given = read_file(saved);
  return std::string(trim(given));
}

// From `RateLimit: "resolvers";r=0;t=55`, or `Retry-After: 55`.
std::optional<int64_t> seconds_asked_for(const HttpResponse& response) {
  const std::string limit = replace_all(response.header("RateLimit"), " ", "");
  const std::vector<std::string_view> parts = split(limit, ";r=0;t=");
  return parts.size() > 1 ? parse_int(split(parts[1], ",")[0]) : parse_int(response.header("Retry-After"));
}

// Appends the rest of `url` to `file`.
void download_rest(const std::string& url, File& file, uint64_t size, Progress& progress) {
  HttpRequest request{.url = url};
  if (file.size() > 0) request.headers.push_back(concat("Range: bytes=", file.size(), "-"));
  const std::unique_ptr<HttpResponse> response = send(request);
  if (response->status() == 200) {
    file.truncate();
  } else if (response->status() != 206) {
    fail("cannot download ", shown_address(url), ": HTTP status ", response->status());
  }
  std::string buffer(1 << 20, '\0');
  while (const size_t got = response->read(buffer.data(), buffer.size())) {
    file.write({buffer.data(), got});
    progress.set(static_cast<int64_t>(file.size() / 1000000));
  }
  if (file.size() < size) throw NetworkError(concat("the download of ", shown_address(url), " stopped early"));
}

std::vector<fs::path> attempts_at(const fs::path& blob) {
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(blob.parent_path())) {
    const std::string name = entry.path().filename();
    if (name.starts_with(blob.filename().string() + ".") && name.ends_with(".incomplete")) files.push_back(entry);
  }
  return files;
}

void remove_attempts_at(const fs::path& blob) {
  std::error_code ignored;
  for (const fs::path& attempt : attempts_at(blob)) fs::remove(attempt, ignored);
}

// Its writer may still be at work, so it is copied and not taken over.
void copy_longest_attempt(const fs::path& blob, uint64_t size, const fs::path& to) {
  fs::path longest;
  uint64_t most = 0;
  std::error_code gone;
  for (const fs::path& attempt : attempts_at(blob)) {
    const uint64_t bytes = fs::file_size(attempt, gone);
    if (!gone && bytes > most && bytes <= size) std::tie(longest, most) = std::pair(attempt, bytes);
  }
  if (longest.empty() || !fs::copy_file(longest, to, gone)) return;
  if (fs::file_time_type::clock::now() - fs::last_write_time(longest, gone) > std::chrono::hours(1))
    fs::remove(longest, gone);
}

// By its descriptor, since another process that has finished first removes it.
std::string sha256_of(const File& file) {
  return Sha256().add(map_file(concat("/proc/self/fd/", file.descriptor())).bytes).finish();
}

void download_whole(const std::string& url, File& file, uint64_t size) {
  log::info(file.size() > 0 ? "Resuming the download of " : "Downloading ", url, " (", size, " bytes)");
  Progress progress("Downloading", static_cast<int64_t>(size / 1000000), "MB",
                    static_cast<int64_t>(file.size() / 1000000));
  uint64_t furthest = file.size();
  for (int fruitless = 0; file.size() < size;) {
    try {
      download_rest(url, file, size, progress);
    } catch (const NetworkError& error) {
      fruitless = file.size() > furthest ? 0 : fruitless + 1;
      furthest = std::max(furthest, file.size());
      if (fruitless == kMaxFruitlessAttempts || dynamic_cast<const Busy*>(&error) != nullptr)
        fail(error.what(), ". Run the command again to resume it.");
      log::warning(error.what(), "; trying again");
      std::this_thread::sleep_for(std::chrono::seconds(fruitless));
    }
  }
}

}  // namespace

std::string endpoint() {
  std::string url = setting({"HF_ENDPOINT"}, "https://huggingface.co");
  while (url.ends_with('/')) url.pop_back();
  return url;
}

fs::path cache_folder() { return setting({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home() + "/hub"); }

std::string offline_variable() {
  const char* name = environment("HF_HUB_OFFLINE").empty() ? "TRANSFORMERS_OFFLINE" : "HF_HUB_OFFLINE";
  return is_on(name) ? name : "";
}

std::unique_ptr<HttpResponse> send(HttpRequest request, int retries) {
  if (const std::string secret = token(); !secret.empty() && request.url.starts_with(endpoint() + "/"))
    request.headers.push_back("Authorization: Bearer " + secret);
  for (int64_t retry = 1, pause = 1;; ++retry, pause = std::min(2 * pause, kLongestPauseSeconds)) {
    auto response = std::make_unique<HttpResponse>(request);
    const int status = response->status();
    if (status != 408 && status != 429 && status < 500) return response;
    const std::string fault = concat("cannot read ", shown_address(request.url), ": HTTP status ", status);
    if (retry > retries) throw Busy(fault);
    const int64_t seconds = std::clamp<int64_t>(seconds_asked_for(*response).value_or(pause), 0, kLongestWaitSeconds);
    log::own_warning("Retry ", retry, " of ", retries, " in ", counted(seconds, "second"), ": ", fault);
    std::this_thread::sleep_for(std::chrono::seconds(seconds));
  }
}

// Each process writes a file of its own: on Lustre, GPFS and some NFS mounts, a lock is granted to all who ask.
void download(const std::string& url, uint64_t size, const fs::path& blob) {
  const fs::path own = concat(blob.string(), ".", unique_suffix(), ".incomplete");
  copy_longest_attempt(blob, size, own);
  File file(own, File::Mode::kAppend);
  download_whole(url, file, size);
  // A large file's blob is named after its SHA-256.
  const std::string etag = blob.filename().string();
  if (file.size() != size || (etag.size() == 64 && sha256_of(file) != etag)) {
    remove_attempts_at(blob);
    fail("the download of ", shown_address(url), " was damaged, and has been deleted. Run the command again.");
  }
  file.sync();
  std::error_code error;
  fs::rename(own, blob, error);
  if (error && !fs::exists(blob)) fail("cannot write ", blob.string(), ": ", error.message());
  remove_attempts_at(blob);
}

}  // namespace diptych::hub
