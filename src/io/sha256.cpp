#include "io/sha256.h"

#include <openssl/sha.h>

#include <array>

#include "base/strings.h"

namespace diptych {

std::string sha256_of_file(const fs::path& path) {
  const MappedFile file = map_file(path);
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const unsigned char*>(file.bytes.data()), file.bytes.size(), digest.data());
  std::string text;
  for (const unsigned char byte : digest) text += string_printf("%02x", byte);
  return text;
}

}  // namespace diptych
