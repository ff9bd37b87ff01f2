#include "client/cpp/internal/names.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <future>

#include "client/cpp/internal/cleanup.h"
#include "core/base/error.h"
#include "proto/convert.h"
#include "proto/status.h"

namespace segreduce::client {
namespace {

static_assert(kForever == kUnlimitedTtl);

bool IsSilence(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsDeadlineExceeded(status);
}

class Searcher {
 public:
  Searcher(Router& router, const BufferKey& key, Deadline deadline)
      : router_(router),
        key_(key),
        deadline_(deadline),
        search_deadline_(SearchDeadline(deadline)) {}

  absl::StatusOr<Sightings> Run(bool every_version) && {
    for (Backoff backoff(router_.retries(), deadline_);;) {
      absl::Status status = Round();
      if (status.ok() && (every_version || sightings_.found.empty())) status = sightings_.cut_off;
      if (status.ok() || !backoff.Again(status)) {
        if (status.ok() || status == sightings_.cut_off) break;
        return status;
      }
    }
    if (answered_.empty()) return sightings_.cut_off;
    if (!silent_.empty() && !sightings_.missing.ok()) {
      sightings_.missing =
          Reworded(sightings_.missing, fmt::format("{} (no answer from {}, which may have held it)",
                                                   std::string(sightings_.missing.message()),
                                                   fmt::join(silent_, ", ")));
    }
    const std::string home = router_.Home();
    std::ranges::sort(sightings_.found, {}, [&](const Buffer& buffer) {
      return std::pair(buffer.server != home, buffer.server);
    });
    return std::move(sightings_);
  }

 private:
  // Asks those that have not answered yet. Fails if there is still no answer, or on a refusal.
  absl::Status Round() {
    SEGREDUCE_ASSIGN_OR_RETURN(const auto listing, router_.directory().Current(deadline_));
    Daemons daemons = router_.directory().Unlisted();
    daemons.insert(daemons.begin(), listing->daemons.begin(), listing->daemons.end());
    const bool alone = daemons.size() == 1;
    std::erase_if(daemons, [&](const auto& d) { return std::ranges::count(answered_, d) > 0; });
    std::vector<std::future<absl::StatusOr<Buffer>>> answers;
    for (const auto& daemon : daemons) {
      answers.push_back(std::async(alone ? std::launch::deferred : std::launch::async, GetFrom,
                                   std::cref(*daemon), std::cref(key_),
                                   alone ? deadline_ : search_deadline_));
    }
    silent_ = listing->unresolved;
    sightings_.cut_off = absl::OkStatus();
    absl::Status silence;
    for (size_t i = 0; i < daemons.size(); ++i) {
      absl::StatusOr<Buffer> answer = answers[i].get();
      const absl::Status& status = answer.status();
      if (IsSilence(status)) {
        silence.Update(status);
        if (daemons[i]->endpoint().spare || std::ranges::count(listing->daemons, daemons[i]) == 0) {
          continue;
        }
        if (IsDaemonGone(status)) router_.NoteFailure();
        silent_.push_back(daemons[i]->address());
        if (!HasDaemonStopped(status)) sightings_.cut_off.Update(status);
        continue;
      }
      if (!status.ok() && !absl::IsNotFound(status)) return status;
      answered_.push_back(daemons[i]);
      if (answer.ok()) {
        sightings_.found.push_back(*std::move(answer));
      } else if (!HasReason(sightings_.missing, reason::kBufferLost)) {
        sightings_.missing = status;
      }
    }
    return answered_.empty() ? silence : absl::OkStatus();
  }

