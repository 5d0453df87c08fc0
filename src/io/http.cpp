#include "io/http.h"

#include <curl/curl.h>

#include <array>

#include "base/secrets.h"

namespace diptych {
namespace {

constexpr long kConnectSeconds = 30;
constexpr long kSilentSeconds = 600;

// A libcurl from conda-forge trusts only its own bundle, which lacks a site's authorities.
std::string certificate_bundle() {
  for (const char* variable : {"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}) {
    if (std::string path = environment(variable); !path.empty()) return path;
  }
  for (const char* path :
       {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"}) {
    if (fs::exists(path)) return path;
  }
  return {};
}

void use_system_settings(CURL* curl, const std::string& url) {
  if (const std::string bundle = certificate_bundle(); !bundle.empty()) {
    curl_easy_setopt(curl, CURLOPT_CAINFO, bundle.c_str());
  }
  if (const std::string folder = environment("SSL_CERT_DIR"); !folder.empty()) {
    curl_easy_setopt(curl, CURLOPT_CAPATH, folder.c_str());
  }
  // libcurl reads every other proxy variable itself.
  const std::string proxy = environment("HTTP_PROXY");
  if (url.starts_with("http://") && !proxy.empty() && environment("http_proxy").empty()) {
    curl_easy_setopt(curl, CURLOPT_PROXY, proxy.c_str());
  }
}

}  // namespace

struct HttpResponse::Transfer {
  template <auto Release>
  struct Releaser {
    void operator()(auto* handle) const { Release(handle); }
  };

  std::string url;
  std::stop_token stop;
  std::array<char, CURL_ERROR_SIZE> error_text{};
  std::string received;  // Only `read` drives the transfer, so this holds at most what the socket had.
  size_t consumed = 0;
  std::optional<CURLcode> result;
  std::unique_ptr<curl_slist, Releaser<curl_slist_free_all>> headers;
  std::unique_ptr<CURLM, Releaser<curl_multi_cleanup>> multi{curl_multi_init()};
  std::unique_ptr<CURL, Releaser<curl_easy_cleanup>> easy{curl_easy_init()};

  static size_t on_data(char* data, size_t /*one*/, size_t count, void* transfer) {
    static_cast<Transfer*>(transfer)->received.append(data, count);
    return count;
  }

  // Returns with unread bytes, or at the end of a transfer that succeeded.
  void wait_for_data() {
    if (consumed < received.size()) return;
    received.clear();
    consumed = 0;
    while (!result) {
      int count = 0;
      curl_multi_perform(multi.get(), &count);
      if (const CURLMsg* message = curl_multi_info_read(multi.get(), &count)) result = message->data.result;
      if (!received.empty()) return;
      if (stop.stop_requested()) fail("reading was cancelled");
      if (!result) curl_multi_poll(multi.get(), nullptr, 0, 100, nullptr);
    }
    if (*result != CURLE_OK) {
      const char* reason = error_text[0] != 0 ? error_text.data() : curl_easy_strerror(*result);
      throw NetworkError(concat("cannot read ", url, ": ", reason));
    }
  }
};

HttpResponse::HttpResponse(const HttpRequest& request, const std::stop_token& stop) {
  static const CURLcode initialized = curl_global_init(CURL_GLOBAL_DEFAULT);
  if (initialized != CURLE_OK) fail("cannot start libcurl: ", curl_easy_strerror(initialized));
  transfer_ = std::make_unique<Transfer>();
  transfer_->url = shown_address(request.url);
  transfer_->stop = stop;
  for (const std::string& header : request.headers) {
    transfer_->headers.reset(curl_slist_append(transfer_->headers.release(), header.c_str()));
  }

  CURL* curl = transfer_->easy.get();
  curl_easy_setopt(curl, CURLOPT_URL, request.url.c_str());
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, transfer_->headers.get());
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "diptych/" DIPTYCH_VERSION);
  curl_easy_setopt(curl, request.head_only ? CURLOPT_NOBODY : CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(curl, CURLOPT_MAXREDIRS, 10L);
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, kSilentSeconds);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, transfer_->error_text.data());
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, &Transfer::on_data);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, transfer_.get());
  use_system_settings(curl, request.url);
  curl_multi_add_handle(transfer_->multi.get(), curl);
  transfer_->wait_for_data();
}

HttpResponse::~HttpResponse() = default;

int HttpResponse::status() const {
  long code = 0;
  curl_easy_getinfo(transfer_->easy.get(), CURLINFO_RESPONSE_CODE, &code);
  return static_cast<int>(code);
}

std::string HttpResponse::header(const char* name) const {
  curl_header* found = nullptr;
  return curl_easy_header(transfer_->easy.get(), name, 0, CURLH_HEADER, -1, &found) == CURLHE_OK ? found->value : "";
}

std::string HttpResponse::redirect_url() const {
  char* url = nullptr;
  curl_easy_getinfo(transfer_->easy.get(), CURLINFO_REDIRECT_URL, &url);
  return url != nullptr ? url : "";
}

size_t HttpResponse::read(char* out, size_t count) {
  transfer_->wait_for_data();
  const size_t got = transfer_->received.copy(out, count, transfer_->consumed);
  transfer_->consumed += got;
  return got;
}

std::string url_encoded(std::string_view text) {
  const std::unique_ptr<char, decltype(&curl_free)> encoded(
      curl_easy_escape(nullptr, std::string(text).c_str(), static_cast<int>(text.size())), &curl_free);
  if (!encoded) throw std::bad_alloc();
  return encoded.get();
}

}  // namespace diptych
