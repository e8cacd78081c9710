#include "treecomm/core/ops/all_to_all.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "absl/strings/str_cat.h"
#include "treecomm/core/base/annotate.h"
#include "treecomm/core/base/limits.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/plan/stream.h"
#include "treecomm/core/runtime/agreement.h"
#include "treecomm/core/runtime/call.h"
#include "treecomm/core/runtime/exchange.h"
#include "treecomm/core/runtime/out.h"
#include "treecomm/core/runtime/results.h"
#include "treecomm/core/tree/structure_codec.h"

namespace treecomm {
namespace internal {
namespace {

// What each rank says in the agreement. Schemas then go to their one receiver.
struct Summary {
  int64_t largest_payload = 0;
  int64_t largest_schema = 0;
};

struct KnownStructure {
  int64_t Footprint() const {
    return std::ssize(structure->nodes()) * int64_t{sizeof(Node)};
  }

  StructurePtr structure;
};

class AllToAllCall {
 public:
  AllToAllCall(Call& call, absl::Span<const Tree> trees,
               const AllToAllOptions& options)
      : call_(call), trees_(trees), options_(options), agreement_(call) {}

  absl::StatusOr<std::vector<Tree>> Run() {
    Proposal proposal;
    proposal.verdict = Propose(proposal.statement);
    TC_RETURN_IF_ERROR(agreement_.Reach(proposal));
    TC_ASSIGN_OR_RETURN(const RoundSpan rounds, ReadSummaries());
    TC_ASSIGN_OR_RETURN(std::vector<Tree> results, ExchangeSchemas());
    if (agreement_.any_out()) {
      TC_RETURN_IF_ERROR(agreement_.Confirm(
          options_.out != nullptr ? MatchOuts(results, *options_.out)
                                  : absl::OkStatus()));
    }
    TC_RETURN_IF_ERROR(MoveData(rounds, results));
    return results;
  }

 private:
  absl::Status Propose(Statement& statement) {
    TC_RETURN_IF_ERROR(
        CheckOnePerRank("the input", trees_.size(), call_.size()));
    Input& input = call_.context().input;
    for (int rank = 0; rank < call_.size(); ++rank) {
      if (absl::Status read = input.Read(trees_[rank], call_.input_rules());
          !read.ok()) {
        return Annotate(absl::StrCat("tree ", rank), read);
      }
      const size_t start = schemas_.size();
      if (rank != call_.rank()) {
        schemas_.Text(IndexOf(trees_[rank]).encoding);
        schemas_.Sized(input.shapes());
        schemas_.Sized(input.values());
        statement.header.payload_bytes += input.payload_bytes();
        summary_.largest_payload =
            std::max(summary_.largest_payload, input.payload_bytes());
      }
      if (schemas_.size() > kMaxMetadataBytes ||
          statement.header.payload_bytes > kMaxPayloadBytes) {
        return absl::ResourceExhaustedError(
            absl::StrCat("the trees together are past the limit of ",
                         kMaxMetadataBytes, " bytes of metadata, or of ",
                         kMaxPayloadBytes, " bytes of elements"));
      }
      sizes_.push_back(schemas_.size() - start);
      summary_.largest_schema =
          std::max<int64_t>(summary_.largest_schema, sizes_.back());
    }
    statement.extra = {reinterpret_cast<const std::byte*>(&summary_),
                       sizeof summary_};
    // Padding schemas of about one size costs less than telling all ranks each.
    constexpr int64_t kSlack = 256;
    if ((summary_.largest_schema - kSlack) * (call_.size() - 1) >
        2 * static_cast<int64_t>(schemas_.size())) {
      statement.shapes = {reinterpret_cast<const std::byte*>(sizes_.data()),
                          sizes_.size() * sizeof(uint32_t)};
    }
    if (options_.out == nullptr) return absl::OkStatus();
    TC_RETURN_IF_ERROR(
        CheckOnePerRank("out", options_.out->size(), call_.size()));
    std::vector<const Tree*> inputs;
    for (const Tree& tree : trees_) inputs.push_back(&tree);
    statement.header.flags |= Header::kHasOut;
    return CheckOuts(*options_.out, inputs, call_.location(), &in_place_);
  }

  Summary SummaryOf(int rank) const {
    return ByteReader(agreement_[rank].parts[Part::kExtra].bytes())
        .Fixed<Summary>();
  }

  // No rank receives more than the sum of every rank's largest tree.
  absl::StatusOr<RoundSpan> ReadSummaries() const {
    int64_t most_sent = 0;
    int64_t most_received = 0;
    int64_t most_metadata = 0;
    for (int rank = 0; rank < call_.size(); ++rank) {
      const Summary summary = SummaryOf(rank);
      const int64_t sent = agreement_[rank].header.payload_bytes;
      if (summary.largest_payload < 0 || summary.largest_payload > sent ||
          summary.largest_schema < 0 ||
          summary.largest_schema > kMaxMetadataBytes) {
        return call_.Fatal(Malformed("slot"));
      }
      most_sent = std::max(most_sent, sent);
      most_received += summary.largest_payload;
      most_metadata += summary.largest_schema;
    }
    if (most_metadata > kMaxMetadataBytes) {
      return absl::ResourceExhaustedError(absl::StrCat(
          "the ranks' largest trees together are past the limit of ",
          kMaxMetadataBytes, " bytes of metadata"));
    }
    return RoundsFor(most_sent + most_received, call_.topology());
  }

