#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "client/cpp/client.h"
#include "client/cpp/internal/buffers.h"
#include "client/cpp/internal/names.h"
#include "client/cpp/internal/upload.h"
#include "core/array/spec.h"
#include "proto/convert.h"
#include "proto/status.h"

namespace segreduce::client {
namespace {

constexpr int kMostGroupOperands = 3;

class GroupMaker {
 public:
  GroupMaker(Router& router, GroupCall call, const GroupOptions& options)
      : router_(router),
        call_(std::move(call)),
        options_(options),
        deadline_(router.DeadlineAfter(options.timeout)) {}

  absl::StatusOr<Buffer> Run() && {
    SEGREDUCE_RETURN_IF_ERROR(CheckName(options_.name));
    absl::Status status;
    ForEachGroupOperand(call_, [&](const char* field, Input& input) {
      if (status.ok()) status = Locate(field, input);
    });
    SEGREDUCE_RETURN_IF_ERROR(status);
    if (!options_.name.empty()) {
      SEGREDUCE_ASSIGN_OR_RETURN(versions_,
                                 VersionsOf(router_, options_.name, options_.replace, deadline_));
    }
    const bool has_server = !options_.server.empty();
    if (beside_ == nullptr && !has_server && !versions_.empty()) beside_ = versions_.data();
    const auto work = [&](Daemon& daemon) { return RunOn(daemon); };
    SEGREDUCE_RETURN_IF_ERROR(
        beside_ != nullptr ? router_.OnHolder(*beside_, deadline_, work, repeatable_)
        : has_server       ? router_.OnServer(options_.server, deadline_, work)
                           : router_.OnOne(Router::Start::kAtHome, deadline_, work, repeatable_));
    std::erase_if(versions_, [&](const Buffer& old) { return !IsElsewhere(old, made_.server); });
    SEGREDUCE_RETURN_IF_ERROR(RemoveOutdated(router_, versions_, deadline_));
    return std::move(made_);
  }

 private:
  absl::Status Locate(const char* field, Input& input) {
    auto* rows = std::get_if<BufferRows>(&input);
    if (rows == nullptr) {
      const auto* array = std::get_if<ArrayView>(&input);
      return CheckArraySpec(array != nullptr ? array->spec : std::get<ArraySource>(input).spec,
                            field);
    }
    if (rows->buffer.preloaded) return absl::OkStatus();
    SEGREDUCE_ASSIGN_OR_RETURN(rows->buffer, Pin(router_, rows->buffer, deadline_));
    const std::string server = router_.ServerOf(rows->buffer);
    const std::string wanted = beside_ != nullptr ? router_.ServerOf(*beside_) : options_.server;
    beside_ = &rows->buffer;
    if (wanted.empty() || wanted == server) return absl::OkStatus();
    return Error(reason::kBuffersApart, fmt::format("the grouping is to be on {}, but {} is on {}",
                                                    Printable(wanted), field, server));
  }

  bool IsElsewhere(const Buffer& old, const std::string& server) const {
    return !old.preloaded && router_.ServerOf(old) != server;
  }

  absl::Status RunOn(Daemon& daemon) {
    const auto is_elsewhere = [&](const Buffer& old) { return IsElsewhere(old, daemon.address()); };
    if (!options_.replace && std::ranges::any_of(versions_, is_elsewhere)) {
      return Error(reason::kNameTaken,
                   fmt::format("a buffer on another daemon is named '{}'", options_.name));
    }
    SEGREDUCE_ASSIGN_OR_RETURN(const int64_t payload_bytes, daemon.PayloadBytes(deadline_));
    Cleanup cleanup(daemon);
    GroupCall staged = call_;
    absl::Status status;
    ForEachGroupOperand(staged, [&](const char*, Input& input) {
      if (!status.ok()) return;
      status = StageInput(daemon, cleanup, input, payload_bytes / kMostGroupOperands,
                          {.device = options_.device, .progress = options_.progress}, deadline_,
                          repeatable_);
    });
    SEGREDUCE_RETURN_IF_ERROR(status);

    Request request = Encoded(staged);
    v1::GroupResponse response;
    // A replacement whose answer is lost must stay, since the old buffer may be gone.
    SEGREDUCE_RETURN_IF_ERROR(options_.replace
                                  ? daemon.Call(rpc::kGroup, request, &response, deadline_)
                                  : cleanup.Group(std::move(request), &response, deadline_));
    SEGREDUCE_ASSIGN_OR_RETURN(made_, DecodeBuffer(response.buffer(), daemon));
    cleanup.Spare(made_.id);
    return absl::OkStatus();
  }

  Request Encoded(const GroupCall& staged) const {
    v1::GroupRequest message;
    Encode(MapOperands(staged, OperandOf), &message);
    message.set_request_id(NewRequestId());
    message.set_name(options_.name);
    message.set_replace(options_.replace);
    if (options_.ttl) Encode(options_.ttl, message.mutable_lifetime());
    if (options_.device) message.set_device(*options_.device);
    Request request(message);
    ForEachGroupOperand(staged, [&](const char* field, const Input& input) {
      if (const auto* array = std::get_if<ArrayView>(&input)) {
        request.Attach(std::string(field) + ".array", DataOf(*array));
      }
    });
    return request;
  }

  Router& router_;
  GroupCall call_;
  const GroupOptions& options_;
  const Deadline deadline_;
  const Buffer* beside_ = nullptr;
  std::vector<Buffer> versions_;
  Buffer made_;
  bool repeatable_ = true;
};

}  // namespace

absl::StatusOr<Buffer> Client::Group(const GroupCall& call, const GroupOptions& options) const {
  return GroupMaker(*router_, call, options).Run();
}

absl::StatusOr<Groups> Client::DownloadGroups(const Buffer& buffer,
                                              const TransferOptions& options) const {
  const Deadline deadline = router_->DeadlineAfter(options.timeout);
  SEGREDUCE_ASSIGN_OR_RETURN(const Buffer pinned, Pin(*router_, buffer, deadline));
  if (!pinned.grouping)
    return Error(reason::kUnsupported, "the buffer is an array, not a grouping");
  const auto& [shape, offsets_begin, keys_begin, labels_begin] = *pinned.grouping;
  const auto fetch = [&](int64_t begin, const ArraySpec& spec) -> absl::StatusOr<HostArray> {
    SEGREDUCE_ASSIGN_OR_RETURN(
        HostArray bytes,
        DownloadBy(deadline, *router_, {pinned, begin, begin + spec.bytes()}, options.progress));
    bytes.spec_ = spec;
    return bytes;
  };
  SEGREDUCE_ASSIGN_OR_RETURN(HostArray keys, fetch(keys_begin, shape.keys().spec));
  SEGREDUCE_ASSIGN_OR_RETURN(HostArray sizes, fetch(offsets_begin, shape.offsets().spec));
  SEGREDUCE_ASSIGN_OR_RETURN(const std::span<int64_t> entries, sizes.AsWritable<int64_t>());
  for (int64_t i = 0; i < shape.groups; ++i) entries[i] = entries[i + 1] - entries[i];
  sizes.spec_.rows = shape.groups;
  const ArraySpec label_spec = shape.labels().spec;
  SEGREDUCE_ASSIGN_OR_RETURN(HostArray labels, label_spec.rows > 0
                                                   ? fetch(labels_begin, label_spec)
                                                   : HostArray::Allocate(label_spec));
  return Groups{std::move(keys), std::move(sizes), std::move(labels)};
}

}  // namespace segreduce::client
