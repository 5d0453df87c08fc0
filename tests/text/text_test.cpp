#include "base/unicode.h"
#include "support/files.h"
#include "text/clean.h"
#include "text/sentence_pieces.h"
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

TEST(Tokenizer, DecodesWhatItEncodesAndLeavesBrokenCharactersOut) {
  EXPECT_EQ(Tokenizer::decode(Tokenizer().encode("A café, 日本 🎉")), "a café , 日本 🎉");
  std::vector<int32_t> ids = Tokenizer().encode("x 猫");
  ids.erase(ids.end() - 2);
  EXPECT_EQ(Tokenizer::decode(ids), "x");
}

// Each byte of a small file is changed in turn. The sanitizers see any read past an edge.
TEST(SubwordTokenizer, ADamagedFileIsAnErrorOrGivesIdsOfItsOwn) {
  const std::string specials = R"("<s>": 0, "<pad>": 1, "</s>": 2, "<unk>": 3, )";
  const std::string merged = R"({"added_tokens": [{"id": 7, "content": "eng_Latn"}], "model": {"vocab": {)" + specials +
                             R"("a": 4, "é": 5, "aé": 6}, "merges": ["a é"]}})";
  const std::string scored = R"({"normalizer": {"type": "Precompiled", "precompiled_charsmap": "CAAAAACAAQBhBQAAYgA="},
      "model": {"vocab": [["<s>", 0], ["<pad>", 0], ["</s>", 0], ["<unk>", 0], ["▁", -1], ["aé", -2]]}})";
  const std::string listed =
      R"({"model": {"vocab": {"[PAD]": 0, "[UNK]": 1, "[CLS]": 2, "[SEP]": 3, "a": 4, "##e": 5}}})";
  for (const auto& [kind, file] :
       {std::pair{"Nllb", merged}, {"Roberta", merged}, {"XLMRoberta", scored}, {"Bert", listed}}) {
    const std::string settings = concat(R"({"tokenizer_class": ")", kind, R"(Tokenizer"})");
    const auto gives_own_ids = [&](const std::string& bytes) {
      const auto saved =
          SavedTokenizer::load({{SavedTokenizer::kSettingsFile, settings}, {"tokenizer.json", bytes}}, {});
      const std::vector<int32_t> ids = Tokenizer(9, saved).encode("aé <s>aaé 猫");
      return ids.size() > 4 && std::ranges::min(ids) >= 0 && std::ranges::max(ids) <= saved->highest_id();
    };
    EXPECT_TRUE(gives_own_ids(file)) << kind;
    for (size_t i = 0; i < file.size(); ++i) {
      for (const char* other : {"", "9", "A"}) {
        const std::string damaged = std::string(file).replace(i, 1, other);
        try {
          EXPECT_TRUE(gives_own_ids(damaged)) << damaged;
        } catch (const Error& error) {
          EXPECT_STRNE(error.what(), "");
        }
      }
    }
  }
}

TEST(SentencePieces, NamesTheFileThatIsWrong) {
  const std::string settings = R"({"tokenizer_class": "T5Tokenizer", "eos_token": "</s>", "pad_token": "</s>"})";
  const auto json = [](const std::string& model) {
    return R"({"added_tokens": [], "normalizer": null, "model": )" + model + "}";
  };
  const std::string good = json(R"({"type": "Unigram", "unk_id": 0, "vocab": [["?", 0], ["</s>", 0], ["▁a", -1]]})");
  const auto outcome = [](const std::string& config, const std::string& name, const std::string& bytes) {
    try {
      return join(SavedTokenizer::load({{SentencePieces::kSettingsFile, config}, {name, bytes}}, {})->encode(" a  a "));
    } catch (const Error& error) {
      return std::string(error.what()).substr(0, std::string_view(error.what()).find(':'));
    }
  };
  EXPECT_EQ(outcome(settings, "tokenizer.json", good), "2, 2");
  EXPECT_EQ(outcome(settings, "spiece.model", good), "spiece.model");
  EXPECT_EQ(outcome(replace_all(settings, "T5", "GPT2"), "tokenizer.json", good), SentencePieces::kSettingsFile);
  EXPECT_EQ(outcome(replace_all(settings, "</s>", "<eos>"), "tokenizer.json", good), SentencePieces::kSettingsFile);
  for (const std::string& bad :
       {good.substr(0, 70), json(R"({"type": "WordPiece"})"), replace_all(good, "id\": 0", "id\": 9"),
        replace_all(good, "\"unk_id", "\"byte_fallback\": true, \"unk_id"),
        json(R"({"type": "BPE", "vocab": {"a": 7}})")}) {
    EXPECT_EQ(outcome(settings, "tokenizer.json", bad), "tokenizer.json") << bad;
  }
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
