#include "core/backends/cuda/lookup_plan.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "core/backends/cuda/method.h"
#include "core/base/error.h"

namespace segreduce::cuda {
namespace {

// The first two decide the order of additions, and so the last bits of results.
constexpr int64_t kLeastPieceIds = 256;     // Even so, each group has at most one run of a piece.
constexpr int64_t kMostPiecesOfBag = 1024;  // One block joins them.
constexpr int64_t kLeastWaves = 4;   // Of resident blocks, before a group takes more than one bag.
constexpr int64_t kIdsOfGroup = 56;  // More would lengthen the last wave, which is part empty.

constexpr int64_t kPartAlignment = 16;

RowFormat FormatOf(const ArraySpec& table) {
  if (table.quantized()) {
    return table.storage == Storage::kInt8 ? RowFormat::kInt8 : RowFormat::kInt4;
  }
  if (table.dtype == DType::kF32) return RowFormat::kF32;
  return table.dtype == DType::kF16 ? RowFormat::kF16 : RowFormat::kBF16;
}

int LanesFor(int64_t width) {
  const int64_t needed = std::clamp<int64_t>(DivideUp(width, kLaneColumns), kLeastGroupLanes, 32);
  return static_cast<int>(std::bit_ceil(static_cast<unsigned>(needed)));
}

// Lays arrays end to end, and gives the addresses that they will have in the scratch memory.
class ImageWriter {
 public:
  ImageWriter(std::vector<std::byte>& image, void* scratch)
      : image_(image), scratch_(static_cast<std::byte*>(scratch)) {}

  // Its element i is element(i).
  template <typename T>
  T* Append(int64_t count, const auto& element) {
    const int64_t at = std::ssize(image_);
    image_.resize(at + DivideUp(count * sizeof(T), kPartAlignment) * kPartAlignment);
    std::byte* const to = image_.data() + at;
    for (int64_t i = 0; i < count; ++i) {
      const auto value = static_cast<T>(element(i));
      std::memcpy(to + i * sizeof(T), &value, sizeof(T));
    }
    return reinterpret_cast<T*>(scratch_ + at);
  }

  template <typename T>
  T* Append(const std::vector<T>& elements) {
    return Append<T>(std::ssize(elements), [&](int64_t i) { return elements[i]; });
  }

  // Counted from the first, and in 4 bytes each if they fit.
  Integers AppendOffsets(std::span<const int64_t> offsets) {
    const int64_t count = std::ssize(offsets);
    const auto relative = [offsets, first = offsets[0]](int64_t i) { return offsets[i] - first; };
    if (relative(count - 1) > UINT32_MAX) {
      return Integers({{DType::kI64, count}, Append<int64_t>(count, relative)});
    }
    return Integers({{DType::kU32, count}, Append<uint32_t>(count, relative)});
  }

 private:
  std::vector<std::byte>& image_;
  std::byte* scratch_;
};

// The long bags of all features, and what those of several pieces need for their joins.
struct LongBags {
  void Cut(std::span<const int64_t> offsets, const LookupFeature& feature) {
    for (int64_t bag = 0; bag + 1 < std::ssize(offsets); ++bag) {
      const int64_t length = offsets[bag + 1] - offsets[bag];
      if (length <= kRunIds) continue;
      const int count = PiecesOf(length, feature.width);
      const auto edge = [&](int i) {
        return offsets[bag] - offsets[0] + length / count * i +
               std::min<int64_t>(length % count, i);
      };
      for (int i = 0; i < count; ++i) {
        pieces.push_back({bag, edge(i), edge(i + 1), i, count, partials, counters});
      }
      if (count == 1) continue;
      partials += count * (feature.width + feature.strips);
      counters += feature.strips;
    }
  }

