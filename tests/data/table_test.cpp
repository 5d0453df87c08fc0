#include "data/tables/table.h"

#include "data/folders.h"
#include "data/tables/lists.h"
#include "data/texts.h"
#include "support/files.h"

namespace diptych::testing {
namespace {

class Table : public ::testing::Test {
 protected:
  std::string captions(std::string_view text, const TableOptions& options = {}) const {
    scratch_.write("a.png", "");
    const std::unique_ptr<Source> source = open_tables({{scratch_.write("pairs.csv", text)}}, options);
    std::vector<std::string> found;
    for (const auto stream = source->in_order({}); const auto sample = stream->next();)
      found.push_back(sample->caption);
    return join(found, "|");
  }

  Scratch scratch_;
};

}  // namespace

TEST_F(Table, ReadsTheSameWhateverTheDialect) {
  for (const char* text :
       {"filepath\ttitle\na.png\tone, two\na.png\t3\" nail\n",
        "filepath,title\r\na.png,\"one, two\"\r\n\r\na.png,\"3\"\" nail\"",
        "\xEF\xBB\xBFid;Title ;FILEPATH\n1;one, two;a.png\n;;\n2;3\" nail;a.png;\n",
        "Photos, by filepath\n\nfile_path|title\na.png|one, two\n\uFEFFfile_path|title\n.\\a.png|3\" nail",
        R"({"Title": "one, two", "filepath": "a.png"}
                              {"filepath": "a.png", "title": null}
                              {"filepath": "a.png", "title": "3\" nail", "tags": [1]})"}) {
    EXPECT_EQ(captions(text), "one, two|3\" nail") << text;
  }
  EXPECT_EQ(captions("x y\na.png \"two\nlines\"", {' ', "x", "y"}), "two\nlines");
}

TEST_F(Table, ALoneLikelyColumnIsUsed) {
  for (const char* text :
       {"id,photo,words,url,label\n1,a.png,one cat,http://a/b.png,big cat\n2,a.png,two cats,http://a/c.png,big cat",
        "Photos\n\nfile;text\na.png;one cat\na.png;two cats",
        R"([{"image": "a.png", "sentences": ["one cat", "two cats"]}])"}) {
    EXPECT_EQ(captions(text), "one cat|two cats") << text;
  }
  EXPECT_EQ(captions("画像,説明\na.png,猫です"), "猫です");
  EXPECT_TRUE(fails_with([&] { captions("image,text\na.png,x", {.caption_column = "txt"}); }, "no column 'txt'"));
}

TEST(Texts, TheFirstOfAListIsNotTakenForAHeader) {
  const Scratch scratch;
  for (const char* text : {"a cat\na dog\n", "1,a cat\n2,a dog\n"})
    EXPECT_TRUE(fails_with([&] { Texts(scratch.write("a.csv", text), {}); }, "no column 'title'"));
  EXPECT_EQ(Texts(scratch.write("a.csv", "Caption\na cat\na dog\n"), {}).size(), 2);
}

TEST(Splits, AreReadFromPathsAsHuggingFaceDoes) {
  const auto chosen = [](const Strings& files, const SplitRequest& request) {
    return join(choose_files(files, request));
  };
  const Strings files{"data/train-00000-of-00001.parquet", "data/dev-00000-of-00001.parquet", "data/test/0.parquet",
                      "data/extra-00000-of-00001.parquet"};
  EXPECT_EQ(chosen(files, {.purpose = Purpose::kTraining}), files[0]);
  EXPECT_EQ(chosen(files, {.purpose = Purpose::kValidation}), files[1]);
  EXPECT_EQ(chosen(files, {"test", Purpose::kTraining}), files[2]);
  EXPECT_EQ(chosen(files, {"extra"}), files[3]);
  EXPECT_EQ(chosen(files, {}), join(files));
  EXPECT_EQ(chosen({"contest.tar", "trains.tar"}, {.purpose = Purpose::kValidation}), "contest.tar, trains.tar");
  EXPECT_EQ(chosen({"en/train.parquet", "en/val.parquet", "de/val.parquet"}, {"en/validation"}), "en/val.parquet");
  EXPECT_TRUE(fails_with([&] { chosen(files, {"all"}); }, "#extra, #test, #train, #validation"));
}

TEST_F(Table, OnlyAnEmptyCaptionIsLeftOut) { EXPECT_EQ(captions("filepath,title\na.png,\na.png,NA\na.png"), "NA"); }

TEST_F(Table, FaultsAreNamed) {
  const auto refuses = [&](const char* text, const char* part) { return fails_with([&] { captions(text); }, part); };
  EXPECT_TRUE(refuses("url,text,id\n", "no column 'filepath' (found: url, text, id). Name one with --csv-img-key"));
  EXPECT_TRUE(refuses("", "pairs.csv: the table is empty"));
  EXPECT_TRUE(refuses("[\n {}\n]", "the table is empty"));
  EXPECT_TRUE(refuses("filepath,title\n", "no rows"));
  EXPECT_TRUE(refuses("filepath,title\na.png,one, two", "line 2 has 3 fields"));
  EXPECT_TRUE(refuses("filepath,title\na.png,\"open\na.png,x", "opens on line 2"));
  EXPECT_TRUE(refuses("filepath,title\na.png,\"open\na.png,a \"b\" c", "runs into line 3"));
  EXPECT_TRUE(refuses("filepath,title\na.png,x\nb.png,y\nc.png,z", "b.png (line 3), c.png (line 4)"));
  EXPECT_TRUE(refuses("a\tb\nx\ta red, old, big car\ny\tTitle", "(found: a, b)"));
  EXPECT_TRUE(refuses("Photos\nid;text\n1;x, y", "no column 'filepath' (found: id, text)"));
  EXPECT_TRUE(refuses(R"({"filepath": "a.png", "id": "x"})", "no column 'title' (found: filepath, id)"));
  EXPECT_TRUE(refuses("image,en,de\na.png,a cat,eine Katze", "several could take its place: en, de"));
  EXPECT_TRUE(refuses("left,right,title\na.png,a.png,x", "several could take its place: left, right"));
  EXPECT_TRUE(refuses("a.png,a cat\na.png,a dog", "no column 'filepath'"));
  EXPECT_TRUE(refuses(R"([{"filepath": ["a.png", "a.png"], "title": "x"}])", "entry 1: 'filepath' is a list"));
  EXPECT_TRUE(
      refuses(R"({"images": [{"id": 1, "file_name": "a.png"}], "annotations": [{"image_id": 2, "caption": "x"}]})",
              "image_id 2"));
  EXPECT_TRUE(
      refuses("{\"filepath\": \"a.png\"}\n{\"filepath\": \"a.png\", \"title\": NaN}", "line 2: not valid JSON"));
}

TEST_F(Table, AnAccentMayBeStoredApartFromItsLetter) {
  scratch_.write("e\u0301/b.png", "");
  EXPECT_EQ(captions("filepath,title\n\u00E9\\b.png,found"), "found");
}

TEST(Lists, ReadTheSameHoweverTheyWereSaved) {
  const Scratch scratch;
  const auto labels = [&](const char* text) { return join(read_labels(scratch.write("labels", text)), "|"); };
  for (const char* text :
       {"cat\ntench, Tinca\n", " cat \r\n\r\n\"tench, Tinca\"", "cat;;\n;;\ntench, Tinca;;", "Label\ncat\ntench, Tinca",
        "My animals\n\nclass\ncat\ntench, Tinca", "id,Class name\n0,cat\n1,\"tench, Tinca\"", "cat,\"tench, Tinca\""}) {
    EXPECT_EQ(labels(text), "cat|tench, Tinca") << text;
  }
  const std::string doubtful = scratch.write("names", "label\ncap\nlid");
  EXPECT_EQ(join(read_class_names(doubtful, 2)), "cap, lid");
  EXPECT_EQ(join(read_class_names(doubtful, 3)), "label, cap, lid");
  EXPECT_EQ(join(read_class_names(doubtful)), "label, cap, lid");
  EXPECT_EQ(labels("id,name\n0,cat\n1,dog"), "cat|dog");
  EXPECT_EQ(labels("bottle\nlabel\ncap"), "bottle|label|cap");
  EXPECT_EQ(labels("labels\nlabel\ncap"), "label|cap");
  EXPECT_EQ(join(read_labels("cat, a dog,\"x, y\""), "|"), "cat|a dog|x, y");
}

TEST(Folders, ListImagesByPathAndSurviveLoops) {
  const Scratch scratch;
  for (const char* name : {"b/2.JPG", "a/é 1.png", "a/._1.png", ".cache/3.png", "a/notes.txt"}) scratch.write(name, "");
  scratch.write("b/no_ending", fixture("ramp.bmp"));
  scratch.write("b/cars", "BMW and other makes");
  fs::create_directory_symlink(scratch / "", scratch / "a/loop");
  std::vector<std::string> names;
  for (const Sample& sample : list_images(scratch / "")) names.push_back(sample.name);
  EXPECT_EQ(names, (std::vector{scratch / "a/é 1.png", scratch / "b/2.JPG", scratch / "b/no_ending"}));
}

}  // namespace diptych::testing
