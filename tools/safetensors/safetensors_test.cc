#include <sys/stat.h>

#include <random>
#include <string>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "treecomm/tools/safetensors/file.h"
#include "treecomm/tools/safetensors/header.h"
#include "treecomm/tools/safetensors/test_file.h"

namespace treecomm::safetensors {
namespace {

absl::StatusOr<Header> Parse(std::string_view file) {
  return ParseHeader(file, std::ssize(file));
}

void ExpectError(const absl::Status& status, std::string_view text) {
  EXPECT_TRUE(absl::StrContains(status.message(), text))
      << "wanted: " << text << "\ngot: " << status;
  EXPECT_LT(status.message().size(), 500U);
}

std::string Item(std::string_view name, std::string_view shape,
                 std::string_view offsets, std::string_view dtype = "U8") {
  return absl::StrCat("\"", name, R"(":{"dtype":")", dtype, R"(","shape":)",
                      shape, R"(,"data_offsets":)", offsets, "}");
}

TEST(Safetensors, MapsAFileInTheOrderOfItsElements) {
  Tensor weight;
  {
    const Tree tree = MapFile(WriteTestFile("sample", SampleBytes())).value();
    EXPECT_TRUE(tree.keys() ==
                std::vector<Key>({"step", "", "h.0.weight", "caf\xc3\xa9"}));
    EXPECT_EQ(tree[""].as<Tensor>().value().ToString(), "f32[0,3]");
    EXPECT_EQ(tree["step"].as<Tensor>().value().ToBytes().value(), "s");
    weight = tree["h.0.weight"].as<Tensor>().value();
  }
  EXPECT_EQ(weight.ToString(), "bf16[2,2]");
  EXPECT_EQ(weight.ToBytes().value(), "WWXXYYZZ");
  EXPECT_TRUE(weight.is_read_only());
}

TEST(Safetensors, NeedsOnlyTheHeader) {
  const std::string file = SampleBytes();
  const int64_t size = std::ssize(file);
  for (const auto& header : {ParseHeader(file.substr(0, size - 11), size),
                             ReadHeader(WriteTestFile("header", file))}) {
    EXPECT_EQ(header.value().tensors.back().offset, size - 2);
    EXPECT_EQ(header->tensors.back().spec.ToString(), "f8e4m3fn[2]");
    EXPECT_EQ(header->metadata.at("format"), "pt");
    EXPECT_EQ(header->metadata.size(), 2U);
  }
}

TEST(Safetensors, AcceptsUnusualFiles) {
  EXPECT_TRUE(Parse(FileBytes("{}")).value().tensors.empty());
  EXPECT_TRUE(Parse(FileBytes(R"( {"__metadata__":null})")).ok());
  // This length starts with the bytes of a pickle.
  EXPECT_TRUE(Parse(FileBytes("{}" + std::string(0x280 - 2, ' '))).ok());
  const std::string large = FileBytes(
      "{" + Item("w", "[3,1000000000]", "[0,24000000000]", "C64") + "}");
  EXPECT_TRUE(ParseHeader(large, std::ssize(large) + 24'000'000'000).ok());
}

TEST(Safetensors, CallsEveryShortenedFileTruncated) {
  const std::string file = SampleBytes();
  for (size_t size = 1; size < file.size(); ++size) {
    ExpectError(Parse(file.substr(0, size)).status(), "the file is truncated");
  }
  ExpectError(Parse(file.substr(0, file.size() - 3)).status(),
              R"(truncated in tensor "h.0.weight")");
  ExpectError(Parse(file + "\n").status(), "1 byte(s) after its last tensor");
}

TEST(Safetensors, NamesWhatIsWrongWithAHeader) {
  const std::string a = Item("a", "[4]", "[0,4]");
  std::string many_dims = "[1";
  for (int i = 0; i < 64; ++i) many_dims += ",1";
  const std::pair<std::string, const char*> cases[] = {
      {a + "," + a, R"(tensor "a" is listed twice)"},
      {a + "," + Item("b", "[2]", "[2,4]"), R"("b" overlaps tensor "a")"},
      {Item("a", "[1]", "[3,4]"), R"(the 3 byte(s) before tensor "a")"},
      {Item("a", "[1]", "[9223372036854775806,9223372036854775807]"),
       "no tensor owns"},
      {Item("a", "[4]", "[4,0]"), "not a start and an end"},
      {Item("a", "[4]", "[0,4,8]"), "not a start and an end"},
      {Item("a", "[4]", "[0,4]", "F32"), "f32[4], which takes 16 bytes"},
      {Item("a", "[8]", "[0,6]", "F6_E2M3"), R"(unsupported dtype "F6_E2M3")"},
      {Item("a", "[8,1]", "[0,4]", "F4"), "needs an even last dim"},
      {Item("a", "[2,4]", "[0,8]", "F4"),
       "is f4e2m1fnx2[2,2], which takes 4 bytes"},
      {Item("a", "[4294967296,4294967296]", "[0,0]"), "is too large"},
      {Item("a", "[-4]", "[0,4]"), "as its shape"},
      {Item("a", "[4.0]", "[0,4]"), "as its shape"},
      {Item("a", "[[4]]", "[0,4]"), "as its shape"},
      {Item("a", R"({"x":4})", "[0,4]"), "as its shape"},
      {Item("a", "4", "[0,4]"), "as its shape"},
      {Item("a", "[4]", "[0,9223372036854775808]"), "as its data_offsets"},
      {Item("a", many_dims + "]", "[0,1]"), "more than 64 numbers"},
      {Item("a", "[1e999]", "[0,4]"), "a number is out of range"},
      {a + R"(,"b":{})", R"(tensor "b" has no dtype)"},
      {R"("a":{"dtype":"U8"})", "has no shape"},
      {R"("a":{"dtype":"U8","shape":[]})", "has no data_offsets"},
      {R"("a":{"dtype":8})", "text as its dtype"},
      {R"("a":{"shape":[],"shape":[]})", R"(the key "shape" twice)"},
      {R"("a":[])", R"(tensor "a" is not a JSON object)"},
      {R"("a":{"x":)" + std::string(100'000, '['), "nested more than 16"},
      {R"("__metadata__":{"step":7})", R"(must have text at "step")"},
      {R"("__metadata__":{},"__metadata__":{})", "is listed twice"},
      {a + ",", "not valid JSON at byte"},
      {a + "} x", "not valid JSON at byte"},
      {a + std::string("}\0", 2), "it has a zero at byte"},
      {"\"" + std::string(5000, 'x') + "\xff", "ill-formed UTF-8"},
  };
  for (const auto& [items, message] : cases) {
    ExpectError(Parse(FileBytes("{" + items + "}", "1234")).status(), message);
  }
  ExpectError(Parse(FileBytes(" []")).status(), "is not a JSON object");
}

TEST(Safetensors, SaysWhatAnotherKindOfFileIs) {
  const std::pair<std::string, const char*> cases[] = {
      {"", "the file is empty"},
      {"version https://git-lfs.github.com/spec/v1\n", "a Git LFS pointer"},
      {std::string("PK\3\4\0\0\10\10\0\0", 10), "a zip archive"},
      {"\x80\x02\x8a\nl\xfc\x9c F\xf9", "a pickle"},
      {"{\n  \"metadata\": {},\n  \"weight_map\": {}}", "sharded checkpoint"},
      {R"({"model_type": "gpt2"})", "plain JSON"},
      {"\n<!DOCTYPE html>", "a web page"},
      {"some other text", "no JSON object follows"},
      {std::string(8, '\xff') + "{}", "claims 18446744073709551615 bytes"},
  };
  for (const auto& [bytes, message] : cases) {
    const std::string path = WriteTestFile("other", bytes);
    ExpectError(MapFile(path).status(), message);
    EXPECT_TRUE(absl::StartsWith(MapFile(path).status().message(), path));
  }
  const std::string pipe = testing::TempDir() + "pipe";
  ExpectError(MapFile(pipe).status(), "No such file");
  ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
  ExpectError(MapFile(pipe).status(), "it is a pipe");
  std::remove(pipe.c_str());
  ExpectError(MapFile(testing::TempDir()).status(), "it is a directory");
}

TEST(Safetensors, AcceptsADamagedFileOnlyIfItsTensorsStillFit) {
  std::mt19937 random(1);
  constexpr std::string_view kSymbols = "{}[],:\"0129-e \xff";
  int accepted = 0;
  for (int i = 0; i < 5000; ++i) {
    std::string file = SampleBytes();
    for (int edits = 1 + i % 3; edits > 0; --edits) {
      const size_t at = random() % file.size();
      file[at] = kSymbols[random() % kSymbols.size()];
    }
    const absl::StatusOr<Header> header = Parse(file);
    if (!header.ok()) continue;
    ++accepted;
    int64_t at = std::ssize(file) - 11;
    for (const Entry& entry : header->tensors) {
      EXPECT_EQ(entry.offset, at);
      at += entry.spec.num_bytes();
    }
    EXPECT_EQ(at, std::ssize(file));
  }
  EXPECT_GT(accepted, 100);
}

}  // namespace
}  // namespace treecomm::safetensors
