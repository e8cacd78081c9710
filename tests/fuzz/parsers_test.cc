// Runs each fuzz target for a moment, and checks that input past a limit costs
// neither memory nor stack.

#include <pthread.h>

#include <atomic>
#include <cstdlib>
#include <functional>
#include <string>
#include <string_view>

#include "absl/base/config.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "gtest/gtest.h"
#include "treecomm/core/base/limits.h"
#include "treecomm/core/layout/layouts_data.h"
#include "treecomm/core/protocol/slot.h"
#include "treecomm/core/tree/structure_decoding.h"
#include "treecomm/core/tree/tree_access.h"
#include "treecomm/explain/notation.h"
#include "treecomm/explain/tensor_notation.h"
#include "treecomm/tests/fuzz/target.h"
#include "treecomm/tools/safetensors/header.h"
#include "treecomm/tools/safetensors/test_file.h"

namespace {
std::atomic<int64_t> allocated_bytes = 0;
}  // namespace

#if defined(ABSL_HAVE_ADDRESS_SANITIZER) || defined(ABSL_HAVE_THREAD_SANITIZER)
// The sanitizers own operator new, and call this at each allocation.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" void __sanitizer_malloc_hook(const volatile void*, size_t size) {
  allocated_bytes += size;
}
#else
[[gnu::noinline]] void* operator new(size_t size) {
  allocated_bytes += size;
  return std::malloc(size);
}
[[gnu::noinline]] void operator delete(void* memory) noexcept {
  std::free(memory);
}
[[gnu::noinline]] void operator delete(void* memory, size_t) noexcept {
  std::free(memory);
}
#endif

