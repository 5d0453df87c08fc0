#include "report/html.h"

#include "base/log.h"
#include "base/resources.h"
#include "base/secrets.h"
#include "io/outputs.h"

namespace diptych::report {

namespace {

constexpr std::string_view kHead =
    "<!DOCTYPE html>\n<html lang=en>\n<meta charset=utf-8>\n"
    "<meta name=viewport content='width=device-width, initial-scale=1'>\n"
    "<meta http-equiv=Content-Security-Policy content=\"default-src 'none'; img-src data:; "
    "style-src 'unsafe-inline'\">\n<title>";

}  // namespace

std::string escaped(std::string_view text) {
  std::string out;
  for (const char c : text) {
    if (std::string_view("&<>\"'").find(c) != std::string_view::npos) {
      out += concat("&#", int{c}, ";");
    } else {
      out += static_cast<unsigned char>(c) < ' ' ? ' ' : c;
    }
  }
  return out;
}

std::string percent(double share) { return string_printf("%.1f%%", 100 * share); }

std::string heading(std::string_view title, std::string_view remark) {
  return concat("<h2>", escaped(title), " <small>", escaped(remark), "</small></h2>\n");
}

void check_page_replaceable(const fs::path& path, std::string_view flag) {
  check_replaceable(path, "a page that diptych wrote", flag,
                    [](std::string_view page) { return page.starts_with(kHead); });
}

void write_page(const fs::path& path, std::string_view title, std::string_view body) {
  make_directories(path.parent_path());
  const std::string shown = escaped(without_secrets(title));
  write_file_atomically(path, concat(kHead, shown, "</title>\n<style>\n", resource("page.css"), "</style>\n<h1>", shown,
                                     "</h1>\n", body, "</html>\n"));
  log::info("Wrote ", path.string());
}

}  // namespace diptych::report
