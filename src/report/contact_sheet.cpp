#include "report/contact_sheet.h"

#include <algorithm>

#include "base/strings.h"
#include "image/encode.h"
#include "io/base64.h"
#include "report/html.h"

namespace diptych::report {
namespace {

constexpr int kLongestSide = 224;

}  // namespace

std::string picture_tile(const Image& rgb, const std::string& name, const std::string& note) {
  return concat("<figure><img alt='' src='data:image/webp;base64,", to_base64(encode_thumbnail(rgb, kLongestSide)),
                "'><figcaption>", escaped(note), "<small>", escaped(name), "</small></figcaption></figure>\n");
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
