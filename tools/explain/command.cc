#include "treecomm/tools/explain/command.h"

#include <sys/stat.h>

#include <cerrno>
#include <fstream>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "treecomm/core/base/annotate.h"
#include "treecomm/core/base/limits.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/explain/explain.h"
#include "treecomm/explain/notation.h"
#include "treecomm/explain/report.h"
#include "treecomm/explain/tensor_notation.h"
#include "treecomm/tools/safetensors/checkpoint.h"
#include "treecomm/tools/safetensors/file.h"

namespace treecomm::explain {
namespace {

using internal::Annotate;

constexpr std::string_view kUsage =
    R"(usage: explain TENSORS... SOURCE DESTINATION [FLAG...]

Shows what a Reshard would cost, without moving data.

TENSORS are .safetensors files, a checkpoint's folder or index, or shapes:
  4096x1024, 'bf16[8,128]', '32*f32[4]'.
SOURCE and DESTINATION are layouts, each a mesh and a placement for each of its dims:
  8:S0                     ranks 0-7, which shard dim 0
  dp=2,tp=4:R,S1           replicated along dp, and dim 1 sharded along tp
  4@8-11:P                 ranks 8-11, which hold parts of a sum
  '4:R if ndim<2; 4:S1'    each tensor gets the first that applies

  --svg=FILE               draw the traffic matrix as a heat map
  --ranks=N                the communicator's size, if the meshes leave ranks out
  --staging=SIZE           the staging bound, by default 64MiB
  --gpus_per_node=N        for the modelled time on H100s, by default 8
)";

std::string Resolve(std::string_view path, const std::string& directory) {
  const bool as_given = directory.empty() || absl::StartsWith(path, "/");
  return absl::StrCat(as_given ? "" : directory + "/", path);
}

struct Command {
  std::string directory;
  std::vector<std::string_view> operands = {};
  ExplainOptions options = {};
  std::string svg_path = {};
};

absl::Status Misuse(std::string_view message) {
  return absl::InvalidArgumentError(
      absl::StrCat(message, "\n", kUsage.substr(0, kUsage.find('\n')),
                   "\nexplain --help says more"));
}

absl::Status SetFlag(std::string_view flag, std::string_view value,
                     Command& command) {
  const std::string name = absl::StrReplaceAll(flag.substr(2), {{"-", "_"}});
  if (name == "svg") {
    if (value.empty()) return Misuse("--svg needs a file name");
    command.svg_path = Resolve(value, command.directory);
  } else if (name == "staging") {
    const absl::StatusOr<int64_t> bytes = ParseBytes(value);
    if (!bytes.ok()) return Annotate(flag, bytes.status());
    command.options.staging_bytes = *bytes;
  } else if (name == "ranks" || name == "gpus_per_node") {
    int& number = name == "ranks" ? command.options.ranks
                                  : command.options.cost_model.gpus_per_node;
    if (!absl::SimpleAtoi(value, &number) || number < 1 || number > kMaxRanks) {
      return Misuse(
          absl::StrCat(flag, " needs a whole number from 1 to ", kMaxRanks));
    }
  } else {
    return Misuse(absl::StrCat("unknown flag ", flag));
  }
  return absl::OkStatus();
}

absl::Status ReadArguments(absl::Span<const std::string_view> arguments,
                           Command& command) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::string_view argument = arguments[i];
    if (!absl::StartsWith(argument, "--")) {
      command.operands.push_back(argument);
      continue;
    }
    const size_t equals = argument.find('=');
    std::string_view value;
    if (equals != argument.npos) {
      value = argument.substr(equals + 1);
    } else if (i + 1 < arguments.size() &&
               !absl::StartsWith(arguments[i + 1], "--")) {
      value = arguments[++i];
    }
    TC_RETURN_IF_ERROR(SetFlag(argument.substr(0, equals), value, command));
  }
  if (command.operands.size() < 3)
    return Misuse("expected tensors and two layouts");
  return absl::OkStatus();
}

