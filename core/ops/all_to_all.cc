#include "treecomm/core/ops/all_to_all.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <memory>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "treecomm/core/base/annotate.h"
#include "treecomm/core/base/limits.h"
#include "treecomm/core/base/status_macros.h"
#include "treecomm/core/runtime/driver.h"
#include "treecomm/core/tree/structure_decoding.h"
#include "treecomm/core/tree/tree_access.h"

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

struct AllToAllOperation {
  absl::Status Propose(Proposal& proposal) {
    OutgoingSlot& outgoing = proposal.slot;
    TC_RETURN_IF_ERROR(CheckOnePerRank("the input", trees.size(), call.size()));
    const EncodedTree& input = call.input();
    for (int rank = 0; rank < call.size(); ++rank) {
      if (absl::Status read = call.ReadInput(trees[rank]); !read.ok()) {
        return Annotate(absl::StrCat("tree ", rank), read);
      }
      const size_t start = schemas.size();
      if (rank != call.rank()) {
        schemas.Text(IndexOf(trees[rank]).encoding);
        schemas.Sized(input.shapes());
        schemas.Sized(input.values());
        outgoing.header.payload_bytes += input.payload_bytes();
        own_summary.largest_payload =
            std::max(own_summary.largest_payload, input.payload_bytes());
      }
      if (schemas.size() > kMaxMetadataBytes ||
          outgoing.header.payload_bytes > kMaxPayloadBytes) {
        return absl::ResourceExhaustedError(
            absl::StrCat("the trees together are past the limit of ",
                         kMaxMetadataBytes, " bytes of metadata, or of ",
                         kMaxPayloadBytes, " bytes of elements"));
      }
      schema_sizes.push_back(schemas.size() - start);
      own_summary.largest_schema =
          std::max<int64_t>(own_summary.largest_schema, schema_sizes.back());
    }
    outgoing.extra = BytesOf(own_summary);
    // Padding schemas of about one size costs less than telling all ranks each.
    constexpr int64_t kSlack = 256;
    if ((own_summary.largest_schema - kSlack) * (call.size() - 1) >
        2 * static_cast<int64_t>(schemas.size())) {
      outgoing.shapes = {
          reinterpret_cast<const std::byte*>(schema_sizes.data()),
          schema_sizes.size() * sizeof(uint32_t)};
    }
    if (options.out == nullptr) return absl::OkStatus();
    TC_RETURN_IF_ERROR(
        CheckOnePerRank("out", options.out->size(), call.size()));
    std::vector<const Tree*> inputs;
    for (const Tree& tree : trees) inputs.push_back(&tree);
    proposal.SetOuts(*options.out, OutCheck::kByEachRank);
    return CheckOuts(*options.out, inputs, call.location(), &in_place);
  }

  absl::Status Bind(const Agreement& agreement, Work& work) {
    TC_ASSIGN_OR_RETURN(const RoundSpan rounds, ReadSummaries(agreement));
    TC_ASSIGN_OR_RETURN(std::vector<Schema> received,
                        ExchangeSchemas(agreement));
    work.results().reserve(call.size());
    for (int rank = 0; rank < call.size(); ++rank) {
      TC_ASSIGN_OR_RETURN(const Tree* source, work.OnDevice(call, trees[rank]));
      if (rank == call.rank()) {
        work.AddLocalResult(*source, options.copy);
        continue;
      }
      if (in_place) {
        TC_ASSIGN_OR_RETURN(source,
                            work.SetAside(call, *source, (*options.out)[rank]));
      }
      PlanSend(work.Read(*source), rank, rounds, call.topology(), work.plan());
      PlanRecv(work.Write(work.AddResult(std::move(received[rank]))), rank,
               rounds, call.topology(), work.plan());
    }
    return absl::OkStatus();
  }

  static Summary SummaryOf(const Agreement& agreement, int rank) {
    return ByteReader(agreement[rank].parts[Part::kExtra].bytes())
        .Fixed<Summary>();
  }