namespace treecomm::fuzz {
namespace {

using internal::AsBytes;
using internal::ByteWriter;

void Mutate(model::Random& random, std::string& input) {
  const size_t at = random.Below(input.size() + 1);
  const size_t size = 1 + random.Below(4);
  if (random.OneIn(3)) {
    input.erase(at, size);
  } else if (random.OneIn(2)) {
    input.insert(at, input.substr(random.Below(input.size() + 1), size));
  } else {
    input.replace(at, 1, 1, static_cast<char>(random.Next()));
  }
}

void CheckMutations(const Target& target) {
  constexpr int kInputs = 150;
  constexpr int kMutations = 6;
  model::Random random(1);
  int accepted = 0;
  for (int i = 0; i < kInputs; ++i) {
    const std::string good = target.generate(random);
    ASSERT_EQ(target.check(good), absl::StatusOr<bool>(true))
        << absl::CEscape(good);
    for (int k = 0; k < kMutations; ++k) {
      std::string input = good;
      for (int n = random.Below(2); n >= 0; --n) Mutate(random, input);
      const absl::StatusOr<bool> verdict = target.check(input);
      ASSERT_TRUE(verdict.ok()) << verdict.status() << absl::CEscape(input);
      accepted += *verdict ? 1 : 0;
    }
  }
  EXPECT_GT(accepted, 0);
  EXPECT_LT(accepted, kInputs * kMutations / 2);
}

TEST(MutationTest, Wire) { CheckMutations(kWire); }
TEST(MutationTest, Notation) { CheckMutations(kNotation); }
TEST(MutationTest, Safetensors) { CheckMutations(kSafetensors); }

// Whether `parse` fails with `phrase`, having allocated little.
testing::AssertionResult RefusesCheaply(
    std::string_view phrase, const std::function<absl::Status()>& parse,
    int64_t most_bytes = 8 << 10) {
  const int64_t before = allocated_bytes;
  const absl::Status status = parse();
  const int64_t bytes = allocated_bytes - before;
  // The message itself takes some, unless allocations go uncounted.
  if (absl::StrContains(status.message(), phrase) && bytes > 0 &&
      bytes <= most_bytes) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure()
         << status << ", after " << bytes << " bytes";
}

std::string Varints(std::initializer_list<uint64_t> numbers) {
  ByteWriter out;
  for (const uint64_t number : numbers) out.Varint(number);
  return std::string(internal::AsText(out.bytes()));
}

std::string Repeated(std::string_view text, int count) {
  std::string all;
  for (int i = 0; i < count; ++i) all += text;
  return all;
}

std::function<absl::Status()> DecodeStructure(std::string bytes) {
  return [bytes = std::move(bytes)] {
    return internal::DecodeStructure(AsBytes(bytes)).status();
  };
}

constexpr auto kList = static_cast<uint64_t>(NodeKind::kList);
constexpr uint64_t kHuge = uint64_t{1} << 60;

TEST(LimitsTest, AStructureSizesNothingByItsClaims) {
  EXPECT_TRUE(RefusesCheaply("past the limits",
                             DecodeStructure(Varints({kMaxNodes + 1, 1}))));
  EXPECT_TRUE(RefusesCheaply("past the limits",
                             DecodeStructure(Varints({1, kMaxLeaves + 1}))));
  EXPECT_TRUE(RefusesCheaply(
      "malformed", DecodeStructure(Varints({kMaxNodes, kMaxLeaves, kList}))));
  EXPECT_TRUE(RefusesCheaply("malformed",
                             DecodeStructure(Varints({2, 1, kList, kHuge}))));
}

TEST(LimitsTest, ShapesAndValuesSizeNothingByTheirClaims) {
  const auto decode = [](const Tree& leaf, std::string shapes,
                         std::string values) {
    const internal::StructurePtr structure =
        internal::TreeAccess::shared_structure(leaf);
    structure->index();
    return [=] {
      return internal::DecodeSchema(structure, AsBytes(shapes), AsBytes(values))
          .status();
    };
  };
  EXPECT_TRUE(
      RefusesCheaply("malformed", decode(Tensor(), Varints({kHuge}), "")));
  EXPECT_TRUE(RefusesCheaply("malformed",
                             decode(Tensor(), Varints({2, kHuge, kHuge}), "")));
  EXPECT_TRUE(RefusesCheaply("malformed",
                             decode("text", "", Varints({kMaxMetadataBytes}))));
}

TEST(LimitsTest, ASlotCannotDeferMoreThanTheLimit) {
  const auto read = [](uint64_t size) {
    ByteWriter slot;
    slot.Fixed(internal::Header{.flags = internal::Header::kHasParts});
    slot.Varint(static_cast<int>(internal::Part::Mode::kDeferred)
                << 2 * internal::Part::kValues);
    slot.Varint(size);
    return internal::IncomingSlot().Read(slot.bytes());
  };
  EXPECT_TRUE(read(kMaxMetadataBytes).ok());
  EXPECT_TRUE(
      RefusesCheaply("malformed", [&] { return read(kMaxMetadataBytes + 1); }));
}

TEST(LimitsTest, Notation) {
  const auto layout = [](std::string text) {
    return [=] { return explain::ParseLayout(text).status(); };
  };
  EXPECT_TRUE(RefusesCheaply("from 1 to 4096", layout("1000000:R")));
  EXPECT_TRUE(RefusesCheaply("at most 4096 ranks", layout("1024x1024:R,R")));
  EXPECT_TRUE(RefusesCheaply("from 0 to 4095", layout("2@0-2000000000:R")));
  EXPECT_TRUE(RefusesCheaply("in 64 dims", layout(Repeated("1x", 30'000))));
  EXPECT_TRUE(
      RefusesCheaply("a placement", layout("1:" + Repeated("[", 60'000))));
  EXPECT_TRUE(
      RefusesCheaply("past the limit", layout(Repeated(" ", 70'000) + "1:R")));
  const auto specs = [](std::string text) {
    return [=] { return explain::ParseSpecs(text).status(); };
  };
  EXPECT_TRUE(RefusesCheaply("from 1 to 1000000", specs("1000001*f32[1]")));
  EXPECT_TRUE(RefusesCheaply("at most 64 dims", specs(Repeated("1x", 30'000))));
  EXPECT_TRUE(RefusesCheaply("past the limit", specs("100000000x100000000")));
}

TEST(LimitsTest, Safetensors) {
  const auto parse = [](std::string start) {
    return [=] {
      return safetensors::ParseHeader(start, int64_t{1} << 40).status();
    };
  };
  const auto claiming = [](int64_t length) {
    ByteWriter start;
    start.Fixed(length);
    return std::string(internal::AsText(start.bytes())) + "{}";
  };
  EXPECT_TRUE(RefusesCheaply(
      "past the limit", parse(claiming(safetensors::kMaxHeaderBytes + 1))));
  EXPECT_TRUE(RefusesCheaply("truncated",
                             parse(claiming(safetensors::kMaxHeaderBytes))));
  const auto tensor = [&](const std::string& fields) {
    return parse(
        safetensors::FileBytes(R"({"a":{"dtype":"U8",)" + fields + "}}"));
  };
  EXPECT_TRUE(RefusesCheaply("nested more than",
                             tensor(R"("b":)" + Repeated("[", 200'000))));
  EXPECT_TRUE(RefusesCheaply("more than 64",
                             tensor(R"("shape":[)" + Repeated("1,", 200'000))));
  EXPECT_TRUE(RefusesCheaply(
      "too large",
      tensor(R"("shape":[100000000,100000000],"data_offsets":[0,1])")));
}

// On a stack that 100,000 frames of any size would overflow.
void OnASmallStack(void (*body)()) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  ASSERT_EQ(pthread_attr_setstacksize(&attributes, 1 << 20), 0);
  const auto start = [](void* function) -> void* {
    (*static_cast<void (**)()>(function))();
    return nullptr;
  };
  pthread_t thread;
  ASSERT_EQ(pthread_create(&thread, &attributes, start, &body), 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

constexpr int kVeryDeep = 100'000;

TEST(DepthTest, AVeryDeepTreeIsInvalidAndCanBeDestroyed) {
  OnASmallStack([] {
    Tree tree = 1;
    for (int depth = 1; depth <= kVeryDeep; ++depth) {
      tree = depth % 2 == 0 ? Tree::List({tree}) : Tree::Dict({{"k", tree}});
      ASSERT_EQ(tree.status().ok(), depth <= kMaxDepth);
      if (depth != kMaxDepth) continue;
      const std::string& encoding = internal::IndexOf(tree).encoding;
      EXPECT_TRUE(internal::DecodeStructure(AsBytes(encoding)).ok());
      EXPECT_TRUE(absl::StrContains(tree.ToString(), R"([{"k": 1}])"));
    }
    EXPECT_TRUE(absl::IsResourceExhausted(tree.status()));
  });
}

TEST(DepthTest, SoIsAVeryDeepTreeOfLayouts) {
  OnASmallStack([] {
    Layouts layouts;
    for (int depth = 0; depth < kVeryDeep; ++depth)
      layouts = Layouts::List({layouts});
    EXPECT_TRUE(absl::IsResourceExhausted(layouts.data().status));
  });
}

TEST(DepthTest, APeersVeryDeepTreeIsRefusedAtTheLimit) {
  OnASmallStack([] {
    const std::string bytes = Varints({kVeryDeep + 1, 0}) +
                              Repeated(Varints({kList, 1}), kVeryDeep) +
                              Varints({kList, 0});
    EXPECT_TRUE(RefusesCheaply("128 levels of depth", DecodeStructure(bytes),
                               256 << 10));
  });
}

}  // namespace
}  // namespace treecomm::fuzz
