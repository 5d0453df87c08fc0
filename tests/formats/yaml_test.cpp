#include "formats/yaml.h"

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "support/files.h"

namespace diptych {
namespace {

TEST(Yaml, OwnKeysWinOverMergedOnesAndEarlierSourcesOverLater) {
  const Json all = parse_yaml("a: &a {x: 1, y: 1}\nb: &b {x: 2, z: 2}\nc:\n  y: 3\n  <<: [*a, *b]\n  w:\n");
  EXPECT_EQ(all.at("c").dump(), R"({"y":"3","x":"1","z":"2","w":null})");
}

TEST(Yaml, FaultsAreNamed) {
  EXPECT_TRUE(testing::fails_with([&] { parse_yaml("a: 1\na: 2\n"); }, "line 2: the key 'a' is given twice"));
  EXPECT_TRUE(testing::fails_with([&] { parse_yaml("a: [1\n"); }, "not valid YAML"));
  EXPECT_TRUE(testing::fails_with([&] { parse_yaml("a: &a [*a]\n"); }, "levels deep"));
  EXPECT_TRUE(testing::fails_with([&] { parse_yaml("a: 1\n---\nb: 2\n"); }, "several YAML documents"));
}

TEST(Yaml, AliasesCannotFillTheMemory) {
  std::string text = "a0: &a0 " + std::string(1 << 16, 'x') + "\n";
  for (int i = 1; i < 40; ++i) text += concat("a", i, ": &a", i, " [*a", i - 1, ", *a", i - 1, "]\n");
  EXPECT_TRUE(testing::fails_with([&] { parse_yaml(text); }, "unfold into too much"));
}

}  // namespace
}  // namespace diptych
