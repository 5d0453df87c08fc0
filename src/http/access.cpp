#include "http/access.h"

#include <arpa/inet.h>
#include <openssl/crypto.h>

#include "io/digest.h"

namespace diptych::http {
namespace {

// Any port will do, since a tunnel changes it.
bool names_loopback(std::string host) {
  if (const size_t colon = host.rfind(':'); colon != std::string::npos && !host.ends_with(']')) {
    if (!parse_int(std::string_view(host).substr(colon + 1))) return false;
    host.resize(colon);
  }
  if (host == "localhost" || host == "[::1]") return true;
  in_addr address{};
  return host.starts_with("127.") && host.find('\0') == std::string::npos &&
         inet_pton(AF_INET, host.c_str(), &address) == 1;
}

}  // namespace

void check_origin(const Request& request) {
  if (!request.origin) return;
  const std::string origin = ascii_lower(*request.origin), host = ascii_lower(request.host.value_or(""));
  if (origin != "http://" + host && origin != "https://" + host)
    throw Refusal(403, "the pages of other sites may not use this server");
}

void check_host_is_loopback(const Request& request) {
  if (!names_loopback(ascii_lower(request.host.value_or(""))))
    throw Refusal(403, "the Host must be localhost or a loopback address, unless the server is given an API key");
}

// Digests have one length, and the comparison takes the same time wherever they differ.
void check_key(const Request& request, const std::string& key) {
  constexpr std::string_view kScheme = "bearer ";
  const std::string header = request.authorization.value_or("");
  if (!ascii_lower(header).starts_with(kScheme))
    throw Refusal(401, "this server needs its API key, as the header `Authorization: Bearer KEY`");
  const std::string given = Sha256().add(trim(std::string_view(header).substr(kScheme.size()))).finish();
  const std::string wanted = Sha256().add(key).finish();
  if (CRYPTO_memcmp(given.data(), wanted.data(), wanted.size()) != 0) throw Refusal(401, "the API key is wrong");
}

}  // namespace diptych::http
