#include "fuzz/parsers.h"

#include <algorithm>

#include "base/bytes.h"
#include "base/log.h"
#include "data/shards/pattern.h"
#include "data/tables/records.h"
#include "formats/pickle.h"
#include "formats/tensor_file.h"
#include "formats/zip.h"
#include "http/access.h"
#include "http/requests.h"
#include "image/decode.h"
#include "image/encode.h"
#include "io/base64.h"
#include "report/chart.h"
#include "text/tokenizer.h"

namespace diptych::testing {
namespace {

constexpr std::string_view kStorage = "twenty-four bytes here.\n";

void require(bool holds, const char* property) {
  if (!holds) throw std::logic_error(property);
}

void check_tensors(const Value& value, std::string_view storage) {
  if (value.is<Value::List>()) {
    for (const Value& item : value.as<Value::List>().items) check_tensors(item, storage);
  } else if (value.is<Value::Dict>()) {
    for (const Value::Entry& entry : value.as<Value::Dict>()) check_tensors(entry.value, storage);
  } else if (value.is<HostTensor>()) {
    const auto& tensor = value.as<HostTensor>();
    require(std::ssize(tensor.bytes) == extent_in_bytes(tensor), "a tensor has the bytes that its shape reaches");
    require(tensor.bytes.begin() >= storage.begin() && tensor.bytes.end() <= storage.end(),
            "a tensor lies in its file");
  }
}

void check_pickle(std::string_view bytes) {
  check_tensors(read_pickle(bytes, [](const std::string& /*key*/) { return kStorage; }, nullptr), kStorage);
}

void check_safetensors(std::string_view bytes) { check_tensors(read_safetensors({.bytes = bytes}), bytes); }

void check_zip(std::string_view bytes) {
  const ZipReader zip(bytes);
  const std::string_view member = zip.view(zip.first_name());
  require(member.begin() >= bytes.begin() && member.end() <= bytes.end(), "a member lies in its archive");
  zip.verify_all();
}

std::vector<Strings> rows_of(std::string_view text) {
  const log::Quiet quiet;
  std::vector<Strings> rows;
  read_records(text, {.columns = columns_for({}, Annotation::kCaption)},
               [&](Place /*place*/, Strings row) { rows.push_back(std::move(row)); });
  return rows;
}

void check_table(std::string_view bytes) {
  const std::vector<Strings> rows = rows_of(bytes);
  std::string quoted = "number,filepath,title\n";
  for (const Strings& row : rows)
    quoted +=
        concat("1,\"", replace_all(row.at(0), "\"", "\"\""), "\",\"", replace_all(row.at(1), "\"", "\"\""), "\"\n");
  require(rows_of(quoted) == rows, "a table reads the same when it is saved again");
}

void check_braces(std::string_view bytes) {
  constexpr size_t kMost = 1000;
  std::vector<std::string> names = expand_braces(bytes, kMost);
  require(!names.empty() && names.size() <= kMost, "a pattern has names, within the limit");
  for (std::string& name : names) name += ".tar";
  require(expand_braces(concat(bytes, ".tar"), 2 * kMost) == names, "an ending goes to every name");
}

void check_tokenizer(std::string_view bytes) {
  const std::vector<int32_t> ids = Tokenizer().encode(bytes), fewer = Tokenizer(8).encode(bytes);
  require(ids.size() <= 77 && ids.front() == Tokenizer::kStartOfText && ids.back() == Tokenizer::kEndOfText,
          "a caption fits the context, between its two marks");
  require(std::ranges::min(ids) >= 0 && std::ranges::max(ids) < Tokenizer::kVocabularySize,
          "ids are in the vocabulary");
  require(std::equal(fewer.begin(), fewer.end() - 1, ids.begin()), "a shorter context only cuts");
}

void check_bmp(std::string_view bytes) {
  constexpr int64_t kMostPixels = 1 << 20;  // Runs can fill a far larger one, which only takes time.
  if (!bytes.starts_with("BM")) fail("another format");
  ByteReader header(bytes, 14);
  const bool is_short = header.read<uint32_t>() == 12;
  const auto side = [&] { return std::abs(is_short ? header.read<uint16_t>() : int64_t{header.read<int32_t>()}); };
  if (const int64_t width = side(); width * side() > kMostPixels) fail("too large");
  const Image image = to_rgb(decode_image(bytes, PixelMode::kAsSeen));
  require(image.pixels.size() == image.row_bytes() * image.height, "an image has all its pixels");
}

void check_run_log(std::string_view bytes) {
  const report::Curve loss = report::parse_run_log(bytes).loss;
  if (loss.empty()) fail("no steps");
  const std::string svg = report::chart("", {loss}, loss.rbegin()->first);
  require(svg.find("nan") == std::string::npos && svg.find("inf") == std::string::npos, "every point has a place");
}

void check_inputs(const std::vector<http::Input>& inputs, std::string_view body) {
  size_t bytes = 0;
  for (const http::Input& input : inputs) bytes += input.content.size();
  require(!inputs.empty() && inputs.size() <= http::kMostInputs && bytes <= body.size(), "a request has its inputs");
}

void check_embeddings_request(std::string_view bytes) {
  check_inputs(http::parse_embeddings_request(bytes).inputs, bytes);
}
void check_classify_request(std::string_view bytes) { check_inputs(http::parse_classify_request(bytes).images, bytes); }
void check_search_request(std::string_view bytes) { check_inputs(http::parse_search_request(bytes).terms, bytes); }

void check_base64(std::string_view bytes) {
  require(from_base64(to_base64(bytes)) == bytes, "any bytes come back");
  if (!from_base64(bytes)) fail("not base64");
}

void check_host(std::string_view bytes) {
  http::check_host_is_loopback({.host = std::string(bytes)});
  const std::string name = ascii_lower(bytes.substr(0, bytes.find(':')));
  require(name == "localhost" || name == "[" || name.find_first_not_of(".0123456789") == std::string::npos,
          "no name passes that another site could own");
}

std::string example_pickle() {
  const HostTensor tensor{.shape = {2, 3}, .strides = {3, 1}, .bytes = kStorage};
  return write_pickle(Value::Dict{{"a", Value::List{{int64_t{-70000}, 2.5, Value(), true}}}, {"é", tensor}}).bytes;
}

std::string example_safetensors() {
  const std::string header = R"({"__metadata__":{},"w":{"dtype":"F16","shape":[2,2],"data_offsets":[7,15]}})";
  std::string bytes;
  append_numbers(bytes, uint64_t{header.size()});
  return concat(bytes, header, kStorage);
}

std::string example_zip() {
  const std::unique_ptr<File> file = File::in_memory();
  ZipWriter zip(*file);
  zip.add("archive/data.pkl", kStorage);
  zip.finish();
  return read_file(file->path());
}

}  // namespace

const std::vector<Parser>& parsers() {
  static const std::vector<Parser> all{
      {"pickle", {example_pickle()}, check_pickle},
      {"safetensors", {example_safetensors()}, check_safetensors},
      {"zip", {example_zip()}, check_zip},
      {"table",
       {"Photos\n\nFilepath;title\r\na.png;\"one;\n\"\"two\"\"\"\n;\n", "filepath\ttitle\na.png\t3\" nail",
        R"({"filepath": "a.png", "title": "caf\u00e9", "id": [1]})", "file,text\na.png,a cat\n",
        R"([{"image": "a.png", "caption": ["one", "two"]}])",
        R"({"images": [{"id": 1, "file_name": "a.png"}], "annotations": [{"image_id": 1, "caption": "one"}]})",
        R"({"images": [{"filename": "a.png", "split": "val", "sentences": [{"raw": "one"}]}]})"},
       check_table},
      {"braces", {"a/{00..12..3}/{b,c{1..2},}{x}.tar"}, check_braces},
      {"tokenizer", {"It's 3 CAFÃ‰S &amp;amp; a &#x1F600; <end_of_text> ﬁne ΣΑΣ 猫"}, check_tokenizer},
      {"bmp", {encode_bmp(Image(3, 2, ColorModel::kRgb))}, check_bmp},
      {"run_log",
       {"1 | INFO | Train Epoch: 0 [ 8/16 (50%)] Batch (t): 1.0, 8.0/s LR: 0.1 Loss: 2.5 (2.5)\n"
        "Epoch: 1.00/2 Step: 3/8 Lr: 0.1 loss: 1.5\nEval Epoch: 1 a: 0.5\tb: 1\nParams:\nlr: 1\n"},
       check_run_log},
      {"embeddings_request",
       {R"({"input": ["a", "data:image/png;base64,QUJD"], "dimensions": 3, "encoding_format": "base64"})",
        R"({"input": "data:;base64,QQ==", "modality": "image"})"},
       check_embeddings_request},
      {"classify_request",
       {R"({"input": "data:image/png;base64,QUI=", "labels": ["a", "b"], "templates": "{}", "top": 2})"},
       check_classify_request},
      {"search_request",
       {R"({"query": ["a", {"id": "0f"}], "subtract": "data:;base64,", "top": 5})"},
       check_search_request},
      {"base64", {"QUJD\nQQ=="}, check_base64},
      {"host", {"localhost:80", "127.0.0.1", "[::1]:8000"}, check_host},
  };
  return all;
}

}  // namespace diptych::testing
