#include "data/table.h"

#include "data/folders.h"
#include "support/files.h"

namespace diptych::testing {
namespace {

class Table : public ::testing::Test {
 protected:
  std::string captions(std::string_view text, const TableOptions& options = {}) const {
    scratch_.write("a.png", "");
    const std::unique_ptr<Source> source = open_table(scratch_.write("pairs.csv", text), options);
    std::vector<std::string> found;
    for (const auto stream = source->in_order({}); const auto sample = stream->next();)
      found.push_back(sample->caption);
    return join(found, "|");
  }

  Scratch scratch_;
};

}  // namespace

TEST_F(Table, ReadsTheSameWhateverTheDialect) {
  for (const char* text : {"filepath\ttitle\na.png\tone, two\na.png\t3\" nail\n",
                           "filepath,title\r\na.png,\"one, two\"\r\n\r\na.png,\"3\"\" nail\"",
                           "\xEF\xBB\xBFid;Title ;FILEPATH\n1;one, two;a.png\n;;\n2;3\" nail;a.png;\n"}) {
    EXPECT_EQ(captions(text), "one, two|3\" nail") << text;
  }
  EXPECT_EQ(captions("x y\na.png \"two\nlines\"", {' ', "x", "y"}), "two\nlines");
}

TEST_F(Table, OnlyAnEmptyCaptionIsLeftOut) { EXPECT_EQ(captions("filepath,title\na.png,\na.png,NA\na.png"), "NA"); }

TEST_F(Table, FaultsAreNamed) {
  const auto refuses = [&](const char* text, const char* part) { return fails_with([&] { captions(text); }, part); };
  EXPECT_TRUE(refuses("image,text,id\n", "no column 'filepath' (found: image, text, id). Name one with --csv-img-key"));
  EXPECT_TRUE(refuses("", "pairs.csv: the table is empty"));
  EXPECT_TRUE(refuses("filepath,title\n", "no rows"));
  EXPECT_TRUE(refuses("filepath,title\na.png,one, two", "line 2 has 3 fields"));
  EXPECT_TRUE(refuses("filepath,title\na.png,\"open\na.png,x", "opens on line 2"));
  EXPECT_TRUE(refuses("filepath,title\na.png,\"open\na.png,a \"b\" c", "runs into line 3"));
  EXPECT_TRUE(refuses("filepath,title\na.png,x\nb.png,y\nc.png,z", "b.png (line 3), c.png (line 4)"));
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
