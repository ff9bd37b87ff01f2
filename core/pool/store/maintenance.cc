// Folds writes into row files, and wins back room in the database.

#include <set>

#include "core/base/error.h"
#include "core/pool/store/disk_store.h"

namespace segreduce {

absl::Status DiskStore::FoldOverdue(const std::string& id) {
  std::vector<PartKey> overdue;
  {
    const MutexLock lock(mutex_);
    SEGREDUCE_ASSIGN_OR_RETURN(const int64_t key, KeyToChange(id));
    const std::set<PartKey>& due = contents_.due();
    for (auto part = due.lower_bound({key, 0}); part != due.end() && part->buffer == key; ++part) {
      if (contents_.IsOverdue(*part)) overdue.push_back(*part);
    }
  }
  for (const PartKey part : overdue) SEGREDUCE_RETURN_IF_ERROR(CountIfFull(FoldIfDue(part)));
  return absl::OkStatus();
}

absl::Status DiskStore::FoldIfDue(PartKey key) {
  const MutexLock folding(fold_mutex_);
  {
    const MutexLock lock(mutex_);
    if (!contents_.due().contains(key)) return absl::OkStatus();
  }
  absl::Status status = Fold(key);
  if (absl::IsDataLoss(status)) {
    ReportDamage(key.buffer, status).IgnoreError();
  } else if (!HasReason(status, reason::kBufferNotFound)) {
    return status;
  }
  return absl::OkStatus();
}

absl::Status DiskStore::Fold(PartKey key) {
  SEGREDUCE_RETURN_IF_ERROR(PrepareForNewFiles());
  SEGREDUCE_ASSIGN_OR_RETURN(const PartSnapshot old, Snapshot(key));
  SEGREDUCE_ASSIGN_OR_RETURN(
      const auto writer, RowFileWriter::Create(*directory_, old.spec, key.first_byte, old.bytes));
  SEGREDUCE_RETURN_IF_ERROR(ReadPatched(*directory_, old.part.file, old.bytes, old.writes.extents,
                                        [&](const Extent& piece) { return writer->Write(piece); }));
  SEGREDUCE_ASSIGN_OR_RETURN(const RowFile file, writer->Seal());
  SEGREDUCE_RETURN_IF_ERROR(directory_->SyncRowFileNames());
  {
    const MutexLock lock(mutex_);
    if (contents_.Find(key.buffer) == nullptr) return absl::OkStatus();
    Manifest& manifest = *manifest_;
    SEGREDUCE_RETURN_IF_ERROR(manifest.Transaction([&] {
      SEGREDUCE_RETURN_IF_ERROR(manifest.SetPart(key, file));
      return manifest.DeleteWrites(key, old.writes.last_id);
    }));
    writer->Keep();
    contents_.SetFile(key, file);
    contents_.AddUnfolded(key, -old.part.unfolded_bytes);
    Publish(true);
    const MutexLock state_lock(state_mutex_);
    ++state_.folds;
  }
  directory_->RemoveRowFile(old.part.file.name);
  return absl::OkStatus();
}

absl::StatusOr<bool> DiskStore::PurgeSome() {
  const MutexLock lock(mutex_);
  if (keys_to_purge_.empty()) return false;
  Manifest& manifest = *manifest_;
  const int64_t key = keys_to_purge_.back();
  bool more = false;
  SEGREDUCE_RETURN_IF_ERROR(manifest.Transaction([&]() -> absl::Status {
    SEGREDUCE_ASSIGN_OR_RETURN(more, manifest.Purge(key));
    return absl::OkStatus();
  }));
  if (!more) keys_to_purge_.pop_back();
  return true;
}

absl::StatusOr<bool> DiskStore::ShrinkSome() {
  const MutexLock lock(mutex_);
  // Free pages are soon used again by a store that is being written.
  return manifest_->Shrink(leeway_bytes_ + contents_.buffer_bytes() / 16);
}

absl::Status DiskStore::Tidy() {
  for (const auto step : {&DiskStore::PurgeSome, &DiskStore::ShrinkSome}) {
    for (bool more = true; more && !stopping_;) {
      SEGREDUCE_ASSIGN_OR_RETURN(more, (this->*step)());
    }
  }
  // Also so that the database names every row file by itself, should its log be lost.
  const MutexLock lock(mutex_);
  return manifest_->Checkpoint();
}

absl::Status DiskStore::Maintain() {
  std::set<PartKey> due;
  {
    const MutexLock lock(mutex_);
    due = contents_.due();
  }
  absl::Status status;
  for (const PartKey part : due) {
    if (!stopping_) status.Update(FoldIfDue(part));
  }
  status.Update(Tidy());
  return status;
}

void DiskStore::MaintainUntilStopped() {
  while (true) {
    {
      const MutexLock lock(state_mutex_);
      while (!maintenance_wanted_ && !stopping_) wake_.Wait(state_mutex_);
      if (stopping_) return;
      maintenance_wanted_ = false;
    }
    // It is tried again after the next change, and a write that cannot wait reports the cause.
    Maintain().IgnoreError();
  }
}

}  // namespace segreduce
