#pragma once

#include <map>

#include "image/image.h"
#include "io/file.h"

namespace diptych::report {

// A small copy of a picture, with the `note` and its `name` below it.
std::string picture_tile(const Image& rgb, const std::string& name, const std::string& note);

// A page of small pictures, in groups by name and with the highest scores first. Of a large group, only as many are
// kept as a browser shows with ease.
class ContactSheet {
 public:
  static constexpr size_t kMostInGroup = 500;

  // `group` may be empty. `note` stands below the picture.
  void add(const std::string& group, float score, const Image& rgb, const std::string& name, const std::string& note);
  void write(const fs::path& path, std::string_view title) const;

 private:
  struct Group {
    std::multimap<float, std::string, std::greater<>> tiles;
    size_t count = 0;
  };
  std::map<std::string, Group> groups_;
};

}  // namespace diptych::report