// Those of files have their names as keys, and the others their positions.
absl::Status AddTensors(std::string_view operand, const std::string& directory,
                        std::vector<std::pair<Key, Tree>>& items) {
  const absl::StatusOr<Specs> specs = ParseSpecs(operand);
  if (specs.ok()) {
    if (std::ssize(items) + specs->count > kMaxLeaves) {
      return absl::ResourceExhaustedError(
          absl::StrCat("there are over ", kMaxLeaves, " tensors"));
    }
    for (int64_t i = 0; i < specs->count; ++i)
      items.emplace_back(items.size(), specs->spec);
    return absl::OkStatus();
  }
  const std::string path = Resolve(operand, directory);
  struct stat info = {};
  if (operand.empty() ||
      (stat(path.c_str(), &info) != 0 && !absl::StrContains(operand, '/') &&
       !absl::EndsWithIgnoreCase(operand, ".safetensors") &&
       !absl::EndsWithIgnoreCase(operand, ".json"))) {
    if (absl::StrContains(operand, ':')) {
      return Misuse(
          "expected just two layouts, at the end; quote one that has spaces");
    }
    return Annotate("neither a file nor a shape", specs.status());
  }
  TC_ASSIGN_OR_RETURN(const std::vector<std::string> files,
                      safetensors::FilesOfCheckpoint(path));
  for (const std::string& file : files) {
    TC_ASSIGN_OR_RETURN(safetensors::Header header,
                        safetensors::ReadHeader(file));
    for (safetensors::Entry& entry : header.tensors) {
      items.emplace_back(std::move(entry.name), std::move(entry.spec));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Tree> ReadTensors(absl::Span<const std::string_view> operands,
                                 const std::string& directory) {
  std::vector<std::pair<Key, Tree>> items;
  for (const std::string_view operand : operands)
    TC_RETURN_IF_ERROR(AddTensors(operand, directory, items));
  if (items.empty()) return absl::InvalidArgumentError("there are no tensors");
  if (items.size() == 1 && !items[0].first.is_text()) return items[0].second;
  Tree tree = Tree::Dict(std::move(items));
  TC_RETURN_IF_ERROR(
      Annotate("the files are not one checkpoint", tree.status()));
  return tree;
}

absl::StatusOr<std::string> RunCommand(
    absl::Span<const std::string_view> arguments,
    const std::string& directory) {
  for (const std::string_view argument : arguments) {
    if (argument == "--help" || argument == "-h") return std::string(kUsage);
  }
  Command command = {directory};
  TC_RETURN_IF_ERROR(ReadArguments(arguments, command));
  TC_ASSIGN_OR_RETURN(
      const Tree tree,
      ReadTensors({command.operands.data(), command.operands.size() - 2},
                  directory));
  const absl::StatusOr<Layouts> src =
      ParseLayouts(command.operands.end()[-2], tree);
  TC_RETURN_IF_ERROR(Annotate("source layout", src.status()));
  const absl::StatusOr<Layouts> dst =
      ParseLayouts(command.operands.back(), tree);
  TC_RETURN_IF_ERROR(Annotate("destination layout", dst.status()));
  TC_ASSIGN_OR_RETURN(const Explanation plan,
                      Explain(tree, *src, *dst, command.options));
  if (!command.svg_path.empty()) {
    // As in `explain --svg model.safetensors ...`, where the name was
    // forgotten.
    if (absl::EndsWithIgnoreCase(command.svg_path, ".safetensors")) {
      return Misuse("--svg would overwrite a checkpoint");
    }
    std::ofstream file(command.svg_path);
    if (!(file << HeatMap(plan)).flush()) {
      return absl::ErrnoToStatus(errno, "cannot write " + command.svg_path);
    }
  }
  return Report(plan);
}

}  // namespace treecomm::explain