  // No rank receives more than the sum of every rank's largest tree.
  absl::StatusOr<RoundSpan> ReadSummaries(const Agreement& agreement) const {
    int64_t most_sent = 0;
    int64_t most_received = 0;
    int64_t most_metadata = 0;
    for (int rank = 0; rank < call.size(); ++rank) {
      const Summary summary = SummaryOf(agreement, rank);
      const int64_t sent = agreement[rank].header.payload_bytes;
      if (summary.largest_payload < 0 || summary.largest_payload > sent ||
          summary.largest_schema < 0 ||
          summary.largest_schema > kMaxMetadataBytes) {
        return call.Fatal(Malformed("slot"));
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
    return RoundsFor(most_sent + most_received, call.topology(), call.uncut());
  }

  // The size of the message with a schema, padding included.
  static int64_t MessageBytes(const Agreement& agreement, int from, int to) {
    if (from == to) return 0;
    const int64_t largest = SummaryOf(agreement, from).largest_schema;
    ByteReader sizes(agreement[from].parts[Part::kShapes].bytes());
    sizes.Raw(to * sizeof(uint32_t));
    const int64_t size = sizes.Fixed<uint32_t>();
    return sizes.ok() ? std::min(size, largest) : largest;
  }

  // One round of control. This rank's own entry stays null.
  absl::StatusOr<std::vector<Schema>> ExchangeSchemas(
      const Agreement& agreement) {
    const int me = call.rank();
    int64_t total = 0;
    for (int rank = 0; rank < call.size(); ++rank) {
      total +=
          MessageBytes(agreement, me, rank) + MessageBytes(agreement, rank, me);
    }
    const std::shared_ptr<std::byte[]> memory(new std::byte[total]());
    std::byte* next = memory.get();
    const std::byte* schema = schemas.bytes().data();
    std::vector<Transfer> batch;
    std::vector<ByteSpan> incoming(call.size());
    for (int rank = 0; rank < call.size(); ++rank) {
      if (rank == me) continue;
      const int64_t sent = MessageBytes(agreement, me, rank);
      const int64_t received = MessageBytes(agreement, rank, me);
      if (received == 0) return call.Fatal(Malformed("slot"));
      std::copy_n(schema, schema_sizes[rank], next);
      schema += schema_sizes[rank];
      batch.push_back({Transfer::Kind::kSend, DType::kU8, rank, sent, next});
      batch.push_back({Transfer::Kind::kRecv, DType::kU8, rank, received,
                       nullptr, next + sent});
      incoming[rank] = {next + sent, static_cast<size_t>(received)};
      next += sent + received;
    }
    {
      const Call::Phase phase(call, "agree");
      TC_RETURN_IF_ERROR(
          call.transport().ExchangeOnHost(call.info(), batch, memory));
    }
    std::vector<Schema> received(call.size());
    for (int rank = 0; rank < call.size(); ++rank) {
      if (rank == me) continue;
      TC_ASSIGN_OR_RETURN(received[rank], call.Fatal(Decode(incoming[rank])));
    }
    return received;
  }

  absl::StatusOr<Schema> Decode(ByteSpan message) {
    ByteReader in(message);
    const ByteSpan encoding = in.Sized();
    const ByteSpan shapes = in.Sized();
    const ByteSpan values = in.Sized();
    TC_ASSIGN_OR_RETURN(
        const KnownStructure* known,
        call.Cached<KnownStructure>(
            FingerprintOf(encoding), [&]() -> absl::StatusOr<KnownStructure> {
              TC_ASSIGN_OR_RETURN(StructurePtr structure,
                                  DecodeStructure(encoding));
              return KnownStructure{std::move(structure)};
            }));
    return DecodeSchema(known->structure, shapes, values);
  }

  Call& call;
  const absl::Span<const Tree> trees;
  const AllToAllOptions& options;
  Summary own_summary;
  ByteWriter schemas;                  // Those for the other ranks, end to end.
  std::vector<uint32_t> schema_sizes;  // By rank.
  bool in_place = false;  // Whether an `out` has an input's tensor.
};

}  // namespace
}  // namespace internal

using internal::AllToAllOperation;
using internal::Operation;
using internal::RunCollective;

absl::StatusOr<std::vector<Tree>> AllToAll(Communicator& comm,
                                           absl::Span<const Tree> trees,
                                           const AllToAllOptions& options,
                                           CallSite site) {
  return RunCollective<std::vector<Tree>, AllToAllOperation>(
      comm, SpecOf(Operation::kAllToAll, options, site), trees, options);
}

absl::StatusOr<Prepared> PrepareAllToAll(Communicator& comm,
                                         absl::Span<const Tree> trees,
                                         const AllToAllOptions& options,
                                         CallSite site) {
  return RunCollective<Prepared, AllToAllOperation>(
      comm, SpecOf(Operation::kAllToAll, options, site), trees, options);
}

}  // namespace treecomm