  std::vector<LookupPiece> pieces;
  int64_t partials = 0;
  int64_t counters = 0;
};

LookupFeature DescribeFeature(const CheckedLookup::Feature& feature) {
  const ArraySpec& table = feature.table.spec;
  return {.table = static_cast<const std::byte*>(feature.table.data),
          .rows = static_cast<uint64_t>(table.rows),
          .row_bytes = table.stored_row_bytes(),
          .width = table.width,
          .column = feature.column,
          .first_id = feature.offsets[0],
          .ids = feature.ids.data,
          .weights = feature.weights,
          .padding = feature.padding,
          .strips = static_cast<int>(DivideUp(table.width, kStripColumns)),
          .lanes = LanesFor(table.width),
          .format = FormatOf(table),
          .op = feature.op,
          .aligned = HoldsVectors(feature.table.data) && table.stored_row_bytes() % 16 == 0};
}

int64_t BlocksOf(const LookupFeature& feature, int64_t batch, int64_t turns) {
  const int64_t bags_per_block = kLookupThreads / feature.lanes * turns;
  return (feature.pieces + DivideUp(batch, bags_per_block)) * feature.strips;
}

}  // namespace

int64_t LookupScratchBytes(int64_t features, int64_t batch, int64_t ids) {
  // For each id: under 1 byte of pieces and counters, and a little over 4 of partials.
  constexpr int64_t kPerFeature = sizeof(LookupFeature) + sizeof(int) + kPartAlignment;
  return 8 * kPartAlignment + features * (kPerFeature + 8 * (batch + 1)) + ids * 5 + ids / 2;
}

int PiecesOf(int64_t length, int64_t width) {
  // Wide rows get longer pieces, which keeps their partials within 4 bytes an id.
  return static_cast<int>(
      std::clamp<int64_t>(length / std::max(kLeastPieceIds, 2 * width), 1, kMostPiecesOfBag));
}

absl::StatusOr<LookupPlan> PlanLookup(std::span<const CheckedLookup::Feature> features,
                                      int64_t batch, void* scratch, const GpuModel& gpu) {
  const auto too_large = [] {
    return Error(reason::kLimitExceeded, "the lookup needs more than 2^31 blocks on one GPU");
  };
  LookupPlan plan{.args = {.feature_count = static_cast<int>(features.size()), .batch = batch}};
  LookupArgs& args = plan.args;
  plan.image.reserve(256 + features.size() * (sizeof(LookupFeature) + 4 * batch + 32));
  ImageWriter writer(plan.image, scratch);
  args.state = writer.Append<LookupState>(1, [](int64_t) { return LookupState(); });
  args.flags =
      reinterpret_cast<Flags*>(static_cast<std::byte*>(scratch) + offsetof(LookupState, flags));

  std::vector<LookupFeature> described;
  described.reserve(features.size());
  LongBags long_bags;
  int64_t most_blocks = 0;
  int64_t ids = 0;
  double work = 0;
  for (const CheckedLookup::Feature& feature : features) {
    if (feature.table.spec.width / kStripColumns >= INT32_MAX) return too_large();
    LookupFeature& its = described.emplace_back(DescribeFeature(feature));
    its.offsets = writer.AppendOffsets(feature.offsets);
    its.first_piece = static_cast<int>(long_bags.pieces.size());
    long_bags.Cut(feature.offsets, its);
    if (long_bags.pieces.size() > INT32_MAX) return too_large();
    its.pieces = static_cast<int>(long_bags.pieces.size()) - its.first_piece;
    most_blocks += BlocksOf(its, batch, 1);
    if (most_blocks > INT32_MAX) return too_large();
    ids += feature.ids.spec.rows;
    // A row costs at least a cache line, however narrow it is.
    work += double(feature.ids.spec.rows + batch) * double(std::max<int64_t>(its.width, 16));
    args.id_bytes = SizeOf(feature.ids.spec.dtype);
    args.id_sign_bit = uint64_t{IsSignedInteger(feature.ids.spec.dtype)} << (8 * args.id_bytes - 1);
  }

  const int64_t resident = int64_t{gpu.multiprocessors} * kLookupBlocksResident;
  const int64_t by_ids = kIdsOfGroup * batch * args.feature_count / (ids + 1);
  args.turns = static_cast<int>(
      std::clamp<int64_t>(std::min(most_blocks / (resident * kLeastWaves), by_ids), 1, kMostTurns));
  args.first_blocks = writer.Append<int>(args.feature_count, [&](int64_t f) {
    return std::exchange(args.blocks, args.blocks + BlocksOf(described[f], batch, args.turns));
  });
  args.features = writer.Append(described);
  args.pieces = writer.Append(long_bags.pieces);
  args.counters = writer.Append<unsigned>(long_bags.counters, [](int64_t) { return 0; });
  args.partials = reinterpret_cast<double*>(static_cast<std::byte*>(scratch) + plan.image.size());
  plan.scratch_bytes = std::ssize(plan.image) + long_bags.partials * int64_t{sizeof(double)};
  plan.is_long = work > double(kLongWork);
  return plan;
}

}  // namespace segreduce::cuda
