#include "io/base64.h"

#include <openssl/evp.h>

#include <climits>
#include <memory>

namespace diptych {

std::string to_base64(std::string_view bytes) {
  std::string text((bytes.size() + 2) / 3 * 4, '\0');
  EVP_EncodeBlock(reinterpret_cast<uint8_t*>(text.data()), reinterpret_cast<const uint8_t*>(bytes.data()),
                  static_cast<int>(bytes.size()));
  return text;
}

std::optional<std::string> from_base64(std::string_view text) {
  // OpenSSL would take a dash for the end of a certificate, and pass over the rest.
  if (text.size() > INT_MAX || text.find('-') != std::string_view::npos) return std::nullopt;
  if (text.empty()) return "";
  const std::unique_ptr<EVP_ENCODE_CTX, void (*)(EVP_ENCODE_CTX*)> context(EVP_ENCODE_CTX_new(), EVP_ENCODE_CTX_free);
  std::string bytes(text.size() / 4 * 3 + 3, '\0');
  auto* out = reinterpret_cast<uint8_t*>(bytes.data());
  int first = 0, last = 0;
  EVP_DecodeInit(context.get());
  if (EVP_DecodeUpdate(context.get(), out, &first, reinterpret_cast<const uint8_t*>(text.data()),
                       static_cast<int>(text.size())) < 0 ||
      EVP_DecodeFinal(context.get(), out + first, &last) < 0)
    return std::nullopt;
  bytes.resize(first + last);
  return bytes;
}

}  // namespace diptych
