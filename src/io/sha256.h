#pragma once

#include <memory>
#include <string>
#include <string_view>

struct evp_md_ctx_st;

namespace diptych {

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
