#include "core/pool/store/store.h"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/pool/store/disk_store.h"

namespace segreduce {
namespace {

constexpr int64_t kLargestRowFileBytes = 255 << 20;  // With its header, under 256 MiB.
// A larger append gets files of its own. A smaller one is a write at the end.
constexpr int64_t kAppendPieceBytes = 4 << 20;
constexpr size_t kLoadThreads = 4;
// Room in the database that is not worth winning back.
constexpr int64_t kLeewayBytes = 512 << 10;

// Extents by their part's first byte, with offsets that count from there.
using ExtentsByPart = std::map<int64_t, std::vector<Extent>>;

ExtentsByPart SplitByPart(const ManifestEntry& entry, std::span<const Extent> extents) {
  ExtentsByPart split;
  for (Extent rest : extents) {
    while (!rest.data.empty()) {
      const int64_t first_byte = std::prev(entry.parts.upper_bound(rest.offset))->first;
      const int64_t within = rest.offset - first_byte;
      const int64_t count = std::min(std::ssize(rest.data), entry.PartBytes(first_byte) - within);
      split[first_byte].push_back({within, rest.data.first(count)});
      rest = {rest.offset + count, rest.data.subspan(count)};
    }
  }
  return split;
}

}  // namespace

DiskStore::DiskStore(StoreOptions options, int64_t max_requests)
    : options_(std::move(options)),
      max_file_bytes_(std::min(options_.max_file_bytes, kLargestRowFileBytes)),
      leeway_bytes_(std::min(max_file_bytes_, kLeewayBytes)),
      max_requests_(max_requests),
      contents_(leeway_bytes_) {}

absl::Status DiskStore::Start(const std::string& new_instance_id) {
  SEGREDUCE_ASSIGN_OR_RETURN(directory_, StateDirectory::Open(options_));
  {
    const MutexLock lock(mutex_);
    SEGREDUCE_ASSIGN_OR_RETURN(manifest_, Manifest::Open(*directory_, new_instance_id));
    SEGREDUCE_ASSIGN_OR_RETURN(Manifest::Contents found, manifest_->ReadContents());
    std::set<std::string> used_files;
    for (auto& [key, entry] : found.entries) {
      for (const auto& [first_byte, part] : entry.parts) used_files.insert(part.file.name);
      contents_.Add(key, std::move(entry));
      last_key_ = key;
    }
    used_files.erase("");
    SEGREDUCE_RETURN_IF_ERROR(directory_->Adopt(found.instance_id, found.generation, used_files));
    instance_id_ = found.instance_id;
    keys_to_purge_ = found.deleted_keys;
    if (!keys_to_purge_.empty()) last_key_ = std::max(last_key_, keys_to_purge_.back());
    Publish(false);
  }
  Tidy().IgnoreError();  // What is stored can be served all the same.
  if (options_.background_thread) thread_ = std::thread([this] { MaintainUntilStopped(); });
  return absl::OkStatus();
}

DiskStore::~DiskStore() {
  {
    const MutexLock lock(state_mutex_);
    stopping_ = true;
    wake_.NotifyAll();
  }
  if (thread_.joinable()) thread_.join();
}

std::vector<StoredBuffer> DiskStore::Buffers() const {
  std::vector<StoredBuffer> buffers;
  const MutexLock lock(mutex_);
  for (const auto& [key, entry] : contents_.entries()) buffers.push_back(entry.buffer);
  return buffers;
}

absl::StatusOr<std::vector<StoredRequest>> DiskStore::Requests() {
  const MutexLock lock(mutex_);
  return manifest_->ReadRequests();
}

absl::Status DiskStore::Load(const std::string& id, const ExtentSink& sink) {
  const MutexLock no_folding(fold_mutex_);
  std::vector<PartKey> parts;
  {
    const MutexLock lock(mutex_);
    const std::optional<int64_t> key = contents_.KeyOfId(id);
    if (!key) return Error(reason::kBufferNotFound, "no stored buffer has the id " + QuoteName(id));
    for (const auto& part : contents_.Find(*key)->parts) parts.push_back({*key, part.first});
  }
  // Several at once keep the disk busy while others are hashed and copied.
  std::atomic<size_t> next = 0;
  const auto load_parts = [&] {
    absl::Status status;
    for (size_t i = 0; status.ok() && (i = next++) < parts.size();) {
      status = LoadPart(parts[i], sink);
    }
    if (!status.ok()) next = parts.size();
    return status;
  };
  std::vector<std::future<absl::Status>> others;
  while (others.size() + 1 < std::min(parts.size(), kLoadThreads)) {
    others.push_back(std::async(std::launch::async, load_parts));
  }
  absl::Status status = load_parts();
  for (auto& other : others) status.Update(other.get());
  return absl::IsDataLoss(status) ? ReportDamage(parts.front().buffer, status) : status;
}

absl::StatusOr<std::unique_ptr<StoreDraft>> DiskStore::NewDraft(const ArraySpec& spec) {
  return NewRowFiles(spec);
}

absl::Status DiskStore::Commit(std::span<const Addition> additions,
                               std::span<const std::string> deleted_ids,
                               std::span<const StoredRequest> requests) {
  std::vector<ManifestEntry> added;
  for (const Addition& addition : additions) {
    SEGREDUCE_ASSIGN_OR_RETURN(const auto files,
                               static_cast<RowFileDraft*>(addition.draft)->SealedFiles());
    ManifestEntry& entry = added.emplace_back(ManifestEntry{addition.buffer});
    for (const auto& [first_byte, file] : files) entry.parts[first_byte].file = file;
  }
  std::vector<ManifestEntry> removed;
  {
    const MutexLock lock(mutex_);
    std::set<int64_t> deleted;
    for (const std::string& id : deleted_ids) {
      if (const auto key = contents_.KeyOfId(id)) deleted.insert(*key);
    }
    for (const Addition& addition : additions) {
      const StoredBuffer& buffer = addition.buffer;
      if (const auto key = contents_.KeyOfName(buffer.tenant, buffer.name)) deleted.insert(*key);
    }
    Manifest& manifest = *manifest_;
    const int64_t last_key = last_key_;
    const Effect effect = added.empty() ? Effect::kFreesRoom : Effect::kTakesRoom;
    SEGREDUCE_RETURN_IF_ERROR(Change(effect, requests, [&] {
      for (const int64_t key : deleted) SEGREDUCE_RETURN_IF_ERROR(manifest.DeleteBuffer(key));
      int64_t key = last_key;
      for (const ManifestEntry& entry : added) {
        SEGREDUCE_RETURN_IF_ERROR(manifest.AddBuffer(++key, entry.buffer));
        for (const auto& [first_byte, part] : entry.parts) {
          SEGREDUCE_RETURN_IF_ERROR(manifest.SetPart({key, first_byte}, part.file));
        }
      }
      return absl::OkStatus();
    }));
    for (const int64_t key : deleted) removed.push_back(contents_.Remove(key));
    keys_to_purge_.insert(keys_to_purge_.end(), deleted.begin(), deleted.end());
    for (ManifestEntry& entry : added) contents_.Add(++last_key_, std::move(entry));
    Publish(true);
  }
  for (const Addition& addition : additions) static_cast<RowFileDraft*>(addition.draft)->Keep();
  for (const ManifestEntry& entry : removed) {
    for (const auto& [first_byte, part] : entry.parts) directory_->RemoveRowFile(part.file.name);
  }
  return absl::OkStatus();
}

absl::Status DiskStore::Write(const std::string& id, std::span<const Extent> extents,
                              std::span<const StoredRequest> requests) {
  SEGREDUCE_RETURN_IF_ERROR(FoldOverdue(id));
  const MutexLock lock(mutex_);
  SEGREDUCE_ASSIGN_OR_RETURN(const int64_t key, KeyToChange(id));
  const ManifestEntry& entry = *contents_.Find(key);
  for (const Extent& extent : extents) {
    SEGREDUCE_RETURN_IF_ERROR(CheckExtent(extent, entry.buffer.spec.stored_bytes()));
  }
  const ExtentsByPart split = SplitByPart(entry, extents);
  std::map<int64_t, int64_t> unfolded;
  Manifest& manifest = *manifest_;
  SEGREDUCE_RETURN_IF_ERROR(Change(Effect::kTakesRoom, requests, [&]() -> absl::Status {
    for (const auto& [first_byte, pieces] : split) {
      SEGREDUCE_ASSIGN_OR_RETURN(unfolded[first_byte],
                                 manifest.AddWrites({key, first_byte}, pieces));
    }
    return absl::OkStatus();
  }));
  for (const auto& [first_byte, bytes] : unfolded) contents_.AddUnfolded({key, first_byte}, bytes);
  Publish(false);
  return absl::OkStatus();
}

absl::Status DiskStore::Append(const std::string& id, int64_t new_rows, const RowSource& source,
                               std::span<const StoredRequest> requests) {
  ArraySpec spec;
  {
    const MutexLock lock(mutex_);
    SEGREDUCE_ASSIGN_OR_RETURN(const int64_t key, KeyToChange(id));
    spec = contents_.Find(key)->buffer.spec.WithRows(new_rows);
  }
  const int64_t bytes = spec.stored_bytes();
  const int64_t piece_bytes = WholeRowBytes(spec, kAppendPieceBytes);
  std::vector<std::byte> piece(std::min(bytes, piece_bytes));
  if (bytes <= std::min(piece_bytes, max_file_bytes_)) {
    if (bytes > 0) SEGREDUCE_RETURN_IF_ERROR(source(0, piece));
    return AppendAsWrite(id, new_rows, piece, requests);
  }
  SEGREDUCE_ASSIGN_OR_RETURN(const auto draft, NewRowFiles(spec));
  for (int64_t offset = 0; offset < bytes; offset += piece_bytes) {
    piece.resize(std::min(piece_bytes, bytes - offset));
    SEGREDUCE_RETURN_IF_ERROR(source(offset, piece));
    SEGREDUCE_RETURN_IF_ERROR(CountIfFull(draft->Write({offset, piece})));
  }
  return AppendAsFiles(id, new_rows, *draft, requests);
}

absl::Status DiskStore::AppendAsWrite(const std::string& id, int64_t new_rows,
                                      std::span<const std::byte> data,
                                      std::span<const StoredRequest> requests) {
  SEGREDUCE_RETURN_IF_ERROR(FoldOverdue(id));
  const MutexLock lock(mutex_);
  SEGREDUCE_ASSIGN_OR_RETURN(const int64_t key, KeyToChange(id));
  const ManifestEntry& entry = *contents_.Find(key);
  StoredBuffer grown = entry.buffer;
  const int64_t end = grown.spec.stored_bytes();
  grown.spec.rows += new_rows;
  const bool new_part = entry.parts.empty() ||
                        grown.spec.stored_bytes() - entry.parts.rbegin()->first > max_file_bytes_;
  const PartKey part{key, new_part ? end : entry.parts.rbegin()->first};
  const Extent extent{end - part.first_byte, data};
  int64_t unfolded = 0;
  Manifest& manifest = *manifest_;
  SEGREDUCE_RETURN_IF_ERROR(Change(Effect::kTakesRoom, requests, [&]() -> absl::Status {
    if (!data.empty()) {
      if (new_part) SEGREDUCE_RETURN_IF_ERROR(manifest.SetPart(part, {}));
      SEGREDUCE_ASSIGN_OR_RETURN(unfolded, manifest.AddWrites(part, {&extent, 1}));
    }
    return manifest.SetRows(key, grown);
  }));
  contents_.SetRows(key, grown.spec.rows);
  if (!data.empty()) {
    if (new_part) contents_.SetFile(part, {});
    contents_.AddUnfolded(part, unfolded);
  }
  Publish(false);
  return absl::OkStatus();
}

absl::Status DiskStore::AppendAsFiles(const std::string& id, int64_t new_rows, RowFileDraft& draft,
                                      std::span<const StoredRequest> requests) {
  SEGREDUCE_ASSIGN_OR_RETURN(const auto files, draft.SealedFiles());
  const MutexLock lock(mutex_);
  SEGREDUCE_ASSIGN_OR_RETURN(const int64_t key, KeyToChange(id));
  StoredBuffer grown = contents_.Find(key)->buffer;
  const int64_t end = grown.spec.stored_bytes();
  grown.spec.rows += new_rows;
  Manifest& manifest = *manifest_;
  SEGREDUCE_RETURN_IF_ERROR(Change(Effect::kTakesRoom, requests, [&] {
    for (const auto& [offset, file] : files) {
      SEGREDUCE_RETURN_IF_ERROR(manifest.SetPart({key, end + offset}, file));
    }
    return manifest.SetRows(key, grown);
  }));
  draft.Keep();
  contents_.SetRows(key, grown.spec.rows);
  for (const auto& [offset, file] : files) contents_.SetFile({key, end + offset}, file);
  Publish(true);
  return absl::OkStatus();
}

absl::StatusOr<int64_t> DiskStore::KeyToChange(const std::string& id) {
  const std::optional<int64_t> key = contents_.KeyOfId(id);
  if (!key) return Error(reason::kBufferNotFound, "no stored buffer has the id " + QuoteName(id));
  if (!contents_.IsDamaged(*key)) return *key;
  return Error(
      reason::kStoreFailed,
      fmt::format("buffer {} is damaged on disk, so no change to it would last; replace it",
                  QuoteName(contents_.Find(*key)->buffer.name)));
}

absl::Status DiskStore::Change(Effect effect, std::span<const StoredRequest> requests, Body body) {
  SEGREDUCE_RETURN_IF_ERROR(directory_->CheckWritable());
  if (effect == Effect::kTakesRoom)
    SEGREDUCE_RETURN_IF_ERROR(CountIfFull(directory_->HoldReserve()));
  Manifest& manifest = *manifest_;
  const auto whole = [&] {
    for (const StoredRequest& request : requests) {
      SEGREDUCE_RETURN_IF_ERROR(manifest.AddRequest(request, max_requests_));
    }
    return body();
  };
  const auto begin = std::chrono::steady_clock::now();
  absl::Status status = manifest.Transaction(whole);
  if (HasReason(status, reason::kDiskFull)) {
    // After a checkpoint the log starts over, in the room that it has.
    manifest.Checkpoint().IgnoreError();
    if (effect == Effect::kFreesRoom) directory_->SpendReserve();
    status = manifest.Transaction(whole);
  }
  SEGREDUCE_RETURN_IF_ERROR(CountIfFull(status));
  const std::chrono::duration<double> took = std::chrono::steady_clock::now() - begin;
  const MutexLock lock(state_mutex_);
  ++state_.commits;
  state_.commit_seconds += took.count();
  return absl::OkStatus();
}

void DiskStore::Publish(bool files_changed) {
  const MutexLock lock(state_mutex_);
  state_.buffers = std::ssize(contents_.entries());
  state_.damaged_buffers = contents_.damaged_buffers();
  state_.buffer_bytes = contents_.buffer_bytes();
  state_.unfolded_bytes = contents_.unfolded_bytes();
  // Not before the first change, so that a start which fails has rewritten nothing.
  if (state_.commits > 0 && (files_changed || !contents_.due().empty())) {
    maintenance_wanted_ = true;
    wake_.NotifyOne();
  }
}

absl::Status DiskStore::CountIfFull(absl::Status status) {
  if (HasReason(status, reason::kDiskFull)) {
    const MutexLock lock(state_mutex_);
    ++state_.disk_full_errors;
  }
  return status;
}

absl::Status DiskStore::PrepareForNewFiles() {
  SEGREDUCE_RETURN_IF_ERROR(directory_->CheckWritable());
  SEGREDUCE_RETURN_IF_ERROR(directory_->HoldReserve());
  if (generation_saved_) return absl::OkStatus();
  const MutexLock lock(mutex_);
  Manifest& manifest = *manifest_;
  SEGREDUCE_RETURN_IF_ERROR(
      manifest.Transaction([&] { return manifest.SetGeneration(directory_->generation()); }));
  generation_saved_ = true;
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<RowFileDraft>> DiskStore::NewRowFiles(const ArraySpec& spec) {
  SEGREDUCE_RETURN_IF_ERROR(CountIfFull(PrepareForNewFiles()));
  auto draft = RowFileDraft::Create(*directory_, spec, max_file_bytes_);
  SEGREDUCE_RETURN_IF_ERROR(CountIfFull(draft.status()));
  return draft;
}

absl::StatusOr<PartSnapshot> DiskStore::Snapshot(PartKey key) {
  const MutexLock lock(mutex_);
  const ManifestEntry* entry = contents_.Find(key.buffer);
  if (entry == nullptr) return Error(reason::kBufferNotFound, "the stored buffer was deleted");
  PartSnapshot snapshot{entry->buffer.spec, entry->PartBytes(key.first_byte),
                        entry->parts.at(key.first_byte)};
  SEGREDUCE_ASSIGN_OR_RETURN(snapshot.writes, manifest_->ReadWrites(key, snapshot.bytes));
  return snapshot;
}

absl::Status DiskStore::LoadPart(PartKey key, const ExtentSink& sink) {
  SEGREDUCE_ASSIGN_OR_RETURN(const PartSnapshot snapshot, Snapshot(key));
  return ReadPatched(
      *directory_, snapshot.part.file, snapshot.bytes, snapshot.writes.extents,
      [&](const Extent& piece) { return sink({key.first_byte + piece.offset, piece.data}); });
}

absl::Status DiskStore::ReportDamage(int64_t key, const absl::Status& cause) {
  absl::Status lost = Error(reason::kBufferLost, std::string(cause.message()));
  StoredBuffer buffer;
  {
    const MutexLock lock(mutex_);
    const ManifestEntry* entry = contents_.Find(key);
    if (entry == nullptr || !contents_.MarkDamaged(key)) return lost;
    buffer = entry->buffer;
    Publish(false);
  }
  if (options_.on_damaged) options_.on_damaged(buffer.tenant, buffer.name, lost);
  return lost;
}

StoreState DiskStore::State() const {
  StoreState state;
  {
    const MutexLock lock(state_mutex_);
    state = state_;
  }
  const FileSystem::Space space = directory_->file_system().SpaceOf(options_.directory);
  state.disk_bytes = space.bytes;
  state.disk_free_bytes = space.free_bytes;
  state.read_only = !directory_->CheckWritable().ok();
  return state;
}

absl::StatusOr<std::unique_ptr<Store>> Store::Open(const StoreOptions& options,
                                                   const std::string& new_instance_id,
                                                   int64_t max_requests_per_tenant) {
  auto store = std::make_unique<DiskStore>(options, max_requests_per_tenant);
  SEGREDUCE_RETURN_IF_ERROR(store->Start(new_instance_id));
  return store;
}

}  // namespace segreduce
