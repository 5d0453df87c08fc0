#include "report/html.h"

#include "base/log.h"
#include "base/resources.h"

namespace diptych::report {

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

void write_page(const fs::path& path, std::string_view title, std::string_view body) {
  make_directories(path.parent_path());
  write_file_atomically(
      path, concat("<!DOCTYPE html>\n<html lang=en>\n<meta charset=utf-8>\n"
                   "<meta name=viewport content='width=device-width, initial-scale=1'>\n"
                   "<meta http-equiv=Content-Security-Policy content=\"default-src 'none'; img-src data:; "
                   "style-src 'unsafe-inline'\">\n<title>",
                   escaped(title), "</title>\n<style>\n", resource("page.css"), "</style>\n<h1>", escaped(title),
                   "</h1>\n", body, "</html>\n"));
  log::info("Wrote ", path.string());
}

}  // namespace diptych::report