  Router& router_;
  const BufferKey& key_;
  const Deadline deadline_;
  const Deadline search_deadline_;
  Daemons answered_;
  std::vector<std::string> silent_;
  Sightings sightings_;
};

}  // namespace

absl::StatusOr<Buffer> DecodeBuffer(const v1::Buffer& message, const Daemon& daemon) {
  SEGREDUCE_ASSIGN_OR_RETURN(const ArraySpec spec, DecodeSpec(message, "buffer"));
  SEGREDUCE_ASSIGN_OR_RETURN(const Storage storage, DecodeStorage(message.storage(), "storage"));
  std::optional<Grouping> grouping;
  if (const v1::Grouping& parts = message.grouping(); message.has_grouping()) {
    SEGREDUCE_ASSIGN_OR_RETURN(const GroupingShape shape, Decode(parts));
    grouping =
        Grouping{shape, parts.offsets().begin(), parts.keys().begin(), parts.labels().begin()};
  }
  return Buffer{.id = message.id(),
                .name = message.name(),
                .spec = spec,
                .server = daemon.address(),
                .devices = {message.devices().begin(), message.devices().end()},
                .ttl = message.lifetime().has_ttl() ? Decode(message.lifetime().ttl()) : kForever,
                .preloaded = message.preloaded(),
                .has_nulls = message.has_nulls(),
                .row_shape = {message.row_shape().begin(), message.row_shape().end()},
                .storage = storage,
                .durable = message.durable(),
                .grouping = grouping,
                .host_bytes = message.host_bytes()};
}

absl::StatusOr<Buffer> GetFrom(const Daemon& daemon, const BufferKey& key, Deadline deadline) {
  v1::GetBufferRequest request;
  Encode(key, request.mutable_buffer());
  v1::GetBufferResponse response;
  SEGREDUCE_RETURN_IF_ERROR(
      daemon.connection().Call(rpc::kGetBuffer, request, &response, deadline));
  return DecodeBuffer(response.buffer(), daemon);
}

BufferKey KeyOf(const Buffer& buffer) {
  return GoesByName(buffer) ? BufferKey::Name(buffer.name) : BufferKey::Id(buffer.id);
}

Operand OperandOf(const Input& input) {
  if (const auto* rows = std::get_if<BufferRows>(&input)) {
    return BufferSlice{KeyOf(rows->buffer), rows->begin, rows->end};
  }
  return WithoutData(std::get<ArrayView>(input));
}

absl::Status CheckName(const std::string& name) {
  if (Printable(name, SIZE_MAX) == name) return absl::OkStatus();
  return Error(reason::kInvalidName,
               fmt::format("the name '{}' is not printable UTF-8 text", Printable(name)));
}

absl::StatusOr<Sightings> Search(Router& router, const BufferKey& key, bool every_version,
                                 Deadline deadline) {
  return Searcher(router, key, deadline).Run(every_version);
}

bool HasOtherDaemons(Router& router, const std::string& server, Deadline deadline) {
  const auto listing = router.directory().Current(deadline);
  if (!listing.ok()) return false;
  Daemons daemons = router.directory().Unlisted();
  daemons.insert(daemons.end(), (*listing)->daemons.begin(), (*listing)->daemons.end());
  std::erase_if(daemons, [](const auto& daemon) { return daemon->endpoint().spare; });
  return daemons.size() > 1 || (!server.empty() && daemons[0]->address() != server);
}

absl::StatusOr<std::vector<Buffer>> VersionsOf(Router& router, const std::string& name, bool all,
                                               Deadline deadline) {
  if (!HasOtherDaemons(router, "", deadline)) return std::vector<Buffer>();
  SEGREDUCE_ASSIGN_OR_RETURN(Sightings sightings,
                             Search(router, BufferKey::Name(name), all, deadline));
  if (!all || sightings.cut_off.ok()) return std::move(sightings.found);
  return absl::UnavailableError(
      fmt::format("'{}' was not replaced, since a silent daemon may have it: {}", name,
                  std::string(sightings.cut_off.message())));
}

absl::Status RemoveOutdated(Router& router, std::span<const Buffer> outdated, Deadline deadline) {
  absl::Status failure;
  for (const Buffer& old : outdated) {
    const absl::Status status = router.OnHolder(old, deadline, [&](Daemon& daemon) {
      v1::DeleteBufferResponse response;
      return daemon.Call(rpc::kDeleteBuffer, DeleteRequest(old.id), &response, deadline);
    });
    if (status.ok() || absl::IsNotFound(status) || (HasDaemonStopped(status) && !old.durable)) {
      continue;
    }
    failure.Update(
        Reworded(status, fmt::format("the new buffer is in place, but an old one may be on {}: {}",
                                     old.server, std::string(status.message()))));
  }
  return failure;
}

bool MayHaveMoved(const absl::Status& failure) {
  return absl::IsNotFound(failure) || IsDaemonGone(failure) ||
         HasReason(failure, reason::kBuffersApart);
}

bool Relocate(Router& router, std::span<Buffer* const> buffers, Deadline deadline) {
  std::vector<Buffer*> named;
  std::string holder;
  for (Buffer* buffer : buffers) {
    if (GoesByName(*buffer)) named.push_back(buffer);
    if (!GoesByName(*buffer)) holder = buffer->server;
  }
  if (named.empty() || !HasOtherDaemons(router, router.ServerOf(*named[0]), deadline)) return false;
  // A preloaded name is likely on many daemons, so the others choose first.
  std::ranges::sort(named, {}, &Buffer::preloaded);
  bool moved = false;
  for (Buffer* buffer : named) {
    const auto sightings = Search(router, KeyOf(*buffer), !holder.empty(), deadline);
    if (!sightings.ok() || sightings->found.empty()) return false;
    const auto beside = std::ranges::find(sightings->found, holder, &Buffer::server);
    Buffer bearer = beside != sightings->found.end() ? *beside : sightings->found[0];
    // Without a holder, a preloaded name's call went to whichever daemon's turn it was. Another's
    // move may have been noted by a second thread since.
    moved |= buffer->preloaded
                 ? holder.empty()
                 : bearer.server != buffer->server || bearer.server != router.ServerOf(*buffer);
    if (holder.empty()) holder = bearer.server;
    if (!buffer->preloaded) router.NoteMove(*buffer, bearer.server);
    bearer.preloaded = false;  // This ties the call to that daemon.
    bearer.follows_name = true;
    *buffer = std::move(bearer);
  }
  return moved;
}

absl::StatusOr<Buffer> Pin(Router& router, const Buffer& buffer, Deadline deadline) {
  if (!GoesByName(buffer)) return buffer;
  Buffer current = buffer;
  const auto get = [&](Daemon& daemon) {
    SEGREDUCE_ASSIGN_OR_RETURN(current, GetFrom(daemon, KeyOf(buffer), deadline));
    return absl::OkStatus();
  };
  absl::Status status = router.CallBeside(buffer.preloaded ? nullptr : &buffer, deadline, get);
  if (Buffer* const all[] = {&current};
      !status.ok() && !(MayHaveMoved(status) && Relocate(router, all, deadline))) {
    return status;
  }
  current.follows_name = false;
  return current;
}

absl::StatusOr<Buffer> PinAfresh(Router& router, const Buffer& buffer, Deadline deadline) {
  if (GoesByName(buffer)) return Pin(router, buffer, deadline);
  Buffer current = buffer;
  SEGREDUCE_RETURN_IF_ERROR(router.CallBeside(&buffer, deadline, [&](Daemon& daemon) {
    SEGREDUCE_ASSIGN_OR_RETURN(const Buffer found, GetFrom(daemon, KeyOf(buffer), deadline));
    current.spec = found.spec;
    return absl::OkStatus();
  }));
  return current;
}

}  // namespace segreduce::client
