#include "treecomm/tools/explain/command.h"

#include <fstream>
#include <sstream>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "gtest/gtest.h"
#include "treecomm/sim/test_util.h"
#include "treecomm/tools/safetensors/test_file.h"

namespace treecomm::explain {
namespace {

using internal::IsOk;
using safetensors::FileBytes;
using safetensors::WriteTestFile;

std::string ReadFile(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

// Splits `line` as a shell does, with single quotes.
absl::StatusOr<std::string> Command(std::string_view line) {
  std::vector<std::string_view> arguments;
  bool quoted = false;
  for (const std::string_view part : absl::StrSplit(line, '\'')) {
    for (const std::string_view word :
         absl::StrSplit(part, quoted ? '\'' : ' ', absl::SkipEmpty())) {
      arguments.push_back(word);
    }
    quoted = !quoted;
  }
  return RunCommand(arguments, testing::TempDir());
}

std::string WriteCheckpoint() {
  WriteTestFile(
      "part2.safetensors",
      FileBytes(R"({"head":{"dtype":"U8","shape":[2,2],"data_offsets":[0,4]}})",
                "abcd"));
  const std::string bytes = FileBytes(
      R"({"fc.weight":{"dtype":"BF16","shape":[256,64],"data_offsets":[0,32768]},
          "fc.bias":{"dtype":"BF16","shape":[256],"data_offsets":[32768,33280]}})",
      std::string(33280, 0));
  WriteTestFile("model.safetensors", bytes);
  return bytes;
}

TEST(CommandTest, ReadsSeveralFilesAndDraws) {
  WriteCheckpoint();
  const absl::StatusOr<std::string> report = Command(
      "model.safetensors part2.safetensors '2*u8[6]' 1:R 1@1:R --svg map.svg "
      "--ranks=3");
  ASSERT_TRUE(IsOk(report.status()));
  EXPECT_TRUE(absl::StrContains(*report, "5 tensors")) << *report;
  const std::string svg = ReadFile(testing::TempDir() + "map.svg");
  EXPECT_EQ(svg.find("<title>"), svg.rfind("<title>"));
  EXPECT_TRUE(absl::StrContains(svg, "<title>0 to 1: 33296 bytes"));
  EXPECT_TRUE(absl::StartsWith(Command("4 --help").value(), "usage: "));
}

TEST(CommandTest, SaysWhatIsWrong) {
  const std::string bytes = WriteCheckpoint();
  WriteTestFile("short", bytes.substr(0, 1000));
  WriteTestFile("none", FileBytes("{}"));
  const std::pair<std::string_view, std::string_view> cases[] = {
      {"4x4 2:S0", "expected tensors and two layouts"},
      {"4x4 2:S0 2:S1 2:R", "just two layouts"},
      {"4x4 2:S0 2:Q", "destination layout: expected a placement"},
      {"4y4 2:S0 2:R", "neither a file nor a shape"},
      {"short 2:S0 2:R", "short: the file is truncated"},
      {"none 2:S0 2:R", "no tensors"},
      {"missing.safetensors 2:S0 2:R", "No such file"},
      {"model.safetensors model.safetensors 2:R 2:R", R"("fc.bias" twice)"},
      {"4 4:S0 2:R --ranks=3", "rank 3 of the mesh is outside"},
      {"4 2:S0 2:R --ranks=0", "--ranks needs a whole number"},
      {"4 2:S0 2:R --rank=2", "unknown flag --rank"},
      {"4 2:S0 2:R --staging=1K", "staging"},
      {"4 2:S0 2:R --staging=1.5M", "--staging: expected a whole number"},
      {"1000000x1000000 2:S0 2:S1 --staging=4K", "times the staging bound"},
      {"'8*f32[4000000,4000000]' 2:S0 2:R", "past the limit"},
      {"4 2:S0 2:R --svg", "needs a file name"},
      {"4 2:S0 2:R --svg=no/such.svg", "cannot write"},
      {"--svg model.safetensors part2.safetensors 2:R 2:R", "overwrite"},
  };
  for (const auto& [line, phrase] : cases) {
    const absl::Status status = Command(line).status();
    EXPECT_TRUE(absl::StrContains(status.message(), phrase))
        << line << ": " << status;
  }
  EXPECT_EQ(ReadFile(testing::TempDir() + "model.safetensors"), bytes);
}

// Each command of the page prints the lines that follow it, if any do.
TEST(CommandTest, TheManualIsTrue) {
  WriteCheckpoint();
  const std::string page = ReadFile("docs/explain.md");
  std::vector<std::string_view> parts =
      absl::StrSplit(page, "\n$ tools/bazel run //tools:explain -- ");
  ASSERT_GT(parts.size(), 3u);
  for (std::string_view part : absl::MakeSpan(parts).subspan(1)) {
    part = part.substr(0, part.find("```"));
    const std::pair<std::string_view, std::string_view> shown =
        absl::StrSplit(part, absl::MaxSplits('\n', 1));
    const absl::StatusOr<std::string> output = Command(shown.first);
    if (shown.second.empty()) {
      EXPECT_TRUE(IsOk(output.status()));
    } else {
      EXPECT_EQ(output.ok() ? *output
                            : absl::StrCat(
                                  "explain: ", output.status().message(), "\n"),
                shown.second);
    }
  }
  EXPECT_EQ(ReadFile(testing::TempDir() + "explain.svg"),
            ReadFile("docs/explain.svg"));
}

}  // namespace
}  // namespace treecomm::explain
