#include <algorithm>
#include <map>
#include <thread>

#include "client/cpp/client.h"
#include "client/cpp/internal/reduce.h"

namespace segreduce::client {
namespace {

// The calls of one ReduceMany.
class Batch {
 public:
  Batch(Fleet& fleet, std::span<const Call> calls, const CallOptions& options)
      : fleet_(fleet),
        calls_(calls),
        options_(options),
        deadline_(fleet.DeadlineAfter(options.timeout)),
        plans_(calls.size()),
        outcomes_(calls.size()) {}

  std::vector<absl::StatusOr<Reply>> Run() && {
    Positions pending;
    Positions large;
    Sort(pending, large);
    for (Backoff backoff(fleet_.settings().options().retry, deadline_); !pending.empty();) {
      if (!RunRound(pending)) break;
      const size_t settled = std::erase_if(pending, [&](size_t i) {
        if (MayHaveOutgrown(plans_[i], outcomes_[i].status())) large.push_back(i);
        return !absl::IsUnavailable(outcomes_[i].status());
      });
      if (settled > 0) backoff.Reset();
      if (!pending.empty() && !backoff.Again(outcomes_[pending[0]].status())) break;
    }
    for (const size_t i : large) outcomes_[i] = ReduceBy(deadline_, fleet_, calls_[i], options_);
    return std::move(outcomes_);
  }

 private:
  using Positions = std::vector<size_t>;

  void Sort(Positions& small, Positions& large) {
    absl::StatusOr<bool> fits = true;
    for (size_t i = 0; i < calls_.size(); ++i) {
      const absl::StatusOr<Plan> plan = PlanOf(calls_[i]);
      // If no daemon told its limit for one call, asking again for each would take very long.
      if (plan.ok() && fits.ok()) fits = FitsInMessages(*plan, fleet_, deadline_);
      if (plan.ok() && fits.ok()) {
        plans_[i] = *plan;
        (*fits ? small : large).push_back(i);
      } else {
        outcomes_[i] = plan.ok() ? fits.status() : plan.status();
      }
    }
  }

  // Gives each pending call an outcome. Returns false if no daemon answers.
  bool RunRound(const Positions& pending) {
    const auto roster = fleet_.CurrentRoster(deadline_);
    if (!roster.ok()) {
      for (const size_t i : pending) outcomes_[i] = roster.status();
      return false;
    }
    const std::vector<Roster::Member>& members = (*roster)->members;
    std::map<std::string, Positions> anchored;
    std::vector<Positions> dealt(members.size());
    size_t turn = fleet_.NextTurn();
    for (const size_t i : pending) {
      const Buffer* anchor = plans_[i].anchor;
      (anchor != nullptr ? anchored[anchor->server] : dealt[turn++ % dealt.size()]).push_back(i);
    }
    std::vector<std::function<void()>> streams;
    streams.reserve(anchored.size() + dealt.size());
    for (auto& entry : anchored) {
      streams.emplace_back([&] {
        Positions& share = entry.second;
        Fail(share, fleet_.OnHolder(*plans_[share[0]].anchor, deadline_,
                                    [&](Daemon& daemon) { return Exchange(daemon, share); }));
      });
    }
    for (size_t k = 0; k < dealt.size(); ++k) {
      if (dealt[k].empty()) continue;
      streams.emplace_back([&, k] { Fail(dealt[k], Exchange(*members[k].daemon, dealt[k])); });
    }
    const std::vector<std::jthread> threads(streams.begin() + 1, streams.end());
    streams[0]();
    return true;
  }

  void Fail(const Positions& unanswered, const absl::Status& status) {
    if (IsDaemonGone(status)) fleet_.ForgetRoster();
    for (const size_t i : unanswered) {
      outcomes_[i] =
          status.ok() ? absl::UnavailableError("the stream ended before the answer") : status;
    }
  }

  // Writes and reads on one thread, and leaves in `share` the calls that got no answer.
  absl::Status Exchange(Daemon& daemon, Positions& share) {
    grpc::ClientContext context;
    fleet_.settings().Prepare(context, deadline_);
    grpc::CompletionQueue queue;
    v1::ReduceStreamRequest request;
    v1::ReduceStreamResponse response;
    const auto stream = daemon.link().stub().AsyncReduceStream(&context, &queue, &request);
    void* tag = nullptr;
    bool ok = false;
    queue.Next(&tag, &ok);

    size_t written = 0;
    const auto write_next = [&] {
      request.Clear();
      request.set_id(written);
      EncodeCall(calls_[share[written]], options_, request.mutable_call());
      // The hint lets gRPC put many small calls in one system call.
      const bool last = ++written == share.size();
      grpc::WriteOptions hint;
      stream->Write(request, last ? hint.set_last_message() : hint.set_buffer_hint(), &request);
    };
    bool writing = ok;
    bool reading = ok;
    if (ok) {
      write_next();
      stream->Read(&response, &response);
    }
    std::vector<bool> answered(share.size());
    std::string peer;
    while ((writing || reading) && queue.Next(&tag, &ok)) {
      if (tag == &request) {
        writing = ok && written < share.size();
        if (writing) write_next();
        continue;
      }
      reading = ok;
      if (!reading) continue;
      if (peer.empty()) peer = context.peer();
      if (response.id() < written) {
        const size_t i = share[response.id()];
        answered[response.id()] = true;
        outcomes_[i] = response.has_failure() ? Decode(response.failure())
                                              : DecodeReply(response.response(), peer, calls_[i]);
      }
      stream->Read(&response, &response);
    }
    grpc::Status status;
    stream->Finish(&status, &status);
    queue.Shutdown();
    while (queue.Next(&tag, &ok)) {
    }
    Positions unanswered;
    for (size_t k = 0; k < share.size(); ++k) {
      if (!answered[k]) unanswered.push_back(share[k]);
    }
    share = std::move(unanswered);
    return FromGrpc(status, context);
  }

  Fleet& fleet_;
  const std::span<const Call> calls_;
  const CallOptions& options_;
  const Deadline deadline_;
  std::vector<Plan> plans_;
  std::vector<absl::StatusOr<Reply>> outcomes_;
};

}  // namespace

std::vector<absl::StatusOr<Reply>> Client::ReduceMany(std::span<const Call> calls,
                                                      const CallOptions& options) const {
  return Batch(*fleet_, calls, options).Run();
}

}  // namespace segreduce::client
