#include "client/cpp/internal/frame_socket.h"

#include <fmt/format.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <system_error>
#include <thread>

#include "core/base/error.h"
#include "proto/status.h"
#include "segreduce/v1/reduce.pb.h"

namespace segreduce::client {
namespace {

constexpr size_t kInputBytes = 64 << 10;
// Going to sleep and waking take longer than a small call, so a quick answer is polled for.
constexpr std::chrono::microseconds kPolledTime{200};
// How often a thread looks again at what another thread may have changed.
constexpr std::chrono::milliseconds kRecheck{10};
constexpr Deadline kAtOnce{};

std::chrono::nanoseconds TimeLeft(Deadline deadline) {
  return std::clamp<std::chrono::nanoseconds>(deadline - Deadline::clock::now(), {},
                                              std::chrono::hours(1));
}

bool HasPassed(Deadline deadline) { return deadline <= Deadline::clock::now(); }

// The events that came about before the deadline.
int PollOne(int fd, int16_t events, Deadline deadline) {
  pollfd entry{fd, events};
  const int64_t nanos = TimeLeft(deadline).count();
  const timespec time{nanos / 1'000'000'000, nanos % 1'000'000'000};
  return ppoll(&entry, 1, &time, nullptr) > 0 ? entry.revents : 0;
}

std::string ErrnoText(int number) { return std::generic_category().message(number); }

bool Overlap(std::span<std::byte> a, std::span<std::byte> b) {
  return std::less()(a.data(), b.data() + b.size()) && std::less()(b.data(), a.data() + a.size());
}

}  // namespace

FrameSocket::Frame::Frame(v1::FrameKind kind, std::span<const Room> rooms)
    : header{.kind = static_cast<uint16_t>(kind), .rooms = static_cast<uint16_t>(rooms.size())},
      bytes(sizeof(header), '\0') {
  bytes.append(reinterpret_cast<const char*>(rooms.data()), rooms.size_bytes());
}

FrameSocket::Frame::Frame(v1::FrameKind kind, const google::protobuf::Message& message)
    : Frame(kind) {
  bytes += message.SerializeAsString();
}

absl::Status FrameSocket::Answer::Parse(google::protobuf::Message& response) const {
  if (!status.ok() || response.ParseFromString(message)) return status;
  return absl::DataLossError("the daemon's answer is malformed");
}

absl::StatusOr<std::shared_ptr<FrameSocket>> FrameSocket::Connect(const std::string& path,
                                                                  std::string name) {
  sockaddr_un address{.sun_family = AF_UNIX};
  path.copy(address.sun_path, sizeof(address.sun_path) - 1);
  OwnedFd fd(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (fd.get() >= 0 &&
      connect(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0) {
    return std::make_shared<FrameSocket>(std::move(fd), std::move(name));
  }
  const int error = errno;
  if (error == ENOENT) return Unreachable(name, fmt::format("{} (no such file)", kRefused));
  return Unreachable(name, error == ECONNREFUSED ? kRefused : ErrnoText(error));
}

absl::StatusOr<uint64_t> FrameSocket::Send(Frame frame, Deadline deadline) {
  const MutexLock lock(mutex_);
  // Frames must not pile up here while the daemon takes none.
  while (end_.ok() && (sending_ || !unsent_.empty()) && !HasPassed(deadline)) {
    if (sending_) sent_.WaitFor(mutex_, TimeLeft(deadline));
    Flush(deadline);
  }
  SEGREDUCE_RETURN_IF_ERROR(end_);
  if (HasPassed(deadline)) return TimedOut();
  const uint64_t id = Open(frame, deadline);
  unsent_ = std::move(frame.bytes);
  Flush(deadline);
  return id;
}

absl::StatusOr<FrameSocket::Answer> FrameSocket::Await(uint64_t id, Deadline deadline) {
  const MutexLock lock(mutex_);
  SEGREDUCE_RETURN_IF_ERROR(WaitFor(id, deadline));
  return *std::move(calls_.extract(id).mapped().answer);
}

void FrameSocket::Abandon(uint64_t id, Late late, std::vector<std::span<std::byte>> written) {
  std::optional<Answer> answer;
  {
    const MutexLock lock(mutex_);
    OpenCall& call = calls_.at(id);
    if (call.answer) {
      answer = std::move(calls_.extract(id).mapped().answer);
    } else {
      call = {call.kind, std::nullopt, true, std::exchange(late, nullptr), std::move(written)};
    }
  }
  Cancel(id);
  if (late) late(*answer);
}

absl::Status FrameSocket::AwaitWriters(std::span<std::byte> memory, Deadline deadline) {
  const auto writes = [&](const auto& entry) {
    return std::ranges::any_of(entry.second.written,
                               [&](auto written) { return Overlap(written, memory); });
  };
  const MutexLock lock(mutex_);
  while (true) {
    const auto writer = std::ranges::find_if(calls_, writes);
    if (writer == calls_.end()) return absl::OkStatus();
    SEGREDUCE_RETURN_IF_ERROR(WaitFor(writer->first, deadline));
  }
}

absl::Status FrameSocket::AwaitEach(v1::FrameKind kind, Deadline deadline) {
  const MutexLock lock(mutex_);
  std::vector<uint64_t> ids;
  for (const auto& [id, call] : calls_) {
    if (call.kind == kind) ids.push_back(id);
  }
  for (const uint64_t id : ids) SEGREDUCE_RETURN_IF_ERROR(WaitFor(id, deadline));
  return absl::OkStatus();
}

void FrameSocket::Post(Frame frame, Late late) {
  const MutexLock lock(mutex_);
  if (!end_.ok()) return;
  OpenCall& call = calls_.at(Open(frame, Deadline::max()));
  call.abandoned = true;
  call.late = std::move(late);
  unsent_ += frame.bytes;
  Flush(kAtOnce);
}

void FrameSocket::Cancel(uint64_t id) {
  const FrameHeader header{.kind = v1::FRAME_KIND_CANCEL, .id = id};
  const MutexLock lock(mutex_);
  if (!end_.ok()) return;
  unsent_.append(reinterpret_cast<const char*>(&header), sizeof(header));
  Flush(kAtOnce);
}

bool FrameSocket::IsOpen() {
  if (PollOne(fd_.get(), POLLRDHUP, kAtOnce) != 0) return false;
  const MutexLock lock(mutex_);
  return end_.ok();
}

void FrameSocket::Close(const absl::Status& why) {
  const MutexLock lock(mutex_);
  end_.Update(why);
  shutdown(fd_.get(), SHUT_RDWR);
  for (Waiter* waiter : waiters_) waiter->woken.NotifyOne();
}

uint64_t FrameSocket::Open(Frame& frame, Deadline deadline) {
  FrameHeader& header = frame.header;
  header.message_bytes = frame.bytes.size() - sizeof(header) - header.rooms * sizeof(Room);
  if (header.id == 0) header.id = ++last_id_;
  if (deadline != Deadline::max()) {
    const auto left = deadline - Deadline::clock::now();
    header.timeout_micros =
        std::max<int64_t>(1, std::chrono::ceil<std::chrono::microseconds>(left).count());
  }
  std::memcpy(frame.bytes.data(), &header, sizeof(header));
  calls_[header.id].kind = header.kind;
  return header.id;
}

void FrameSocket::Flush(Deadline deadline) {
  if (sending_ || unsent_.empty()) return;
  sending_ = true;
  for (bool stuck = false; !stuck && !unsent_.empty();) {
    const std::string bytes = std::exchange(unsent_, {});
    mutex_.Unlock();
    const size_t sent = Transmit(bytes, deadline);
    mutex_.Lock();
    stuck = sent < bytes.size();
    if (stuck) unsent_.insert(0, bytes, sent);
  }
  sending_ = false;
  sent_.NotifyAll();
}

size_t FrameSocket::Transmit(std::string_view bytes, Deadline deadline) {
  size_t sent = 0;
  while (sent < bytes.size()) {
    const ssize_t count = send(fd_.get(), bytes.data() + sent, bytes.size() - sent, MSG_NOSIGNAL);
    if (count >= 0) {
      sent += count;
    } else if (errno != EAGAIN) {
      // Reading finds the end of the connection, and before that perhaps the daemon's reason.
      shutdown(fd_.get(), SHUT_RDWR);
      return bytes.size();
    } else if (HasPassed(deadline)) {
      break;
    } else {
      {
        // The daemon stops reading from a client that leaves its answers untaken.
        const MutexLock lock(mutex_);
        if (!reading_) TakeTurnAtReading(kAtOnce);
        WakeNextReader();
      }
      PollOne(fd_.get(), POLLOUT | POLLIN, std::min(deadline, Deadline::clock::now() + kRecheck));
    }
  }
  return sent;
}

absl::Status FrameSocket::WaitFor(uint64_t id, Deadline deadline) {
  const auto is_over = [&]() SEGREDUCE_REQUIRES(mutex_) {
    const auto call = calls_.find(id);
    return call == calls_.end() || call->second.answer.has_value();
  };
  Waiter waiter{id};
  while (!is_over() && end_.ok() && !HasPassed(deadline)) {
    if (!sending_ && !unsent_.empty()) {
      Flush(deadline);
    } else if (!reading_) {
      TakeTurnAtReading(deadline);
    } else {
      waiters_.push_back(&waiter);
      waiter.woken.WaitFor(mutex_, TimeLeft(deadline));
      std::erase(waiters_, &waiter);
    }
  }
  WakeNextReader();
  if (is_over()) return absl::OkStatus();
  return end_.ok() ? TimedOut() : end_;
}

void FrameSocket::TakeTurnAtReading(Deadline deadline) {
  reading_ = true;
  mutex_.Unlock();
  Receive(deadline);
  mutex_.Lock();
  reading_ = false;
}

void FrameSocket::WakeNextReader() {
  if (!reading_ && !waiters_.empty()) waiters_.front()->woken.NotifyOne();
}

void FrameSocket::Receive(Deadline deadline) {
  const Deadline slow = Deadline::clock::now() + kPolledTime;
  do {
    if (ReceiveAtOnce()) return;
    std::this_thread::yield();
  } while (answers_are_quick_ && !HasPassed(std::min(slow, deadline)));
  if (PollOne(fd_.get(), POLLIN, deadline) != 0) ReceiveAtOnce();
  answers_are_quick_ = !HasPassed(slow);
}

bool FrameSocket::ReceiveAtOnce() {
  if (input_.size() < kInputBytes) input_.resize(kInputBytes);
  iovec space{input_.data() + input_bytes_, input_.size() - input_bytes_};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))];
  msghdr received{.msg_iov = &space,
                  .msg_iovlen = 1,
                  .msg_control = control,
                  .msg_controllen = sizeof(control)};
  const ssize_t count = recvmsg(fd_.get(), &received, MSG_CMSG_CLOEXEC);
  if (count < 0 && errno == EAGAIN) return false;
  if (count <= 0) {
    Close(Unreachable(name_, count == 0 ? "the connection has ended" : ErrnoText(errno)));
    return true;
  }
  // A descriptor that this process has no room for still takes its place in the order.
  if (const cmsghdr* rights = CMSG_FIRSTHDR(&received);
      rights != nullptr || (received.msg_flags & MSG_CTRUNC) != 0) {
    int fd = -1;
    if (rights != nullptr) std::memcpy(&fd, CMSG_DATA(rights), sizeof(fd));
    regions_.emplace_back(fd);
  }