  // The size of the message with a schema, padding included.
  int64_t MessageBytes(int from, int to) const {
    if (from == to) return 0;
    const int64_t largest = SummaryOf(from).largest_schema;
    ByteReader sizes(agreement_[from].parts[Part::kShapes].bytes());
    sizes.Raw(to * sizeof(uint32_t));
    const int64_t size = sizes.Fixed<uint32_t>();
    return sizes.ok() ? std::min(size, largest) : largest;
  }

  absl::StatusOr<std::vector<Tree>> ExchangeSchemas() {
    const int me = call_.rank();
    int64_t total = 0;
    for (int rank = 0; rank < call_.size(); ++rank) {
      total += MessageBytes(me, rank) + MessageBytes(rank, me);
    }
    const std::shared_ptr<std::byte[]> memory(new std::byte[total]());
    std::byte* next = memory.get();
    const std::byte* schema = schemas_.bytes().data();
    std::vector<Transfer> batch;
    std::vector<ByteSpan> incoming(call_.size());
    for (int rank = 0; rank < call_.size(); ++rank) {
      if (rank == me) continue;
      const int64_t sent = MessageBytes(me, rank);
      const int64_t received = MessageBytes(rank, me);
      if (received == 0) return call_.Fatal(Malformed("slot"));
      std::copy_n(schema, sizes_[rank], next);
      schema += sizes_[rank];
      batch.push_back({Transfer::Kind::kSend, DType::kU8, rank, sent, next});
      batch.push_back({Transfer::Kind::kRecv, DType::kU8, rank, received,
                       nullptr, next + sent});
      incoming[rank] = {next + sent, static_cast<size_t>(received)};
      next += sent + received;
    }
    {
      const Call::Phase phase(call_, "agree");
      TC_RETURN_IF_ERROR(
          call_.link().ExchangeOnHost(call_.info(), batch, memory));
    }
    std::vector<Tree> results;
    results.reserve(call_.size());
    for (int rank = 0; rank < call_.size(); ++rank) {
      TC_ASSIGN_OR_RETURN(Schema result,
                          rank == me ? absl::StatusOr<Schema>(trees_[me])
                                     : call_.Fatal(Decode(incoming[rank])));
      results.push_back(std::move(result));
    }
    return results;
  }

  absl::StatusOr<Schema> Decode(ByteSpan message) {
    ByteReader in(message);
    const ByteSpan encoding = in.Sized();
    const ByteSpan shapes = in.Sized();
    const ByteSpan values = in.Sized();
    TC_ASSIGN_OR_RETURN(
        const KnownStructure* known,
        call_.context().Memo<KnownStructure>(
            FingerprintOf(encoding), [&]() -> absl::StatusOr<KnownStructure> {
              TC_ASSIGN_OR_RETURN(StructurePtr structure,
                                  DecodeStructure(encoding));
              return KnownStructure{std::move(structure)};
            }));
    return DecodeSchema(known->structure, shapes, values);
  }

  absl::Status MoveData(RoundSpan rounds, std::vector<Tree>& results) {
    std::vector<Tree> sources;
    sources.reserve(call_.size());
    for (int rank = 0; rank < call_.size(); ++rank) {
      const Tree* out =
          options_.out != nullptr ? &(*options_.out)[rank] : nullptr;
      TC_ASSIGN_OR_RETURN(Tree source, Upload(call_, trees_[rank]));
      if (rank == call_.rank()) {
        TC_ASSIGN_OR_RETURN(results[rank],
                            Keep(call_, source, out, options_.copy));
      } else {
        if (in_place_ && out != nullptr) {
          TC_ASSIGN_OR_RETURN(source, SetAside(call_, source, *out));
        }
        TC_RETURN_IF_ERROR(GiveMemory(call_, results[rank], out));
      }
      sources.push_back(std::move(source));
    }
    Exchange exchange(call_);
    for (int rank = 0; rank < call_.size(); ++rank) {
      if (rank == call_.rank()) continue;
      PlanSend(exchange.Read(sources[rank]), rank, rounds, call_.topology(),
               exchange.plan());
      PlanRecv(exchange.Write(results[rank]), rank, rounds, call_.topology(),
               exchange.plan());
    }
    return exchange.Run();
  }

  Call& call_;
  const absl::Span<const Tree> trees_;
  const AllToAllOptions& options_;
  Agreement agreement_;
  Summary summary_;
  ByteWriter schemas_;
  std::vector<uint32_t> sizes_;  // Of the schema for each rank.
  bool in_place_ = false;
};

}  // namespace
}  // namespace internal

using internal::AllToAllCall;
using internal::Call;
using internal::Operation;

absl::StatusOr<std::vector<Tree>> AllToAll(Communicator& comm,
                                           absl::Span<const Tree> trees,
                                           const AllToAllOptions& options,
                                           CallSite site) {
  return internal::RunCall(
      comm, {Operation::kAllToAll, options.timeout, site},
      [&](Call& call) { return AllToAllCall(call, trees, options).Run(); });
}

absl::StatusOr<Prepared> PrepareAllToAll(Communicator& comm,
                                         absl::Span<const Tree> trees,
                                         const AllToAllOptions& options,
                                         CallSite site) {
  return internal::PrepareCall(
      comm, {Operation::kAllToAll, options.timeout, site},
      [&](Call& call) { return AllToAllCall(call, trees, options).Run(); });
}

}  // namespace treecomm
