#include "core/pool/exec/lookup_part.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "core/base/error.h"
#include "core/pool/exec/admission.h"
#include "core/pool/exec/uploader.h"

namespace segreduce {
namespace {

// The window holds the kernel's report, and then the ids and the result if they are this small.
constexpr int64_t kReportBytes = AlignUp(sizeof(BadId));
constexpr int64_t kWindowResultBytes = kWindowBytes / 2;
constexpr int64_t kWindowOperandBytes = kWindowBytes - kReportBytes - kWindowResultBytes;

// No two requests have quite as many ids. With few sizes, a device can reuse its recent blocks.
int64_t SizeClass(int64_t bytes) {
  constexpr int64_t kLargestClassBytes = 256 << 10;
  if (bytes > kLargestClassBytes) return bytes;
  const auto step = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(bytes) / 8));
  return (bytes + step - 1) / step * step;
}

}  // namespace

// Where the kernel finds what is not resident.
struct LookupPart::Layout {
  enum class Memory : uint8_t { kDevice, kWindow, kCaller };
  struct Area {
    Memory memory = Memory::kDevice;
    std::byte* data = nullptr;
  };

  Area operands;  // The ids and weights that need an upload.
  Area result;
  Area report;
  std::byte* scratch = nullptr;
  int64_t upload_bytes = 0;
};

LookupPart::LookupPart(const BoundLookup& job, const Bags& bags, PoolDevice& device)
    : job_(job),
      bags_(bags),
      device_(device),
      scratch_bytes_(AlignUp(device.device->LookupScratchBytes(job.outline, job.shape))),
      result_(job.shape.result) {
  result_.width = 0;
  features_.reserve(job.outline.features.size());
}

void LookupPart::Add(int64_t feature, int64_t column) {
  const ArraySpec& table = job_.outline.features[feature].table.spec;
  if (features_.empty() || features_.back() != feature - 1) stripes_.push_back({column, 0});
  stripes_.back().width += table.width;
  features_.push_back(feature);
  result_.width += table.width;
  const int64_t ids = bags_.IdCount(feature);
  ids_ += ids;
  work_ += GatherWork(ids, result_.rows, table.width);
  row_bytes_ += static_cast<double>(ids) * static_cast<double>(table.stored_row_bytes());
}

std::vector<BufferPin> LookupPart::PinBuffers() const {
  std::vector<bool> used(job_.buffers.size());
  const auto use = [&](const BoundOperand& operand) {
    if (operand.buffer != nullptr) used[PositionIn(job_.buffers, operand.buffer)] = true;
  };
  for (const int64_t feature : features_) use(job_.inputs.features[feature].table);
  use(job_.inputs.indices);
  if (job_.inputs.weights) use(*job_.inputs.weights);
  std::vector<BufferPin> buffers;
  for (size_t i = 0; i < used.size(); ++i) {
    if (used[i]) buffers.emplace_back(job_.buffers[i].shared());
  }
  return buffers;
}

int64_t LookupPart::WorkingBytes() const {
  return SizeClass(scratch_bytes_ + InlineBytes() + AlignUp(result_.bytes()) + kReportBytes);
}

int64_t LookupPart::InlineBytes() const {
  const auto& weights = job_.inputs.weights;
  return InlineBytesOf(job_.inputs.indices) + (weights ? InlineBytesOf(*weights) : 0);
}

int64_t LookupPart::InlineBytesOf(const BoundOperand& per_id) const {
  return per_id.buffer != nullptr ? 0 : AlignUp(ids_ * per_id.array.spec.row_bytes());
}

bool LookupPart::Reaches(const ArrayView& host) const {
  return IsAligned(host) && device_.device->Reaches(host.data, host.spec.bytes());
}

// The kernel checks each id as it loads it, so it may use them where a client can change them.
bool LookupPart::NeedsUpload(const BoundOperand& per_id) const {
  return per_id.buffer == nullptr && !Reaches(per_id.array);
}

absl::StatusOr<BadId> LookupPart::Execute(DeviceTurn& turn, PooledStream& pooled,
                                          std::byte* whole) const {
  using Memory = Layout::Memory;
  Stream& stream = *pooled.stream;
  SEGREDUCE_ASSIGN_OR_RETURN(const Layout layout, Allocate(turn, stream.Window(), whole));
  SEGREDUCE_ASSIGN_OR_RETURN(const auto places, Upload(turn, pooled, layout));
  if (layout.upload_bytes + turn.lease().move_bytes > kSmallHostBytes) {
    SEGREDUCE_RETURN_IF_ERROR(stream.Wait());
    SEGREDUCE_RETURN_IF_ERROR(turn.context().Check());
  }
  turn.clock().Lap(&StageTimes::transfer);

  SEGREDUCE_ASSIGN_OR_RETURN(const auto checked, CheckedLookup::Make(job_.outline, bags_, places));
  auto* const report = reinterpret_cast<BadId*>(layout.report.data);
  SEGREDUCE_RETURN_IF_ERROR(stream.Lookup(checked, layout.result.data, report, layout.scratch));

  // Nothing is copied back before the kernel is known to have finished. If it stopped early, the
  // memory still has earlier bytes, perhaps another tenant's.
  BadId bad;
  if (layout.report.memory == Memory::kWindow) {
    SEGREDUCE_RETURN_IF_ERROR(stream.Wait());
    std::memcpy(&bad, report, sizeof(bad));
  } else {
    SEGREDUCE_RETURN_IF_ERROR(stream.Download(&bad, report, sizeof(bad)));
  }
  turn.clock().Lap(&StageTimes::kernel);
  if (bad.position != BadId::kNone || layout.result.memory == Memory::kCaller ||
      result_.rows == 0) {
    return bad;
  }
  if (layout.result.memory == Memory::kWindow) {
    Join(layout.result.data, 0, result_.rows, whole);
  } else {
    SEGREDUCE_RETURN_IF_ERROR(Download(turn, stream, layout.result.data, whole));
  }
  turn.clock().Lap(&StageTimes::transfer);
  return bad;
}

