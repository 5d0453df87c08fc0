#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "io/file.h"

// The uncompressed zip archives of `torch.save`. Members are viewed in place and written aligned, so that tensors
// can be used straight from a mapped file; general zip libraries offer neither.
namespace diptych {

uint32_t crc_of(std::string_view bytes);

class ZipReader {
 public:
  explicit ZipReader(std::string_view archive);

  // The name of the first member.
  const std::string& first_name() const { return first_name_; }
  bool contains(const std::string& name) const { return members_.contains(name); }

  // The member's bytes, without looking at them.
  std::string_view view(const std::string& name) const;

  // Fails if the member's bytes do not match its checksum.
  void verify(const std::string& name) const;
  void verify_all() const;  // But for compressed ones, such as TorchScript's code, which cannot be viewed.

 private:
  struct Member {
    uint64_t header_offset;
    uint64_t size;
    uint32_t crc;
    bool compressed;
  };
  const Member& member(const std::string& name) const;

  std::string_view archive_;
  std::string first_name_;
  std::map<std::string, Member> members_;
};

// Always writes Zip64, so that the path that large checkpoints take is the one that every test takes.
class ZipWriter {
 public:
  explicit ZipWriter(File& file) : file_(file) {}

  void add(const std::string& name, std::string_view bytes);
  void finish();

 private:
  File& file_;
  uint64_t offset_ = 0;
  uint64_t count_ = 0;
  std::string directory_;
};

}  // namespace diptych
