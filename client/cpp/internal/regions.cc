#include "client/cpp/internal/regions.h"

#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <map>
#include <utility>

namespace segreduce::client {
namespace {

constexpr int64_t kSmallestRegionBytes = 1 << 20;
// Regions double up to this size. A larger array has one to itself.
constexpr int64_t kSharedRegionBytes = 64 << 20;
constexpr std::chrono::seconds kRefusalLife{1};

FrameSocket::Frame RegionFrame(v1::FrameKind kind, uint64_t address) {
  v1::RegionRequest request;
  request.set_address(address);
  return {kind, request};
}

void Release(const std::weak_ptr<FrameSocket>& weak_socket, uint64_t address) {
  if (const auto socket = weak_socket.lock()) {
    socket->Post(RegionFrame(v1::FRAME_KIND_RELEASE_REGION, address));
  }
}

}  // namespace

// One mapping, dealt out in blocks. It goes back to the daemon when its last holder lets go.
class Region : public std::enable_shared_from_this<Region> {
 public:
  Region(std::weak_ptr<FrameSocket> socket, void* base, int64_t bytes, uint64_t address)
      : socket_(std::move(socket)),
        base_(static_cast<std::byte*>(base)),
        bytes_(bytes),
        address_(address),
        free_{{0, bytes}} {}
  Region(const Region&) = delete;
  ~Region() {
    Release(socket_, address_);
    munmap(base_, bytes_);
  }

  int64_t bytes() const { return bytes_; }

  bool IsIdle() {
    const MutexLock lock(mutex_);
    return used_.empty();
  }

  SharedBlock Take(int64_t bytes) {
    const MutexLock lock(mutex_);
    const auto gap = std::ranges::find_if(free_, [&](auto& free) { return free.second >= bytes; });
    if (gap == free_.end()) return {};
    const auto [offset, gap_bytes] = *gap;
    free_.erase(gap);
    if (gap_bytes > bytes) free_[offset + bytes] = gap_bytes - bytes;
    std::shared_ptr<std::byte> data(base_ + offset, [self = shared_from_this()](std::byte* block) {
      self->Free(block - self->base_);
    });
    used_[offset] = {bytes, data};
    return {std::move(data), address_ + offset};
  }

  SharedBlock Find(std::span<const std::byte> memory) {
    const uintptr_t offset =
        reinterpret_cast<uintptr_t>(memory.data()) - reinterpret_cast<uintptr_t>(base_);
    if (offset >= static_cast<uintptr_t>(bytes_)) return {};
    const MutexLock lock(mutex_);
    auto block = used_.upper_bound(offset);
    if (block == used_.begin()) return {};
    const auto& [begin, use] = *--block;
    if (std::cmp_greater(offset + memory.size(), begin + use.bytes)) return {};
    return {{use.data.lock(), base_ + offset}, address_ + offset};
  }

 private:
  struct UsedBlock {
    int64_t bytes = 0;
    std::weak_ptr<std::byte> data;
  };

  void Free(int64_t offset) {
    const MutexLock lock(mutex_);
    int64_t bytes = used_.extract(offset).mapped().bytes;
    if (const auto after = free_.extract(offset + bytes)) bytes += after.mapped();
    const auto before = std::make_reverse_iterator(free_.lower_bound(offset));
    if (before != free_.rend() && before->first + before->second == offset) {
      before->second += bytes;
    } else {
      free_[offset] = bytes;
    }
  }