absl::StatusOr<LookupPart::Layout> LookupPart::Allocate(DeviceTurn& turn, std::byte* window,
                                                        std::byte* whole) const {
  using Memory = Layout::Memory;
  const auto upload_bytes = [&](const BoundOperand& per_id) {
    return NeedsUpload(per_id) ? InlineBytesOf(per_id) : 0;
  };
  Layout layout;
  layout.upload_bytes = upload_bytes(job_.inputs.indices);
  if (job_.inputs.weights) layout.upload_bytes += upload_bytes(*job_.inputs.weights);
  if (window != nullptr) {
    layout.report = {Memory::kWindow, window};
    if (layout.upload_bytes <= kWindowOperandBytes) {
      layout.operands = {Memory::kWindow, window + kReportBytes};
    }
    if (result_.bytes() <= kWindowResultBytes) {
      layout.result = {Memory::kWindow, window + kWindowBytes - kWindowResultBytes};
    }
  }
  if (has_all_features() && Reaches({result_, whole})) layout.result = {Memory::kCaller, whole};

  const std::array areas = {std::pair(&layout.operands, layout.upload_bytes),
                            std::pair(&layout.result, AlignUp(result_.bytes())),
                            std::pair(&layout.report, kReportBytes)};
  int64_t device_bytes = scratch_bytes_;
  for (const auto& [area, bytes] : areas) {
    if (area->memory == Memory::kDevice) device_bytes += bytes;
  }
  SEGREDUCE_ASSIGN_OR_RETURN(layout.scratch, turn.Prepare(SizeClass(device_bytes)));
  std::byte* next = layout.scratch + scratch_bytes_;
  for (const auto& [area, bytes] : areas) {
    if (area->memory == Memory::kDevice) area->data = std::exchange(next, next + bytes);
  }
  return layout;
}

absl::StatusOr<std::vector<FeaturePlace>> LookupPart::Upload(const DeviceTurn& turn,
                                                             PooledStream& pooled,
                                                             const Layout& layout) const {
  std::vector<FeaturePlace> places;
  places.reserve(features_.size());
  for (const int64_t feature : features_) {
    places.push_back({feature, turn.RowsOf(job_.inputs.features[feature].table).data, nullptr});
  }
  Uploader uploader(pooled, layout.operands.data,
                    layout.operands.memory == Layout::Memory::kWindow);
  const auto place_all = [&](const BoundOperand& per_id, const void* FeaturePlace::* address) {
    const bool upload = NeedsUpload(per_id);
    const ArrayView all = per_id.buffer != nullptr ? turn.RowsOf(per_id) : per_id.array;
    for (FeaturePlace& place : places) {
      const std::span<const int64_t> offsets = bags_.Of(place.feature);
      const ArrayView own = all.Slice(offsets.front(), offsets.back());
      place.*address = upload ? uploader.Add(own.data, own.spec.bytes()) : own.data;
    }
    uploader.Align();
  };
  place_all(job_.inputs.indices, &FeaturePlace::ids);
  if (job_.inputs.weights) place_all(*job_.inputs.weights, &FeaturePlace::weights);
  SEGREDUCE_RETURN_IF_ERROR(uploader.Finish());
  return places;
}

absl::Status LookupPart::Download(const DeviceTurn& turn, Stream& stream, const std::byte* from,
                                  std::byte* whole) const {
  if (has_all_features()) return stream.Download(whole, from, result_.bytes());
  const int64_t row_bytes = result_.row_bytes();
  const int64_t piece_rows = std::clamp<int64_t>(kHostPieceBytes / row_bytes, 1, result_.rows);
  const HostMemory piece = turn.device().AllocateOnHost(piece_rows * row_bytes);
  for (int64_t begin = 0; begin < result_.rows; begin += piece_rows) {
    if (begin > 0) SEGREDUCE_RETURN_IF_ERROR(turn.context().Check());
    const int64_t end = std::min(begin + piece_rows, result_.rows);
    SEGREDUCE_RETURN_IF_ERROR(
        stream.Download(piece.get(), from + begin * row_bytes, (end - begin) * row_bytes));
    Join(piece.get(), begin, end, whole);
  }
  return absl::OkStatus();
}

void LookupPart::Join(const std::byte* rows, int64_t begin, int64_t end, std::byte* whole) const {
  const int64_t element_bytes = SizeOf(result_.dtype);
  const int64_t whole_row_bytes = job_.shape.result.row_bytes();
  for (int64_t row = begin; row < end; ++row) {
    for (const auto& [column, width] : stripes_) {
      std::memcpy(whole + row * whole_row_bytes + column * element_bytes, rows,
                  width * element_bytes);
      rows += width * element_bytes;
    }
  }
}

}  // namespace segreduce
