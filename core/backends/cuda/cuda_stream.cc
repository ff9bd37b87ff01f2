#include "core/backends/cuda/cuda_stream.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>
#include <utility>
#include <vector>

#include "core/backends/cuda/handles.h"
#include "core/backends/cuda/lookup_plan.h"
#include "core/backends/cuda/method.h"
#include "core/backends/cuda/reduce.h"
#include "core/backends/cuda/watcher.h"

namespace segreduce::cuda {
namespace {

// The host fills or empties one half while the device copies the other.
constexpr int64_t kHalfBytes = 1 << 20;

class CudaStream final : public Stream {
 public:
  CudaStream(GpuIndex device, const PinnedPool& pieces, const RegisteredMemory& registered)
      : device_(device), pieces_(pieces), registered_(registered) {}

  ~CudaStream() override {
    if (stream_) Wait().IgnoreError();  // The staging memory must outlive its copies.
  }

  absl::Status Open(bool urgent) {
    SEGREDUCE_RETURN_IF_ERROR(Select(device_));
    SEGREDUCE_ASSIGN_OR_RETURN(stream_, NewStreamHandle(urgent));
    SEGREDUCE_ASSIGN_OR_RETURN(queue_, MakeQueue(device_, stream_.get()));
    SEGREDUCE_ASSIGN_OR_RETURN(
        pinned_, NewPinned(2 * kHalfBytes + kWindowBytes + kSurveyBytes + sizeof(Reports)));
    queue_.bad_index = &(reports() = {}).bad_index;
    for (EventOwner& owner : copied_) {
      cudaEvent_t event = nullptr;
      SEGREDUCE_CUDA_TRY("making an event",
                         cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
      owner.reset(event);
    }
    return absl::OkStatus();
  }

  absl::Status Zero(void* to, int64_t bytes) override {
    if (bytes == 0) return absl::OkStatus();
    SEGREDUCE_RETURN_IF_ERROR(Select(device_));
    return ToStatus(cudaMemsetAsync(to, 0, bytes, queue_.stream), "zeroing");
  }

  absl::Status Upload(void* to, const void* host, int64_t bytes) override {
    SEGREDUCE_RETURN_IF_ERROR(Select(device_));
    if (registered_.Holds(host, bytes)) {
      return ToStatus(cudaMemcpyAsync(to, host, bytes, cudaMemcpyHostToDevice, queue_.stream),
                      "uploading");
    }
    for (int64_t at = 0; at < bytes; at += kHalfBytes) {
      const int64_t piece = std::min(kHalfBytes, bytes - at);
      SEGREDUCE_ASSIGN_OR_RETURN(std::byte * staged, Claim(piece));
      std::memcpy(staged, static_cast<const std::byte*>(host) + at, piece);
      SEGREDUCE_CUDA_TRY("uploading",
                         cudaMemcpyAsync(static_cast<std::byte*>(to) + at, staged, piece,
                                         cudaMemcpyHostToDevice, queue_.stream));
    }
    return absl::OkStatus();
  }

  // The kernel reads the rows straight from staging, so this needs no device memory.
  absl::Status UploadRows(void* to, const void* host, int64_t row_bytes,
                          std::span<const RowMove> moves) override {
    SEGREDUCE_RETURN_IF_ERROR(Select(device_));
    const auto row_of = [&](const RowMove& move) {
      return static_cast<const std::byte*>(host) + move.from_row * row_bytes;
    };
    const int64_t most = kHalfBytes / (row_bytes + int64_t{sizeof(int64_t)});
    while (!moves.empty()) {
      const int64_t count = std::clamp<int64_t>(most, 1, std::ssize(moves));
      if (count == 1) {
        SEGREDUCE_RETURN_IF_ERROR(Upload(static_cast<std::byte*>(to) + moves[0].to_row * row_bytes,
                                         row_of(moves[0]), row_bytes));
      } else {
        SEGREDUCE_ASSIGN_OR_RETURN(void* staged, Claim(count * (row_bytes + sizeof(int64_t))));
        auto* targets = static_cast<int64_t*>(staged);
        auto* rows = reinterpret_cast<std::byte*>(targets + count);
        for (int64_t i = 0; i < count; ++i) {
          targets[i] = moves[i].to_row;
          std::memcpy(rows + i * row_bytes, row_of(moves[i]), row_bytes);
        }
        SEGREDUCE_CUDA_TRY("writing rows",
                           LaunchScatter(to, rows, targets, count, row_bytes, queue_));
      }
      moves = moves.subspan(count);
    }
    return absl::OkStatus();
  }

  // Earlier uploads need no waiting for: the stream reads staging for them before it writes there.
  absl::Status Download(void* to, const void* from, int64_t bytes) override {
    SEGREDUCE_RETURN_IF_ERROR(Select(device_));
    if (pieces_.Holds(to) || registered_.Holds(to, bytes)) {
      SEGREDUCE_CUDA_TRY("downloading",
                         cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, queue_.stream));
      return Wait();
    }
    const auto size_of = [&](int64_t piece) {
      return std::min(kHalfBytes, bytes - piece * kHalfBytes);
    };
    const auto start = [&](int64_t piece) {
      return cudaMemcpyAsync(Half(piece % 2),
                             static_cast<const std::byte*>(from) + piece * kHalfBytes,
                             size_of(piece), cudaMemcpyDeviceToHost, queue_.stream);
    };
    if (bytes == 0) return Wait();
    SEGREDUCE_CUDA_TRY("downloading", start(0));
    for (int64_t piece = 0; size_of(piece) > 0; ++piece) {
      SEGREDUCE_RETURN_IF_ERROR(Wait());
      if (size_of(piece + 1) > 0) SEGREDUCE_CUDA_TRY("downloading", start(piece + 1));
      std::memcpy(static_cast<std::byte*>(to) + piece * kHalfBytes, Half(piece % 2),
                  size_of(piece));
    }
    return absl::OkStatus();
  }

