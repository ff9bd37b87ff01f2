#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "core/pool/options.h"

namespace grpc {
class ServerCompletionQueue;
}

// Handing a call to another thread costs more than a small reduce, but the pool blocks its caller,
// and nobody knows beforehand for how long. So the thread that drives a loop does the work itself,
// and another thread takes the loop over only if that work turns out to be slow. Waiting for a
// client holds no thread at all.
//
// Loops and their crew last until the process exits.
namespace segreduce {

// A completion queue's tag. It runs under its loop's lock.
using Event = std::function<void(bool ok)>;

class Crew;

class EventLoop {
 public:
  // While this lives, the loop's lock is free and the thread may block. Make one only inside an
  // event. Other events, those of the same call too, can run meanwhile.
  class Away {
   public:
    explicit Away(EventLoop& loop);
    ~Away();
    Away(const Away&) = delete;
    Away& operator=(const Away&) = delete;

    // The work is known to be slow: pass the loop on now.
    void HandOver() const { loop_.Relieve(ticket_); }

   private:
    EventLoop& loop_;
    uint64_t ticket_ = 0;  // Zero if this thread was not driving.
  };

  EventLoop(std::unique_ptr<grpc::ServerCompletionQueue> queue, Crew& crew);
  ~EventLoop();

  grpc::ServerCompletionQueue* queue() const { return queue_.get(); }
  std::mutex& mutex() { return mutex_; }

  // From inside an event: runs `event` when the queue is empty, or soon if it never is.
  void WhenIdle(Event& event);

 private:
  friend class Crew;

  // Runs events until another thread has taken over.
  void Drive();
  // Finds a new driver, if the present one is still on the absence with this ticket.
  void Relieve(uint64_t ticket);

  const std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  Crew& crew_;
  std::mutex mutex_;
  std::vector<Event*> deferred_;
  TimePoint deferred_until_;
  uint64_t last_ticket_ = 0;
  std::atomic<uint64_t> absence_ = 0;  // The driver's ticket while it is away.
};

// The threads that drive some loops. There is one for each loop and one for each slow call.
class Crew {
 public:
  void Start(const std::vector<EventLoop*>& loops);
  // How many threads are inside an Away.
  int64_t away() const { return away_; }

 private:
  friend class EventLoop;

  void Assign(EventLoop& loop);
  void Work();
  // Relieves each driver that stays away for a whole tick. Sleeps while the daemon is idle.
  [[noreturn]] void Watch(const std::vector<EventLoop*>& loops);

  std::mutex mutex_;
  std::condition_variable wanted_;
  std::deque<EventLoop*> undriven_;
  size_t idle_threads_ = 0;
  std::atomic<int64_t> away_ = 0;
  std::atomic<bool> stirred_ = false;  // Whether a driver has gone away since Watch last looked.
};

}  // namespace segreduce
