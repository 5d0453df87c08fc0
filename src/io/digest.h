#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

struct evp_md_ctx_st;

namespace diptych {

// A number that changes when `parts` do. It is stored, so it is the same in every release.
int64_t digest_of(std::initializer_list<std::string_view> parts);

// Changes whenever the file is written, moved or replaced. Empty if there is no such file.
std::string stamp_of(const std::string& path);

class Sha256 {
 public:
  Sha256();
  Sha256& add(std::string_view bytes);

  // In lower-case hexadecimal. Nothing may be added afterwards.
  std::string finish();

 private:
  std::shared_ptr<evp_md_ctx_st> context_;
};

}  // namespace diptych
