#include "image/formats.h"

namespace diptych {
namespace {

using namespace std::string_view_literals;

// The brands that an ISO media file lists in its first box.
bool has_brand(std::string_view start, std::string_view brand) {
  if (start.size() < 12 || start.substr(4, 4) != "ftyp") return false;
  return start.substr(0, static_cast<unsigned char>(start[3])).find(brand, 8) != std::string_view::npos;
}

// Empty if it is unknown.
std::string_view foreign_format(std::string_view start) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 14> kSignatures{{
      {"\xFF\x0A", "JPEG XL"},
      {"\0\0\0\x0CJXL "sv, "JPEG XL"},
      {"\0\0\0\x0CjP  "sv, "JPEG 2000"},
      {"\xFF\x4F\xFF\x51", "JPEG 2000"},
      {"8BPS", "Photoshop"},
      {"%PDF", "PDF"},
      {"P2\n", "PGM"},
      {"P5\n", "PGM"},
      {"P3\n", "PPM"},
      {"P6\n", "PPM"},
      {"\0\0\1\0"sv, "ICO"},
      {"\x76\x2F\x31\x01", "OpenEXR"},
      {"<svg", "SVG"},
      {"<?xml", "SVG or XML"},
  }};
  for (const auto& [signature, name] : kSignatures) {
    if (start.starts_with(signature)) return name;
  }
  return {};
}

}  // namespace

std::optional<ImageFormat> format_of(std::string_view start) {
  constexpr size_t kShortest = 12;
  if (start.starts_with("\xFF\xD8\xFF")) return ImageFormat::kJpeg;
  if (start.starts_with("\x89PNG")) return ImageFormat::kPng;
  if (start.starts_with("GIF8")) return ImageFormat::kGif;
  if (start.size() < kShortest) return std::nullopt;
  if (start.starts_with("RIFF") && start.substr(8, 4) == "WEBP") return ImageFormat::kWebp;
  // Text can start with "BM" too, but has no zero bytes.
  if (start.starts_with("BM") && start.find('\0') < kShortest) return ImageFormat::kBmp;
  for (const std::string_view tiff : {"II*\0"sv, "MM\0*"sv, "II+\0"sv, "MM\0+"sv}) {
    if (start.starts_with(tiff)) return ImageFormat::kTiff;
  }
  if (has_brand(start, "avif") || has_brand(start, "avis")) return ImageFormat::kAvif;
  if (has_brand(start, "hei") || has_brand(start, "mif1")) return ImageFormat::kHeic;
  return std::nullopt;
}

ImageFormat require_format(std::string_view start) {
  if (const std::optional<ImageFormat> format = format_of(start)) return *format;
  if (start.empty()) fail("the image file is empty");
  if (const std::string_view name = foreign_format(start); !name.empty())
    fail("its format is ", name, ", which is not read. Convert it to JPEG or PNG.");
  fail("not a JPEG, PNG, WebP, GIF, BMP, TIFF, AVIF or HEIC image");
}

}  // namespace diptych
