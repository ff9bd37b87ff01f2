#include "server/event_loop.h"

#include <grpcpp/completion_queue.h>

#include <system_error>
#include <thread>
#include <utility>

#include "server/log.h"

namespace segreduce {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr Duration kTick = 1ms;
constexpr int kTicksBeforeSleep = 100;
constexpr Duration kLongestDeferral = 500us;
constexpr Duration kIdleThreadLife = 10s;

thread_local bool driving = false;

}  // namespace

EventLoop::Away::Away(EventLoop& loop) : loop_(loop) {
  Crew& crew = loop.crew_;
  ++crew.away_;
  if (driving) loop.absence_ = ticket_ = ++loop.last_ticket_;
  loop.mutex_.unlock();
  if (!crew.stirred_ && !crew.stirred_.exchange(true)) crew.stirred_.notify_one();
}

EventLoop::Away::~Away() {
  if (driving) driving = loop_.absence_.compare_exchange_strong(ticket_, 0);
  --loop_.crew_.away_;
  loop_.mutex_.lock();
}

EventLoop::EventLoop(std::unique_ptr<grpc::ServerCompletionQueue> queue, Crew& crew)
    : queue_(std::move(queue)), crew_(crew) {}

EventLoop::~EventLoop() = default;

void EventLoop::WhenIdle(Event& event) {
  if (deferred_.empty()) deferred_until_ = Clock::now() + kLongestDeferral;
  deferred_.push_back(&event);
}

void EventLoop::Drive() {
  std::unique_lock lock(mutex_);
  for (driving = true; driving;) {
    const gpr_timespec deadline =
        deferred_.empty() ? gpr_inf_future(GPR_CLOCK_MONOTONIC) : gpr_inf_past(GPR_CLOCK_MONOTONIC);
    void* tag = nullptr;
    bool ok = false;
    lock.unlock();
    const bool idle = queue_->AsyncNext(&tag, &ok, deadline) != grpc::CompletionQueue::GOT_EVENT;
    lock.lock();
    if (!idle) (*static_cast<Event*>(tag))(ok);
    // A thread that was relieved runs what it deferred, since the new driver may be asleep.
    if (!deferred_.empty() && (idle || !driving || Clock::now() >= deferred_until_)) {
      for (Event* event : std::exchange(deferred_, {})) (*event)(true);
    }
  }
}

void EventLoop::Relieve(uint64_t ticket) {
  if (ticket != 0 && absence_.compare_exchange_strong(ticket, 0)) crew_.Assign(*this);
}

void Crew::Start(const std::vector<EventLoop*>& loops) {
  for (EventLoop* loop : loops) Assign(*loop);
  std::thread([this, loops] { Watch(loops); }).detach();
}

void Crew::Assign(EventLoop& loop) {
  std::unique_lock lock(mutex_);
  undriven_.push_back(&loop);
  const bool enough = idle_threads_ >= undriven_.size();
  lock.unlock();
  if (enough) return wanted_.notify_one();
  try {
    std::thread([this] { Work(); }).detach();
  } catch (const std::system_error& error) {
    // The loop waits for the next thread that finishes its call.
    Log(Level::kWarning, "cannot start a thread", {{"error", error.what()}});
  }
}

void Crew::Work() {
  while (true) {
    std::unique_lock lock(mutex_);
    ++idle_threads_;
    wanted_.wait_for(lock, kIdleThreadLife, [this] { return !undriven_.empty(); });
    --idle_threads_;
    if (undriven_.empty()) return;
    EventLoop* loop = undriven_.front();
    undriven_.pop_front();
    lock.unlock();
    loop->Drive();
  }
}

void Crew::Watch(const std::vector<EventLoop*>& loops) {
  std::vector<uint64_t> seen(loops.size());
  for (int quiet_ticks = 0;; std::this_thread::sleep_for(kTick)) {
    if (quiet_ticks > kTicksBeforeSleep) stirred_.wait(false);
    quiet_ticks = stirred_.exchange(false) ? 0 : quiet_ticks + 1;
    for (size_t i = 0; i < loops.size(); ++i) {
      loops[i]->Relieve(std::exchange(seen[i], loops[i]->absence_));
    }
  }
}

}  // namespace segreduce
