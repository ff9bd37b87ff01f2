// The daemon over devices that fail on command. It takes the daemon's flags, reads one command from
// each line of its standard input, and answers each with "done" and the command.
//
//   start            run the daemon; commands before this one apply to the start-up
//   fatal            before start: losing a device is fatal, as with CUDA
//   fail N full|lost let N device calls pass, and fail the next
//   hold N CALL      let N calls pass, and block the later ones; CALL is upload, reduce or unpin
//   clear            undo fail and hold
//   illegal          make a kernel write to a wild address; only with --backend cuda

#include <cstdint>
#include <iostream>
#include <map>
#include <optional>
#include <sstream>
#include <string>
#include <thread>

#include "core/backends/cpu/cpu_backend.h"
#include "core/backends/cuda/cuda_backend.h"
#include "core/base/error.h"
#include "core/base/mutex.h"
#include "server/base/log.h"
#include "server/daemon/daemon.h"
#include "server/daemon/flags.h"
#include "tests/support/faulty_device.h"

namespace segreduce {
namespace {

// The fault is left for the daemon's own next call to find, as a real one would be.
absl::Status MakeIllegalAccess(Device& device) {
  SEGREDUCE_ASSIGN_OR_RETURN(const auto stream, device.NewStream(false));
  SEGREDUCE_ASSIGN_OR_RETURN(const DeviceMemory values, device.Allocate(16));
  const Job job{ArrayView({DType::kF32, 4}, values.get()),
                BasicSegments<ArrayView>::FixedLength(2),
                {{Op::kSum}}};
  SEGREDUCE_ASSIGN_OR_RETURN(const CheckedJob checked, CheckJob(job, *stream));
  SEGREDUCE_ASSIGN_OR_RETURN(const DeviceMemory scratch,
                             device.Allocate(device.ScratchBytes(job, checked.shape())));
  void* const wild[] = {reinterpret_cast<void*>(0xdead00)};  // NOLINT(performance-no-int-to-ptr)
  SEGREDUCE_RETURN_IF_ERROR(stream->Reduce(checked, wild, scratch.get()));
  return stream->Wait();
}

const std::map<std::string, DeviceCall> kHeldCalls = {{"upload", DeviceCall::kUpload},
                                                      {"reduce", DeviceCall::kReduce},
                                                      {"unpin", DeviceCall::kUnpinHostMemory}};

class Script {
 public:
  explicit Script(Device& first) : first_(first) {}

  bool fatal() const { return fatal_; }

  // Returns after "start", or at the end of the input.
  void Follow() {
    for (std::string line; std::getline(std::cin, line);) {
      Obey(line);
      Log(Level::kInfo, "done " + line);
      if (line == "start") return;
    }
  }

  absl::Status BeforeCall(DeviceCall call) {
    const MutexLock lock(mutex_);
    if (call == held_ && passes_-- <= 0) {
      Log(Level::kInfo, "holding");
      while (held_) cleared_.Wait(mutex_);
    }
    if (!failure_ || call == DeviceCall::kUnpinHostMemory || passes_-- > 0) return absl::OkStatus();
    Log(Level::kInfo, "injected");
    return Error(*std::exchange(failure_, std::nullopt), "an injected fault");
  }

 private:
  void Obey(const std::string& line) {
    const MutexLock lock(mutex_);
    std::string command;
    std::string argument;
    std::istringstream(line) >> command >> passes_ >> argument;
    if (command == "fatal") fatal_ = true;
    if (command == "fail") {
      failure_ = argument == "lost" ? reason::kDeviceLost : reason::kDeviceMemoryFull;
    }
    if (command == "hold") held_ = kHeldCalls.at(argument);
    if (command == "illegal") {
      Log(Level::kInfo, "illegal access", {{"outcome", ReasonOf(MakeIllegalAccess(first_))}});
    }
    if (command == "clear") {
      failure_.reset();
      held_.reset();
      cleared_.NotifyAll();
    }
  }

  Device& first_;
  Mutex mutex_;
  CondVar cleared_;
  bool fatal_ = false;
  int64_t passes_ SEGREDUCE_GUARDED_BY(mutex_) = 0;
  std::optional<Reason> failure_ SEGREDUCE_GUARDED_BY(mutex_);
  std::optional<DeviceCall> held_ SEGREDUCE_GUARDED_BY(mutex_);
};

std::vector<std::unique_ptr<Device>> Open(const ServerOptions& options) {
  if (options.backend != "cuda") return OpenCpuDevices(options.devices);
  absl::StatusOr<CudaInventory> cuda = OpenCudaDevices(options.devices);
  if (!cuda.ok()) FailToStart(cuda.status());
  return std::move(cuda->devices);
}

}  // namespace
}  // namespace segreduce

int main(int argc, char** argv) {
  segreduce::ServerOptions options = segreduce::ParseFlagsOrExit(argc, argv);
  options.pollers = 4;  // A small machine would have one, and never test how several get along.
  segreduce::StartLogging(options.log_level, options.log_format);
  auto devices = segreduce::Open(options);
  segreduce::Script script(*devices.front());
  script.Follow();
  for (auto& device : devices) {
    segreduce::DeviceInfo info = device->info();
    info.loss_is_fatal |= script.fatal();
    device = segreduce::MakeFaultyDevice(std::move(device), info, [&](auto /*index*/, auto call) {
      return script.BeforeCall(call);
    });
  }
  std::thread([&] { script.Follow(); }).detach();
  segreduce::RunDaemon(options, std::move(devices));
}
