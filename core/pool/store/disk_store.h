#pragma once

#include <atomic>
#include <thread>

#include "core/pool/store/contents.h"
#include "core/pool/store/draft.h"
#include "core/pool/store/manifest.h"
#include "core/pool/store/store.h"

// What Store::Open makes. store.cc has its callers' work, and maintenance.cc its own.
namespace segreduce {

// A part as it was at one moment.
struct PartSnapshot {
  ArraySpec spec;
  int64_t bytes = 0;
  StoredPart part;
  PartWrites writes;
};

// Locks nest as fold_mutex_, mutex_, and then state_mutex_ or the directory's.
class DiskStore final : public Store {
 public:
  DiskStore(StoreOptions options, int64_t max_requests);
  ~DiskStore() override;
  absl::Status Start(const std::string& new_instance_id);

  const std::string& instance_id() const override { return instance_id_; }
  std::vector<StoredBuffer> Buffers() const override;
  absl::StatusOr<std::vector<StoredRequest>> Requests() override;
  absl::Status Load(const std::string& id, const ExtentSink& sink) override;
  absl::StatusOr<std::unique_ptr<StoreDraft>> NewDraft(const ArraySpec& spec) override;
  absl::Status Commit(std::span<const Addition> additions, std::span<const std::string> deleted_ids,
                      std::span<const StoredRequest> requests) override;
  absl::Status Write(const std::string& id, std::span<const Extent> extents,
                     std::span<const StoredRequest> requests) override;
  absl::Status Append(const std::string& id, int64_t new_rows, const RowSource& source,
                      std::span<const StoredRequest> requests) override;
  absl::Status Maintain() override;
  StoreState State() const override;

 private:
  using Body = absl::FunctionRef<absl::Status()>;
  enum class Effect : uint8_t { kTakesRoom, kFreesRoom };

  absl::StatusOr<int64_t> KeyToChange(const std::string& id) SEGREDUCE_REQUIRES(mutex_);
  // Commits a caller's change. contents_ follows afterwards, and then Publish.
  absl::Status Change(Effect effect, std::span<const StoredRequest> requests, Body body)
      SEGREDUCE_REQUIRES(mutex_);
  void Publish(bool files_changed) SEGREDUCE_REQUIRES(mutex_);
  absl::Status CountIfFull(absl::Status status);
  absl::Status PrepareForNewFiles();
  absl::StatusOr<std::unique_ptr<RowFileDraft>> NewRowFiles(const ArraySpec& spec);
  absl::Status AppendAsWrite(const std::string& id, int64_t new_rows,
                             std::span<const std::byte> data,
                             std::span<const StoredRequest> requests);
  absl::Status AppendAsFiles(const std::string& id, int64_t new_rows, RowFileDraft& draft,
                             std::span<const StoredRequest> requests);

  absl::StatusOr<PartSnapshot> Snapshot(PartKey key);
  absl::Status LoadPart(PartKey key, const ExtentSink& sink);
  absl::Status ReportDamage(int64_t key, const absl::Status& cause);
  // Keeps writes from outrunning the folding.
  absl::Status FoldOverdue(const std::string& id);
  absl::Status FoldIfDue(PartKey key);
  absl::Status Fold(PartKey key) SEGREDUCE_REQUIRES(fold_mutex_);
  // These two take one short step, and say whether there may be more.
  absl::StatusOr<bool> PurgeSome();
  absl::StatusOr<bool> ShrinkSome();
  absl::Status Tidy();
  void MaintainUntilStopped();

  const StoreOptions options_;
  const int64_t max_file_bytes_;
  const int64_t leeway_bytes_;
  const int64_t max_requests_;
  std::unique_ptr<StateDirectory> directory_;
  std::string instance_id_;
  std::atomic<bool> generation_saved_ = false;
  std::atomic<bool> stopping_ = false;

  Mutex fold_mutex_;  // Held by whoever reads row files.

  mutable Mutex mutex_;  // Held across a sync of the database, but never of a row file.
  std::unique_ptr<Manifest> manifest_ SEGREDUCE_GUARDED_BY(mutex_);
  StoreContents contents_ SEGREDUCE_GUARDED_BY(mutex_);
  std::vector<int64_t> keys_to_purge_ SEGREDUCE_GUARDED_BY(mutex_);
  int64_t last_key_ SEGREDUCE_GUARDED_BY(mutex_) = 0;

  mutable Mutex state_mutex_;
  StoreState state_ SEGREDUCE_GUARDED_BY(state_mutex_);
  bool maintenance_wanted_ SEGREDUCE_GUARDED_BY(state_mutex_) = false;
  CondVar wake_;
  std::thread thread_;
};

}  // namespace segreduce
