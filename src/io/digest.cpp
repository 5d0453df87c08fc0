#include "io/digest.h"

#include <openssl/evp.h>
#include <openssl/sha.h>
#include <sys/stat.h>

#include <array>

#include "base/error.h"
#include "io/file.h"

namespace diptych {
namespace {

void check(int status) {
  if (status != 1) fail("OpenSSL cannot compute a SHA-256");
}

}  // namespace

Sha256::Sha256() : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  check(context_ ? EVP_DigestInit_ex(context_.get(), EVP_sha256(), nullptr) : 0);
}

Sha256& Sha256::add(std::string_view bytes) {
  check(EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()));
  return *this;
}

std::string Sha256::finish() {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  check(EVP_DigestFinal_ex(context_.get(), digest.data(), nullptr));
  std::string text;
  for (const unsigned char byte : digest) text += string_printf("%02x", byte);
  return text;
}

int64_t digest_of(std::initializer_list<std::string_view> parts) {
  Sha256 hash;
  for (const std::string_view part : parts) hash.add(concat(part.size(), ":")).add(part);
  return static_cast<int64_t>(std::stoull(hash.finish().substr(0, 16), nullptr, 16));
}

// The time of the last change of status cannot be set back, as `cp -p` and cameras' clocks do with the other.
std::string stamp_of(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return {};
  return concat(fs::absolute(path).lexically_normal().string(), "\n", status.st_size, " ", status.st_mtim.tv_sec, ".",
                status.st_mtim.tv_nsec, " ", status.st_ctim.tv_sec, ".", status.st_ctim.tv_nsec);
}

}  // namespace diptych
