#include "base/unicode.h"
#include "support/files.h"
#include "text/clean.h"
#include "text/tokenizer.h"

// tests/program/test_tokenize.py compares ids with open_clip's.
namespace diptych::testing {
namespace {

std::string cleaned(std::string_view caption) { return encode_utf8(clean_caption(caption)); }

}  // namespace

TEST(Clean, RepairsDamage) {
  EXPECT_EQ(cleaned("CafÃ© â€œokâ€\u009d"), "café \"ok\"");
  EXPECT_EQ(cleaned("cafÃƒÂ©"), "café");
  EXPECT_EQ(cleaned("Tom &amp;amp; Jerry &#8217;s &copy 2020"), "tom & jerry 's © 2020");
  EXPECT_EQ(cleaned("ﬁne Ｗide \x1b[31mred"), "fine wide red");
}

TEST(Clean, LeavesRealTextAlone) {
  EXPECT_EQ(cleaned("CAFÉ™ «ÉTÉ» IRMÃ E Fuß…"), "café™ «été» irmã e fuß…");
  EXPECT_EQ(cleaned("AT&T &; &#; R&D;"), "at&t &; &#; r&d;");
}

TEST(Tokenizer, CutsToTheContextAndStillEnds) {
  const std::vector<int32_t> whole = Tokenizer().encode("one two three four");
  EXPECT_EQ(Tokenizer(4).encode("one two three four"),
            (std::vector{whole[0], whole[1], whole[2], Tokenizer::kEndOfText}));
  EXPECT_EQ(Tokenizer().encode(""), (std::vector{Tokenizer::kStartOfText, Tokenizer::kEndOfText}));
  EXPECT_EQ(Tokenizer().encode("x" + replace_all(std::string(20000, 'e'), "e", "é")).size(), 77);
}

TEST(Tokenizer, RefusesOnlyInvalidUtf8) {
  const std::string caption = "A &lt;b&gt; cafÃ© ΟΔΟΣ it's 😀 &#x1F600; <end_of_text>";
  EXPECT_GT(refusals_of_damaged(caption, 2000,
                                [](const std::string& text) {
                                  if (is_utf8(text)) {
                                    EXPECT_NO_THROW(Tokenizer().encode(text));
                                  }
                                  Tokenizer().encode(text);
                                }),
            0);
}

}  // namespace diptych::testing
