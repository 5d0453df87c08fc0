#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/random.h"
#include "io/file.h"

namespace diptych::testing {

// A folder that lasts as long as the object.
class Scratch {
 public:
  Scratch() {
    std::string pattern = fs::temp_directory_path() / "diptych-test-XXXXXX";
    if (mkdtemp(pattern.data()) == nullptr) fail_system("cannot create ", pattern);
    path_ = pattern;
  }
  ~Scratch() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  std::string operator/(const std::string& name) const { return path_ / name; }

  std::string write(const std::string& name, std::string_view bytes) const {
    make_directories((path_ / name).parent_path());
    File(path_ / name, File::Mode::kOverwrite).write(bytes);
    return path_ / name;
  }

 private:
  fs::path path_;
};

std::string fixture(const std::string& name);

template <class Work>
::testing::AssertionResult fails_with(const Work& work, std::string_view part) {
  try {
    work();
  } catch (const Error& error) {
    if (std::string_view(error.what()).find(part) != std::string_view::npos) return ::testing::AssertionSuccess();
    return ::testing::AssertionFailure() << "the message is: " << error.what();
  }
  return ::testing::AssertionFailure() << "nothing failed";
}

// Gives `read` copies of `bytes` with a few bytes changed, and returns how many it refused with an Error. Anything else
// that goes wrong fails the test, by exception or under the sanitizers.
template <class Read>
int refusals_of_damaged(const std::string& bytes, int copies, const Read& read) {
  int refused = 0;
  for (int copy = 0; copy < copies; ++copy) {
    Random random(Draw::kRowOrder, {copy});
    std::string damaged = bytes;
    for (int i = 0; i <= copy % 3; ++i) damaged[random.below(damaged.size())] = static_cast<char>(random.bits());
    try {
      read(damaged);
    } catch (const Error&) {
      ++refused;
    }
  }
  return refused;
}

using Members = std::vector<std::pair<std::string, std::string>>;

inline std::string tar_of(const Members& members) {
  std::string tar;
  for (const auto& [name, bytes] : members) {
    std::string header(512, '\0');
    const auto put = [&](size_t at, const std::string& text) { header.replace(at, text.size(), text); };
    put(0, name);
    put(124, string_printf("%011zo", bytes.size()));
    put(148, "        0");  // The checksum counts as spaces; then the type.
    put(257, "ustar");
    put(263, "00");
    unsigned sum = 0;
    for (const unsigned char c : header) sum += c;
    put(148, string_printf("%06o", sum) + '\0');
    tar += header + bytes + std::string((512 - bytes.size() % 512) % 512, '\0');
  }
  return tar + std::string(1024, '\0');
}

}  // namespace diptych::testing
