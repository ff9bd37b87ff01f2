#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <vector>

namespace segreduce::testing {

// A server in a child process, which ends with this object or with the thread that made it.
// Failures throw.
class ServerProcess {
 public:
  // Returns once the output has a match for `announcement`, whose first group is the address.
  ServerProcess(const std::vector<std::string>& command, const std::string& announcement);
  ServerProcess(const ServerProcess&) = delete;
  ServerProcess& operator=(const ServerProcess&) = delete;
  ~ServerProcess();

  // segreduce-server, once it serves.
  static ServerProcess Daemon(const std::string& program, const std::vector<std::string>& flags,
                              const std::string& address = "127.0.0.1:0");

  const std::string& address() const { return address_; }
  void Signal(int number) const;
  void Kill();
  // A line of /proc/PID/status, such as VmHWM.
  int64_t MemoryBytes(const std::string& field) const;

 private:
  std::string Output() const;

  int output_;
  pid_t pid_ = 0;
  std::string address_;
};

}  // namespace segreduce::testing