  const std::weak_ptr<FrameSocket> socket_;
  std::byte* const base_;
  const int64_t bytes_;
  const uint64_t address_;
  Mutex mutex_;
  std::map<int64_t, int64_t> free_ SEGREDUCE_GUARDED_BY(mutex_);  // Sizes by offset.
  std::map<int64_t, UsedBlock> used_ SEGREDUCE_GUARDED_BY(mutex_);
};

SharedBlock Regions::Allocate(int64_t bytes, Use use, Deadline deadline) {
  bytes = (std::max<int64_t>(bytes, 1) + kRoomAlignment - 1) / kRoomAlignment * kRoomAlignment;
  {
    const MutexLock lock(mutex_);
    while (true) {
      if (SharedBlock block = TakeFree(bytes)) return block;
      const Deadline now = Deadline::clock::now();
      const bool refused = bytes >= refused_bytes_ && now < refused_until_;
      if (now >= deadline || (refused && use == Use::kScratch)) return {};
      if (!growing_) break;
      grown_.WaitFor(mutex_, std::min<Deadline::duration>(deadline - now, kRefusalLife));
    }
    growing_ = true;
  }
  SharedBlock block = Grow(bytes, use == Use::kScratch || bytes <= kSharedRegionBytes, deadline);
  const MutexLock lock(mutex_);
  if (!block) {
    refused_bytes_ = bytes;
    refused_until_ = Deadline::clock::now() + kRefusalLife;
  }
  growing_ = false;
  grown_.NotifyAll();
  return block;
}

SharedBlock Regions::Find(std::span<const std::byte> memory) {
  const MutexLock lock(mutex_);
  for (const std::weak_ptr<Region>& weak_region : all_) {
    const std::shared_ptr<Region> region = weak_region.lock();
    if (SharedBlock block = region ? region->Find(memory) : SharedBlock()) return block;
  }
  return {};
}

SharedBlock Regions::TakeFree(int64_t bytes) {
  for (const std::shared_ptr<Region>& region : kept_) {
    if (SharedBlock block = region->Take(bytes)) return block;
  }
  return {};
}

SharedBlock Regions::Grow(int64_t bytes, bool keep, Deadline deadline) {
  int64_t doubled = kSmallestRegionBytes;
  {
    const MutexLock lock(mutex_);
    for (const auto& region : kept_) doubled = std::max(doubled, 2 * region->bytes());
    // They were too small, and count against the tenant's share.
    std::erase_if(kept_, [](const auto& region) { return region->IsIdle(); });
    std::erase_if(all_, [](const auto& region) { return region.expired(); });
  }
  const int64_t ample = std::min(doubled, kSharedRegionBytes);
  std::shared_ptr<Region> region = ample > bytes ? Create(ample, deadline) : nullptr;
  if (!region) region = Create(bytes, deadline);
  if (!region) return {};
  const MutexLock lock(mutex_);
  all_.push_back(region);
  if (keep) kept_.push_back(region);
  return region->Take(bytes);
}

std::shared_ptr<Region> Regions::Create(int64_t bytes, Deadline deadline) {
  // A creation could overtake them, and be refused the memory that they give back.
  if (!socket_->AwaitEach(v1::FRAME_KIND_RELEASE_REGION, deadline).ok()) return nullptr;
  v1::CreateRegionRequest request;
  request.set_size_bytes(bytes);
  const auto creation = socket_->Send({v1::FRAME_KIND_CREATE_REGION, request}, deadline);
  if (!creation.ok()) return nullptr;
  const auto answer = socket_->Await(*creation, deadline);
  if (!answer.ok()) {
    socket_->Abandon(*creation, [socket = std::weak_ptr(socket_)](const FrameSocket::Answer& late) {
      if (v1::CreateRegionResponse made; late.Parse(made).ok()) Release(socket, made.address());
    });
    return nullptr;
  }
  v1::CreateRegionResponse made;
  if (!answer->Parse(made).ok()) return nullptr;
  // Touching the pages charges them to this process, without which the daemon refuses them.
  void* const base = mmap(nullptr, made.size_bytes(), PROT_READ | PROT_WRITE,
                          MAP_SHARED | MAP_POPULATE, answer->region.get(), 0);
  if (base == MAP_FAILED) {
    Release(socket_, made.address());
    return nullptr;
  }
  auto region = std::make_shared<Region>(socket_, base, made.size_bytes(), made.address());
  const auto attachment =
      socket_->Send(RegionFrame(v1::FRAME_KIND_ATTACH_REGION, made.address()), deadline);
  if (!attachment.ok()) return nullptr;
  const auto attached = socket_->Await(*attachment, deadline);
  if (!attached.ok()) socket_->Abandon(*attachment, [region](const FrameSocket::Answer&) {});
  return attached.ok() && attached->status.ok() ? region : nullptr;
}

}  // namespace segreduce::client