  absl::Status CopyFrom(void* to, GpuIndex source, const void* from, int64_t bytes) override {
    if (bytes == 0) return absl::OkStatus();
    SEGREDUCE_RETURN_IF_ERROR(Select(device_));
    return ToStatus(
        cudaMemcpyPeerAsync(to, device_.number(), from, source.number(), bytes, queue_.stream),
        "copying between devices");
  }

  absl::StatusOr<Survey> Inspect(const Probe& probe) override {
    SEGREDUCE_RETURN_IF_ERROR(Select(device_));
    if (!gathers_.empty()) SEGREDUCE_RETURN_IF_ERROR(Wait());
    return cuda::Inspect(probe, Window() + kWindowBytes, queue_);
  }

  absl::Status Reduce(const CheckedJob& job, std::span<void* const> results,
                      void* scratch) override {
    SEGREDUCE_RETURN_IF_ERROR(Select(device_));
    if (job.kernel_checks_indices()) {
      gathers_.push_back({job.job().indices->array, job.job().values.spec.rows});
    }
    absl::Status status =
        cuda::Reduce(job, results, scratch, queue_, IsLong(job) ? Watch() : nullptr);
    // Only the observer knows why a stage was given up.
    if (absl::IsCancelled(status)) SEGREDUCE_RETURN_IF_ERROR(Wait());
    return status;
  }

  bool ChecksIndices() const override { return true; }

  absl::Status Lookup(const CheckedLookup& lookup, void* result, BadId* bad,
                      void* scratch) override {
    SEGREDUCE_ASSIGN_OR_RETURN(LookupPlan plan,
                               PlanLookup(lookup.features(), lookup.batch(), scratch, queue_));
    SEGREDUCE_RETURN_IF_ERROR(Upload(scratch, plan.image.data(), std::ssize(plan.image)));
    plan.args.target = {result, lookup.result().width, lookup.result().dtype, bad};
    plan.args.signals = plan.is_long ? Watch() : nullptr;
    return ToStatus(LaunchLookup(plan.args, queue_), "launching a lookup");
  }

  absl::Status Group(const GroupJob& job, void* scratch,
                     const GroupingAllocator& allocate) override {
    SEGREDUCE_RETURN_IF_ERROR(Select(device_));
    return cuda::Group(job, scratch, allocate, queue_);
  }

  absl::Status Wait() override {
    absl::Status status = Select(device_);
    if (status.ok())
      status = ToStatus(cudaStreamSynchronize(queue_.stream), "waiting for the device");
    if (status.ok()) claimed_bytes_ = 0;
    if (watcher_) status.Update(watcher_->Finish());
    watcher_.reset();
    const std::vector<Gather> gathers = std::exchange(gathers_, {});
    if (gathers.empty() || std::exchange(reports().bad_index, 0) == 0 || !status.ok()) {
      return status;
    }
    for (const auto& [indices, rows] : gathers) {
      SEGREDUCE_RETURN_IF_ERROR(CheckIndices(indices, rows, *this).status());
    }
    return absl::InternalError("the indices changed while they were read");
  }

  std::byte* Window() override { return pinned_.get() + 2 * kHalfBytes; }
  void Observe(WorkObserver* observer) override { observer_ = observer; }

 private:
  // In pinned memory, where kernels write them.
  struct Reports {
    Signals signals;
    unsigned bad_index;
  };
  struct Gather {
    ArrayView indices;
    int64_t rows;
  };

  Reports& reports() { return *reinterpret_cast<Reports*>(Window() + kWindowBytes + kSurveyBytes); }
  std::byte* Half(int64_t which) const { return pinned_.get() + which * kHalfBytes; }

  // For the kernels of a long job. Null if nobody observes them.
  Signals* Watch() {
    if (observer_ == nullptr) return nullptr;
    if (!watcher_) watcher_.emplace(reports().signals, *observer_);
    return &reports().signals;
  }

  // Staging memory that no queued copy reads. Small claims share a half, and so never wait.
  absl::StatusOr<std::byte*> Claim(int64_t bytes) {
    if (claimed_bytes_ + bytes > kHalfBytes) {
      SEGREDUCE_CUDA_TRY("uploading", cudaEventRecord(copied_[half_].get(), queue_.stream));
      half_ = 1 - half_;
      claimed_bytes_ = 0;
      SEGREDUCE_CUDA_TRY("uploading", cudaEventSynchronize(copied_[half_].get()));
    }
    return Half(half_) + std::exchange(claimed_bytes_, AlignUp(claimed_bytes_ + bytes));
  }

  GpuIndex device_;
  const PinnedPool& pieces_;
  const RegisteredMemory& registered_;
  PinnedOwner pinned_;
  std::array<EventOwner, 2> copied_;
  StreamOwner stream_;
  Queue queue_{};
  int half_ = 0;
  int64_t claimed_bytes_ = 0;
  std::vector<Gather> gathers_;  // Those since the last wait whose kernels check the indices.
  WorkObserver* observer_ = nullptr;
  std::optional<Watcher> watcher_;  // From the launch of a long job until the next Wait.
};

}  // namespace

absl::StatusOr<std::unique_ptr<Stream>> NewCudaStream(GpuIndex device, bool urgent,
                                                      const PinnedPool& pieces,
                                                      const RegisteredMemory& registered) {
  auto stream = std::make_unique<CudaStream>(device, pieces, registered);
  SEGREDUCE_RETURN_IF_ERROR(stream->Open(urgent));
  return stream;
}

}  // namespace segreduce::cuda
