// Runs the examples as a user would.

#include <sys/wait.h>

#include <cstdio>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "treecomm/tools/safetensors/test_file.h"

namespace treecomm {
namespace {

using safetensors::FileBytes;
using safetensors::SampleBytes;
using safetensors::WriteTestFile;

// Runs `command` as `bazel run` does when called in the temporary directory.
void Expect(std::string_view command, int exit_code,
            const std::vector<std::string_view>& texts) {
  const std::string line =
      absl::StrCat("BUILD_WORKING_DIRECTORY='", testing::TempDir(),
                   "' examples/", command, " 2>&1");
  FILE* pipe = popen(line.c_str(), "r");
  ASSERT_NE(pipe, nullptr);
  std::string output;
  for (int c; (c = std::fgetc(pipe)) != EOF;) output += static_cast<char>(c);
  const int status = pclose(pipe);
  SCOPED_TRACE(absl::StrCat(command, " printed:\n", output));
  EXPECT_TRUE(WIFEXITED(status));
  EXPECT_EQ(WEXITSTATUS(status), exit_code);
  for (std::string_view text : texts) {
    EXPECT_TRUE(absl::StrContains(output, text)) << text;
  }
}

TEST(Quickstart, ShowsEachResult) {
  Expect("quickstart", 0,
         {R"({"step": 1200, "embedding": bf16[1000,64], "head": {"bias": )",
          R"({"loss": 2.5, "tokens": 2048})", "  10 20 21 30 31 32\n",
          "FAILED_PRECONDITION: AllReduce #4: ranks disagree at [\"los"});
}

// These three fail unless their results equal those of one rank.
TEST(UlyssesAttention, MatchesOneRank) {
  Expect("ulysses_attention", 0,
         {"rank 0 attends to (f32[10,4,4], f32[10,2,4], f32[10,2,4])",
          "sizes [4,3,3] of dim 0, f32[10,8,4] matches"});
}

TEST(ShardedMatmul, GivesEachLayoutOfTheProduct) {
  Expect("sharded_matmul", 0,
         {"[f32[3,5], f32[3,5], f32[1,5], f32[0]] make up",
          "[f32[7,2], f32[7,2], f32[7,1], f32[0]] make up",
          "[f32[7,5], f32[7,5], f32[7,5], f32[0]] make up"});
}

TEST(WeightSync, MovesOnlyWhatAServerNeeds) {
  Expect("weight_sync", 0,
         {"step 3: the servers match; this one received 5536 bytes in 1 "
          "round(s), and 0 of metadata"});
}

TEST(BroadcastCheckpoint, VerifiesASmallFile) {
  const std::string path = WriteTestFile("a b.safetensors", SampleBytes());
  Expect("broadcast_checkpoint 'a b.safetensors' --ranks=4", 0,
         {"4 leaves, 11 bytes, 4 rank(s) on sim",
          "second broadcast: 1 round(s)", "GB/s", "copy matches the file"});
  Expect(absl::StrCat("broadcast_checkpoint --ranks 1 '", path, "'"), 0,
         {"1 rank(s)", "copy matches the file"});
}

TEST(BroadcastCheckpoint, VerifiesLargeAndEmptyFiles) {
  std::string data(1'000'001, 0);
  for (size_t i = 0; i < data.size(); ++i) data[i] = static_cast<char>(i % 251);
  WriteTestFile("large", FileBytes(R"({
    "flag": {"dtype": "BOOL", "shape": [], "data_offsets": [0, 1]},
    "w": {"dtype": "F32", "shape": [500, 500], "data_offsets": [1, 1000001]}})",
                                   data));
  Expect("broadcast_checkpoint large --ranks=3", 0,
         {"2 leaves, 1000001 bytes", "second broadcast: 2 round(s)",
          "copy matches the file"});
  WriteTestFile("none", FileBytes("{}"));
  Expect("broadcast_checkpoint none", 0, {"0 leaves, 0 bytes, 2 rank(s)"});
}

TEST(BroadcastCheckpoint, NamesWhatIsWrongWithAFile) {
  const std::string sample = SampleBytes();
  WriteTestFile("short", sample.substr(0, sample.size() - 1));
  Expect("broadcast_checkpoint short", 1, {"short: the file is truncated"});
  Expect("broadcast_checkpoint missing", 1, {"missing: ", "No such file"});
}

TEST(BroadcastCheckpoint, RefusesMoreCopiesThanFitInMemory) {
  const std::string header = FileBytes(R"({"w": {"dtype": "U8",
      "shape": [8000000000], "data_offsets": [0, 8000000000]}})");
  const std::string path = WriteTestFile("sparse", header);
  std::filesystem::resize_file(path, header.size() + 8'000'000'000);
  Expect("broadcast_checkpoint sparse --ranks=4096", 1, {"use fewer ranks"});
  std::filesystem::remove(path);
}

TEST(BroadcastCheckpoint, ExplainsItsFlags) {
  Expect("broadcast_checkpoint --help", 0, {"usage:"});
  Expect("broadcast_checkpoint", 2, {"no file given", "usage:"});
  Expect("broadcast_checkpoint a b", 2, {"expected one file"});
  Expect("broadcast_checkpoint a --rank=4", 2, {"unknown flag --rank=4"});
  for (const char* flag :
       {"--ranks", "--ranks=0", "--ranks -1", "--ranks=2x"}) {
    Expect(absl::StrCat("broadcast_checkpoint a ", flag), 2,
           {"--ranks needs a positive whole number"});
  }
  Expect("broadcast_checkpoint a --ranks=99999999", 1, {"sim has at most"});
}

}  // namespace
}  // namespace treecomm
