#include "tests/client/process.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <regex>
#include <stdexcept>
#include <thread>

namespace segreduce::testing {

ServerProcess::ServerProcess(const std::vector<std::string>& command,
                             const std::string& announcement)
    : output_(memfd_create("output", MFD_CLOEXEC)) {
  std::vector<char*> argv(command.size() + 1);
  std::ranges::transform(command, argv.begin(),
                         [](const std::string& word) { return const_cast<char*>(word.c_str()); });
  pid_ = fork();
  if (pid_ < 0) throw std::runtime_error("fork failed");
  if (pid_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(output_, STDOUT_FILENO);
    dup2(output_, STDERR_FILENO);
    execv(argv[0], argv.data());
    _exit(127);
  }
  const std::regex pattern(announcement);
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(2);
  while (std::chrono::steady_clock::now() < deadline) {
    const std::string output = Output();
    if (std::smatch match; std::regex_search(output, match, pattern)) {
      address_ = match[1];
      return;
    }
    if (waitpid(pid_, nullptr, WNOHANG) == pid_) {
      pid_ = 0;
      break;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  Kill();
  throw std::runtime_error(command[0] + " did not start:\n" + Output());
}

ServerProcess::~ServerProcess() {
  Kill();
  close(output_);
}

ServerProcess ServerProcess::Daemon(const std::string& program,
                                    const std::vector<std::string>& flags,
                                    const std::string& address) {
  std::vector<std::string> command = {program, "--listen", address, "--metrics-listen",
                                      "127.0.0.1:0"};
  command.insert(command.end(), flags.begin(), flags.end());
  return {command, R"(serving address=(\S+)\s)"};
}

void ServerProcess::Signal(int number) const {
  if (pid_ > 0) kill(pid_, number);
}

void ServerProcess::Kill() {
  Signal(SIGKILL);
  if (pid_ > 0) waitpid(pid_, nullptr, 0);
  pid_ = 0;
}

int64_t ServerProcess::MemoryBytes(const std::string& field) const {
  std::ifstream status("/proc/" + std::to_string(pid_) + "/status");
  int64_t kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == field + ":" && status >> kibibytes) return kibibytes << 10;
  }
  throw std::runtime_error("the process's status has no " + field);
}

std::string ServerProcess::Output() const {
  std::string text(1 << 16, '\0');
  text.resize(std::max<ssize_t>(0, pread(output_, text.data(), text.size(), 0)));
  return text;
}

}  // namespace segreduce::testing
