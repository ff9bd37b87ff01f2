#pragma once

#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/internal/request.h"
#include "client/cpp/internal/retry.h"
#include "core/base/mutex.h"
#include "proto/frame.h"
#include "segreduce/v1/local.pb.h"

namespace segreduce::client {

// Owns a file descriptor, unless that is negative.
class OwnedFd {
 public:
  OwnedFd() = default;
  explicit OwnedFd(int fd) : fd_(fd) {}
  OwnedFd(OwnedFd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  OwnedFd& operator=(OwnedFd other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~OwnedFd() {
    if (fd_ >= 0) close(fd_);
  }

  int get() const { return fd_; }

 private:
  int fd_ = -1;
};

// One connection to a daemon's local socket, on which many calls are open at once; see
// docs/local-socket.md. It has no thread: whichever caller waits reads for all. Thread-safe.
class FrameSocket {
 public:
  struct Frame {
    // Leaves space for the header, which Send fills in. The message goes at the end of `bytes`.
    explicit Frame(v1::FrameKind kind, std::span<const Room> rooms = {});
    Frame(v1::FrameKind kind, const google::protobuf::Message& message);

    FrameHeader header;
    std::string bytes;
  };

  struct Answer {
    // The failure, or else the parsed message.
    absl::Status Parse(google::protobuf::Message& response) const;

    absl::Status status;
    std::string message;
    OwnedFd region;  // In answer to CREATE_REGION.
  };

  // Takes an answer that nobody waits for, on whichever thread reads it. What it captures lives
  // until then, or if no answer comes, for as long as the socket.
  using Late = std::function<void(const Answer&)>;

  // Never waits. `name` is for errors.
  static absl::StatusOr<std::shared_ptr<FrameSocket>> Connect(const std::string& path,
                                                              std::string name);
  FrameSocket(OwnedFd fd, std::string name) : fd_(std::move(fd)), name_(std::move(name)) {}

  // Returns the frame's id, which the caller then passes to Await until that succeeds, or else to
  // Abandon. A frame that has an id keeps it. A failure means that nothing was sent.
  absl::StatusOr<uint64_t> Send(Frame frame, Deadline deadline);
  // Fails if there is no answer: at the deadline, or when the connection has ended.
  absl::StatusOr<Answer> Await(uint64_t id, Deadline deadline);
  // Cancels the call. Until its answer comes, the daemon may still write to `written`.
  void Abandon(uint64_t id, Late late, std::vector<std::span<std::byte>> written = {});
  // Waits until no abandoned call can write to `memory`.
  absl::Status AwaitWriters(std::span<std::byte> memory, Deadline deadline);
  // Waits until each call of this kind that is open now has its answer.
  absl::Status AwaitEach(v1::FrameKind kind, Deadline deadline);

  // These two never wait.
  void Post(Frame frame, Late late = nullptr);
  void Cancel(uint64_t id);

  // False once either side has ended the connection.
  bool IsOpen();
  // `why` becomes the outcome of each call without an answer.
  void Close(const absl::Status& why);

 private:
  struct OpenCall {
    uint16_t kind = 0;
    std::optional<Answer> answer;
    bool abandoned = false;
    Late late;
    std::vector<std::span<std::byte>> written;
  };

  struct Waiter {
    uint64_t id;
    CondVar woken;
  };

  uint64_t Open(Frame& frame, Deadline deadline) SEGREDUCE_REQUIRES(mutex_);
  // Sends unsent_, if no other thread is at it. What the deadline leaves stays there.
  void Flush(Deadline deadline) SEGREDUCE_REQUIRES(mutex_);
  // Returns how many bytes went.
  size_t Transmit(std::string_view bytes, Deadline deadline) SEGREDUCE_EXCLUDES(mutex_);
  // Waits until the call has its answer, or is no longer open.
  absl::Status WaitFor(uint64_t id, Deadline deadline) SEGREDUCE_REQUIRES(mutex_);
  // Reads for everybody, until some bytes come or the deadline does.
  void TakeTurnAtReading(Deadline deadline) SEGREDUCE_REQUIRES(mutex_);
  void WakeNextReader() SEGREDUCE_REQUIRES(mutex_);
  void Receive(Deadline deadline) SEGREDUCE_EXCLUDES(mutex_);
  // False if there was nothing to read.
  bool ReceiveAtOnce() SEGREDUCE_EXCLUDES(mutex_);
  void Deliver(const FrameHeader& header, std::string_view message) SEGREDUCE_EXCLUDES(mutex_);
  absl::Status TimedOut() const;

  const OwnedFd fd_;
  const std::string name_;

  Mutex mutex_;
  absl::Status end_ SEGREDUCE_GUARDED_BY(mutex_);
  uint64_t last_id_ SEGREDUCE_GUARDED_BY(mutex_) = 0;
  std::map<uint64_t, OpenCall> calls_ SEGREDUCE_GUARDED_BY(mutex_);
  std::vector<Waiter*> waiters_ SEGREDUCE_GUARDED_BY(mutex_);
  std::string unsent_ SEGREDUCE_GUARDED_BY(mutex_);
  bool sending_ SEGREDUCE_GUARDED_BY(mutex_) = false;
  CondVar sent_;
  bool reading_ SEGREDUCE_GUARDED_BY(mutex_) = false;

  // These belong to the thread that has set reading_.
  std::string input_;
  size_t input_bytes_ = 0;
  std::deque<OwnedFd> regions_;
  bool answers_are_quick_ = true;
};

}  // namespace segreduce::client
