#include "fuzz/parsers.h"

#include <nlohmann/json.hpp>

#include "data/shards/pattern.h"
#include "data/tables/records.h"
#include "formats/tensor_file.h"
#include "formats/value.h"
#include "support/files.h"
#include "text/tokenizer.h"

// Seeded property tests: damaged input is refused or has the properties, and generated input reads back as it was made.
namespace diptych::testing {
namespace {

class Generated : public ::testing::Test {
 protected:
  static constexpr int kCases = 300;

  int64_t below(int64_t bound) { return static_cast<int64_t>(random_.below(bound)); }
  std::string one_of(const Strings& choices) { return choices[random_.below(choices.size())]; }

  std::string text_of(const Strings& pieces) {
    std::string text;
    for (int64_t i = below(6); i >= 0; --i) text += one_of(pieces);
    return text;
  }

  Json value(int depth) {
    const int64_t kind = below(depth < 4 ? 7 : 5);
    if (kind < 5) {
      const int64_t number = static_cast<int64_t>(random_.bits()) >> below(64);
      return Json{nullptr, below(2) == 0, number, random_.uniform(-1e9, 1e9), text_of({"a", "é", "\n", "猫"})}[kind];
    }
    Json container = kind == 5 ? Json::array() : Json::object();
    for (int64_t i = below(5); i > 0; --i)
      (kind == 5 ? container.emplace_back() : container[text_of({"k", "é"})]) = value(depth + 1);
    return container;
  }

  // A pattern, and its names.
  std::pair<std::string, Strings> pattern(int depth) {
    const int64_t kind = below(depth < 3 ? 4 : 2);
    if (const std::string word = text_of({"a", "/", ".", "-"}); kind == 0) return {word, {word}};
    Strings names;
    if (kind == 1) {
      const int64_t first = below(100), step = 1 + below(3), last = first + below(4);
      for (int64_t i = first; i <= last; i += step) names.push_back(string_printf("%04ld", i));
      return {string_printf("{%04ld..%04ld..%ld}", first, last, step), names};
    }
    const auto [left, lefts] = pattern(depth + 1);
    const auto [right, rights] = pattern(depth + 1);
    for (const std::string& a : lefts) {
      for (const std::string& b : kind == 2 ? rights : Strings{""}) names.push_back(a + b);
    }
    if (kind == 2) return {left + right, names};
    names.insert(names.end(), rights.begin(), rights.end());
    return {concat("{", left, ",", right, "}"), names};
  }

  Random random_{Draw::kGenerated, {1}};
  Scratch scratch_;
};

}  // namespace

TEST(Parsers, DamagedInputIsRefusedOrHasTheProperties) {
  for (const Parser& parser : parsers()) {
    SCOPED_TRACE(parser.name);
    for (const std::string& seed : parser.seeds) {
      parser.check(seed);
      EXPECT_GT(refusals_of_damaged(seed, 2000, parser.check), 0);
    }
  }
}

TEST_F(Generated, PicklesReadBack) {
  for (int i = 0; i < kCases; ++i) {
    const Json made = value(0);
    write_torch_file(scratch_ / "a.pt", to_value(made));
    EXPECT_EQ(as_json(read_tensor_file(scratch_ / "a.pt")), made);
  }
}

TEST_F(Generated, SafetensorsReadBack) {
  std::string bytes(1024, '\0');
  for (char& byte : bytes) byte = static_cast<char>(random_.bits());
  for (int i = 0; i < kCases; ++i) {
    std::map<std::string, HostTensor> made;
    for (int64_t count = below(5); count >= 0; --count) {
      HostTensor tensor{.dtype = kDTypes[below(kDTypes.size())].dtype};
      for (int64_t rank = below(4); rank > 0; --rank) tensor.shape.push_back(below(4));
      tensor.strides = contiguous_strides(tensor.shape);
      tensor.bytes = std::string_view(bytes).substr(below(500), extent_in_bytes(tensor));
      made[text_of({"w", ".", "\"", "é"})] = tensor;
    }
    write_safetensors(scratch_ / "a", made);
    const Value read = read_tensor_file(scratch_ / "a");
    ASSERT_EQ(read.as<Value::Dict>().size(), made.size());
    for (const auto& [name, tensor] : made) {
      const auto& got = read.at(name).as<HostTensor>();
      EXPECT_EQ(std::tie(got.dtype, got.shape, got.bytes), std::tie(tensor.dtype, tensor.shape, tensor.bytes));
    }
  }
}

TEST_F(Generated, TablesReadBackInAnyDialect) {
  for (int i = 0; i < kCases; ++i) {
    const std::string separator = one_of({",", ";", "\t", "|"}), end = one_of({"\n", "\r\n", "\r", "\n\n"});
    const auto cell = [&](const std::string& text) {
      const bool quotes =
          below(2) == 0 || text.starts_with('"') || text.find_first_of(separator + "\n") != std::string::npos;
      return quotes ? concat('"', replace_all(text, "\"", "\"\""), '"') : text;
    };
    std::string table = one_of({"", "Photos, 2024; all" + end, concat("sep=", separator, end)});
    table += concat(cell(one_of({"title", "Title"})), separator, cell(one_of({"filepath", "File Path"})), end);
    std::vector<Strings> made, read;
    for (int64_t rows = below(5); rows >= 0; --rows) {
      const Strings pieces{"a", "é", " ", ",", ";", "\t", "|", "\"", "\n"};
      const Strings& row = made.emplace_back(Strings{text_of(pieces) + ".jpg", text_of(pieces)});
      table += concat(cell(row[1]), separator, cell(row[0]), end);
    }
    read_records(table, {.columns = {{"filepath"}, {"title"}}},
                 [&](Place /*place*/, Strings row) { read.push_back(std::move(row)); });
    EXPECT_EQ(read, made) << table;
  }
}

TEST_F(Generated, PatternsGiveTheirNames) {
  for (int i = 0; i < kCases; ++i) {
    const auto [made, names] = pattern(0);
    EXPECT_EQ(expand_braces(made), names) << made;
  }
}

TEST_F(Generated, TokensSpellTheirWords) {
  for (int i = 0; i < kCases; ++i) {
    const Strings letters{"a", "th", "ing", "q", "é", "ß", "猫", "я"};
    const std::string words = concat(text_of(letters), " ", text_of(letters));
    EXPECT_EQ(trim(Tokenizer::decode(Tokenizer().encode(words))), words);
  }
}

}  // namespace diptych::testing
