#include "formats/tensor_file.h"

#include <nlohmann/json.hpp>

#include "base/bytes.h"
#include "formats/pickle.h"
#include "formats/value.h"
#include "support/files.h"

// tests/program/test_checkpoints.py exchanges files with PyTorch.
namespace diptych::testing {
namespace {

using namespace std::string_literals;

constexpr std::string_view kPlain = R"({"a":[1,-70000,5000000000,2.5,null,true],"é":{"b":"text"}})";
constexpr std::string_view kSixFloats = "twenty-four bytes of data";

Value example() {
  const HostTensor tensor{.shape = {2, 3}, .strides = {3, 1}, .bytes = kSixFloats.substr(0, 24)};
  return Value::Dict{{"plain", to_value(parse_json(kPlain))}, {"tensor", tensor}};
}

Value unpickle(std::string_view bytes) {
  return read_pickle(bytes, [](const std::string& /*key*/) { return kSixFloats.substr(0, 24); }, nullptr);
}

std::string safetensors_of(const std::string& header) {
  std::string bytes;
  append_numbers(bytes, uint64_t{header.size()});
  return bytes + header + std::string(kSixFloats);
}

}  // namespace

TEST(TorchFile, RoundTrips) {
  const Scratch scratch;
  write_torch_file(scratch / "a.pt", example());
  const Value read = read_tensor_file(scratch / "a.pt");
  EXPECT_EQ(as_json(read.at("plain")).dump(), kPlain);
  const auto& tensor = read.at("tensor").as<HostTensor>();
  EXPECT_EQ(tensor.shape, (std::vector<int64_t>{2, 3}));
  EXPECT_EQ(tensor.bytes, kSixFloats.substr(0, 24));
  EXPECT_EQ(reinterpret_cast<uintptr_t>(tensor.bytes.data()) % 64, 0);
}

TEST(TorchFile, DamageIsNoticed) {
  const Scratch scratch;
  write_torch_file(scratch / "a.pt", example());
  const std::string bytes = read_file(scratch / "a.pt");
  const auto read = [&](const std::string& content) { return read_tensor_file(scratch.write("b.pt", content)); };
  EXPECT_TRUE(fails_with([&] { read(bytes.substr(0, bytes.size() / 2)); }, "b.pt: the file is truncated"));
  EXPECT_TRUE(fails_with([&] { read(replace_all(bytes, "twenty", "thirty")); }, "wrong checksum"));
  EXPECT_GT(refusals_of_damaged(bytes, 1000, read), 0);
}

TEST(Pickle, NamesWhatItWillNotRun) {
  EXPECT_TRUE(fails_with(
      [] {
        unpickle(
            "\x80\x02"
            "cos\nsystem\nX\x04\0\0\0true\x85R."s);
      },
      "asks for os.system"));
  EXPECT_TRUE(fails_with(
      [] {
        unpickle(
            "\x80\x02"
            "cargparse\nNamespace\n)\x81.");
      },
      "asks for argparse.Namespace"));
}

TEST(Pickle, LeavesOtherObjectsUnread) {
  const Value list = unpickle("(cos\nsystem\nX\x04\0\0\0true\x85Rca\nB\n)\x81q\x01}X\x01\0\0\0xh\x01sbt."s);
  EXPECT_EQ(list.as<Value::List>().items.at(0).as<Value::Unread>().type, "os.system");
  EXPECT_EQ(list.as<Value::List>().items.at(1).as<Value::Unread>().type, "a.B");  // Its attribute is itself.
}

TEST(Pickle, CyclesAndBombsAreRefused) {
  EXPECT_TRUE(fails_with(
      [] {
        unpickle(
            "]q\x01h\x01"
            "a.");
      },
      "nested"));
  std::string doubling = "N";
  for (int i = 0; i < 40; ++i) doubling += "q\x01h\x01\x86";
  EXPECT_TRUE(fails_with([&] { unpickle(doubling + "."); }, "objects"));
  EXPECT_GT(refusals_of_damaged(write_pickle(example()).bytes, 5000, unpickle), 0);
}

TEST(Safetensors, TensorsMustLieInTheFile) {
  const auto read = [](const std::string& bytes) { return read_safetensors({.bytes = bytes}); };
  const std::string good = safetensors_of(R"({"w":{"dtype":"F16","shape":[2,2],"data_offsets":[7,15]}})");
  EXPECT_EQ(read(good).at("w").as<HostTensor>().bytes, "four byt");
  EXPECT_TRUE(fails_with([&] { read(safetensors_of(R"({"w":{"dtype":"F32","shape":[7],"data_offsets":[0,28]}})")); },
                         "truncated"));
  EXPECT_TRUE(fails_with([&] { read(replace_all(good, "[2,2]", "[2,3]")); }, "does not match"));
  EXPECT_GT(refusals_of_damaged(good, 2000, read), 0);
}

}  // namespace diptych::testing
