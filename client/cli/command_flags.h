#pragma once

#include <CLI/CLI.hpp>
#include <string>
#include <vector>

#include "client/cli/commands.h"

// Each command's flags and help. Parsing stores into the arguments, which must live until then.
namespace segreduce::cli {

inline constexpr const char* kAnd = "--and";
inline constexpr const char* kAndHelp =
    "Uploads and deletes with --and between them are one transaction:\n"
    "  segreduce upload new.npy --name users --replace --and delete @old";

// The flags that every command takes.
void AddConnection(CLI::App& app, Session& session);

// Each returns the command that it added.
CLI::App* AddReduce(CLI::App& app, ReduceArguments& to);
CLI::App* AddLookup(CLI::App& app, LookupArguments& to);
CLI::App* AddGroup(CLI::App& app, GroupArguments& to);
CLI::App* AddGroups(CLI::App& app, std::string& grouping, std::string& output);
CLI::App* AddUpload(CLI::App& app, UploadArguments& to);
CLI::App* AddDownload(CLI::App& app, std::string& buffer, std::string& output);
CLI::App* AddWrite(CLI::App& app, WriteArguments& to);
CLI::App* AddAppend(CLI::App& app, WriteArguments& to);
CLI::App* AddDelete(CLI::App& app, std::vector<std::string>& buffers);
CLI::App* AddBench(CLI::App& app, BenchArguments& to);

}  // namespace segreduce::cli
