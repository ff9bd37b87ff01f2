// Reads the command line, runs its command, and turns the outcome into an exit status.

#include <fmt/format.h>

#include <algorithm>
#include <cstdio>
#include <functional>
#include <map>
#include <span>
#include <utility>

#include "absl/strings/ascii.h"
#include "client/cli/command_flags.h"
#include "client/cli/commands.h"
#include "client/cli/interrupt.h"
#include "client/cli/number_list.h"
#include "proto/status.h"

namespace segreduce::cli {
namespace {

// In reverse, as CLI11 wants them. It takes -1 for a number but -.5 or -inf for flags, unless they
// follow a flag that needs a value; a space in front prevents that.
std::vector<std::string> WordsOf(std::span<char* const> arguments) {
  std::vector<std::string> words;
  for (const std::string_view word : arguments) {
    const bool follows_flag = !words.empty() && words.back().starts_with('-');
    const bool like_flag = word.size() > 1 && word[0] == '-' && !absl::ascii_isdigit(word[1]);
    const bool is_list = like_flag && !follows_flag && ParseList(word).ok();
    words.push_back(fmt::format("{}{}", is_list ? " " : "", word));
  }
  std::ranges::reverse(words);
  return words;
}

class CommandLine {
 public:
  explicit CommandLine(CLI::App& app) : app_(app) {
    app.set_version_flag("--version", SEGREDUCE_VERSION);
    app.require_subcommand(1)->fallthrough();
    AddConnection(app, session_);
    commands_[AddReduce(app, reduce_)] = [this] { return Reduce(session_, reduce_); };
    commands_[AddLookup(app, lookup_)] = [this] { return Lookup(session_, lookup_); };
    commands_[AddGroup(app, group_)] = [this] { return Group(session_, group_); };
    commands_[AddGroups(app, buffer_, output_)] = [this] {
      return ListGroups(session_, buffer_, output_);
    };
    commands_[AddUpload(app, upload_)] = [this] { return Upload(session_, upload_); };
    commands_[AddDownload(app, buffer_, output_)] = [this] {
      return Download(session_, buffer_, output_);
    };
    commands_[AddWrite(app, write_)] = [this] { return Write(session_, write_); };
    commands_[AddAppend(app, write_)] = [this] {
      return Append(session_, write_.buffer, write_.rows);
    };
    CLI::App* buffers = app.add_subcommand("buffers", "List the buffers");
    commands_[buffers] = [this] { return ListBuffers(session_); };
    commands_[AddDelete(app, doomed_)] = [this] { return Delete(session_, doomed_); };
    CLI::App* devices = app.add_subcommand("devices", "List the devices");
    commands_[devices] = [this] { return ListDevices(session_); };
    CLI::App* health = app.add_subcommand("health", "Exit 0 only if the daemon is SERVING");
    commands_[health] = [this] { return CheckHealth(session_); };
    commands_[AddBench(app, bench_)] = [this] { return Bench(session_, bench_); };
    app.footer(kAndHelp);  // Last, or every command would inherit it.
  }

  // Throws CLI::ParseError, before anything is done.
  absl::Status Run(std::span<char* const> arguments) {
    const auto is_and = [](std::string_view word) { return word == kAnd; };
    if (std::ranges::none_of(arguments, is_and)) return commands_.at(Parse(arguments))();
    TransactionArguments transaction;
    for (auto begin = arguments.begin();;) {
      const auto end = std::find_if(begin, arguments.end(), is_and);
      AddStep(Parse({begin, end})->get_name(), transaction);
      if (end == arguments.end()) return Commit(session_, transaction);
      begin = end + 1;
      // Or a variable would replace the flag of an earlier step.
      for (CLI::Option* option : app_.get_options()) option->envname("");
    }
  }

 private:
  const CLI::App* Parse(std::span<char* const> arguments) {
    app_.parse(WordsOf(arguments));
    return app_.get_subcommands().at(0);
  }

  void AddStep(const std::string& command, TransactionArguments& to) {
    if (command == "upload") {
      to.uploads.push_back(std::exchange(upload_, {}));
    } else if (command == "delete") {
      to.deletes.insert(to.deletes.end(), doomed_.begin(), doomed_.end());
    } else {
      throw CLI::ValidationError(kAnd, "joins only upload and delete, not " + command);
    }
  }

  CLI::App& app_;
  std::map<const CLI::App*, std::function<absl::Status()>> commands_;
  Session session_;
  ReduceArguments reduce_;
  LookupArguments lookup_;
  GroupArguments group_;
  UploadArguments upload_;
  WriteArguments write_;
  BenchArguments bench_;
  std::string buffer_;
  std::string output_;
  std::vector<std::string> doomed_;
};

int Main(int argc, char** argv) {
  CLI::App app("Segmented reductions on a segreduce daemon", "segreduce");
  CommandLine command_line(app);
  absl::Status status;
  try {
    status = command_line.Run(std::span(argv, argc).subspan(argc > 0 ? 1 : 0));
    if (std::fflush(stdout) != 0) throw std::system_error(errno, std::generic_category(), "stdout");
  } catch (const CLI::ExtrasError& error) {
    app.exit(error);
    std::fputs("A list or a time that has spaces needs quotes.\n", stderr);
    return 2;
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  } catch (const std::exception& error) {  // Memory, threads or the output's disk ran out.
    status = absl::ResourceExhaustedError(error.what());
  }
  RaiseInterrupt();
  if (status.ok()) return 0;
  fmt::print(stderr, "segreduce: {}: {}\n", Printable(ReasonOf(status)),
             Printable(std::string(status.message()), 4 * kMaxErrorMessageBytes));
  return 1;
}

}  // namespace
}  // namespace segreduce::cli

int main(int argc, char** argv) { return segreduce::cli::Main(argc, argv); }
