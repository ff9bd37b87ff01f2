segreduce_library(pool
  SOURCES
    allowances.cc bound_job.cc buffer_calls.cc buffer_table.cc device_run.cc inventory.cc ledger.cc
    names.cc parts.cc placement.cc pool.cc range_lock.cc reduce_call.cc request_log.cc residency.cc
    scheduler.cc score.cc stream_queue.cc transfers.cc write_plan.cc
  PUBLIC segreduce_device Threads::Threads
  PRIVATE absl::cleanup absl::function_ref absl::hash absl::strings fmt::fmt)
