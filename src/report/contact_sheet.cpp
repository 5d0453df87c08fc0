#include "report/contact_sheet.h"

#include <openssl/evp.h>

#include <algorithm>

#include "base/strings.h"
#include "image/encode.h"
#include "image/resize.h"
#include "report/html.h"

namespace diptych::report {
namespace {

constexpr int kLongestSide = 224;

std::string base64(std::string_view bytes) {
  std::string text((bytes.size() + 2) / 3 * 4, '\0');
  EVP_EncodeBlock(reinterpret_cast<uint8_t*>(text.data()), reinterpret_cast<const uint8_t*>(bytes.data()),
                  static_cast<int>(bytes.size()));
  return text;
}

std::string thumbnail(const Image& rgb) {
  const int longest = std::max({rgb.width, rgb.height, kLongestSide});
  const Size size{std::max(1, rgb.width * kLongestSide / longest), std::max(1, rgb.height * kLongestSide / longest)};
  return base64(encode_webp(resize(rgb, rgb.bounds(), size, {0, 0, size.width, size.height}, Filter::kBicubic)));
}

}  // namespace

std::string picture_tile(const Image& rgb, const std::string& name, const std::string& note) {
  return concat("<figure><img alt='' src='data:image/webp;base64,", thumbnail(rgb), "'><figcaption>", escaped(note),
                "<small>", escaped(name), "</small></figcaption></figure>\n");
}

void ContactSheet::add(const std::string& group, float score, const Image& rgb, const std::string& name,
                       const std::string& note) {
  auto& [tiles, count] = groups_[group];
  ++count;
  if (tiles.size() == kMostInGroup) {
    if (score <= tiles.rbegin()->first) return;
    tiles.erase(std::prev(tiles.end()));
  }
  tiles.emplace(score, picture_tile(rgb, name, note));
}

void ContactSheet::write(const fs::path& path, std::string_view title) const {
  std::string body;
  for (const auto& [name, group] : groups_) {
    const std::string shown = group.count > kMostInGroup ? concat("the first ", kMostInGroup, " of ") : "";
    body += concat("<h2>", escaped(name), " <small>", shown, counted(group.count, "image"),
                   "</small></h2>\n<div class=sheet>\n");
    for (const auto& [score, tile] : group.tiles) body += tile;
    body += "</div>\n";
  }
  write_page(path, title, body);
}

}  // namespace diptych::report