  std::string_view rest(input_.data(), input_bytes_ + count);
  size_t wanted = 0;
  for (FrameHeader header; rest.size() >= sizeof(header); rest.remove_prefix(wanted)) {
    std::memcpy(&header, rest.data(), sizeof(header));
    if (header.kind != v1::FRAME_KIND_RESPONSE && header.kind != v1::FRAME_KIND_FAILURE) {
      Close(Unreachable(name_, "what listens there is no daemon's local socket"));
      return true;
    }
    wanted = sizeof(header) + header.message_bytes;
    if (rest.size() < wanted) break;
    Deliver(header, rest.substr(sizeof(header), header.message_bytes));
  }
  input_bytes_ = rest.size();
  if (rest.data() != input_.data()) std::memmove(input_.data(), rest.data(), rest.size());
  if (input_.size() < wanted) input_.resize(wanted);
  return true;
}

void FrameSocket::Deliver(const FrameHeader& header, std::string_view message) {
  Answer answer{.message = std::string(message)};
  if (v1::Failure failure; header.kind == v1::FRAME_KIND_FAILURE) {
    answer.status = answer.Parse(failure);
    answer.status.Update(Decode(failure));
    if (header.id == 0) return Close(answer.status);
  }
  Late late;
  {
    const MutexLock lock(mutex_);
    const auto found = calls_.find(header.id);
    if (found == calls_.end()) return;
    for (Waiter* waiter : waiters_) {
      if (waiter->id == header.id) waiter->woken.NotifyOne();
    }
    OpenCall& call = found->second;
    if (call.kind == v1::FRAME_KIND_CREATE_REGION && answer.status.ok() && !regions_.empty()) {
      answer.region = std::move(regions_.front());
      regions_.pop_front();
    }
    if (!call.abandoned) {
      call.answer = std::move(answer);
      return;
    }
    late = std::move(call.late);
    calls_.erase(found);
  }
  if (late) late(answer);
}

absl::Status FrameSocket::TimedOut() const {
  return absl::DeadlineExceededError(fmt::format("Deadline Exceeded (calling {})", name_));
}

}  // namespace segreduce::client
