#include "client/cli/command_flags.h"

#include <fmt/format.h>

#include <fstream>

#include "client/cli/flags.h"
#include "client/cli/number_list.h"
#include "proto/status.h"

namespace segreduce::cli {
namespace {

constexpr const char* kArrayForms =
    "a list such as 1,2,3, F.npy, F.npz:NAME, F.safetensors:NAME, - for standard input";
constexpr const char* kOutputForms = "A file: .npz, .csv, .tsv, .txt, .json, or else in NPY";

void AddDevice(CLI::App& app, std::optional<int>& device) {
  AddWhole(app, "--device", device, "Use the device with this index, or fail", 0, INT32_MAX);
}

CLI::Option* AddStorage(CLI::App& app, Storage& storage) {
  return AddChoice(app, "--storage", storage, "How rows are kept",
                   ChoicesOf(kStorages, &StorageInfo::storage));
}

Choices<DType> RoundedTypes() { return ChoicesOf(kDTypes, &DTypeInfo::dtype, IsRoundedType); }

std::string ReadToken(const std::string& path) {
  std::string token;
  std::ifstream(path) >> token;
  if (token.starts_with("\xef\xbb\xbf")) token.erase(0, 3);
  if (token.empty()) throw CLI::ValidationError("--token-file", path + " holds no token");
  if (token.starts_with('{')) {
    throw CLI::ValidationError("--token-file",
                               path + " looks like the daemon's JSON; give a file with one token");
  }
  return token;
}

CLI::Option* AddOperations(CLI::App& app, std::vector<Op>& to, const std::string& help,
                           const Choices<Op>& choices) {
  const auto take = [&to, choices](const std::string& word) {
    to.push_back(choices.Parse("--op", word));
  };
  return AddWords(app, "--op", help + ": " + choices.Listed(), take)->type_name("NAME");
}

CLI::Option* AddPadding(CLI::App& app, CallArguments& to, const std::string& help) {
  const auto take = [&to](const std::string& word) {
    std::optional<PaddingIndex>& index = to.padding.emplace_back(ParseAs<int64_t>(word));
    if (!index) index = ParseAs<uint64_t>(word);
    if (index || word == "none") return;
    throw CLI::ValidationError("--padding-index",
                               fmt::format("'{}' is not a whole number or none", Printable(word)));
  };
  return AddWords(app, "--padding-index", help, take)->type_name("INT");
}

// Returns --output.
CLI::Option* AddResultFlags(CLI::App& app, CallArguments& to) {
  AddChoice(app, "--out-dtype", to.out_dtype, "Round floating results to", RoundedTypes());
  return app.add_option("-o,--output", to.output, kOutputForms);
}

CLI::App* AddCall(CLI::App& app, const char* name, const char* help) {
  return app.add_subcommand(name, help)
      ->footer(fmt::format("A is {},\nor a buffer: @name or @name[a:b].", kArrayForms));
}

// `Options` are those of an upload or of a grouping. Returns --name.
template <typename Options>
CLI::Option* AddNewBufferFlags(CLI::App& app, Options& options) {
  CLI::Option* name = app.add_option("--name", options.name, "What follows @ in later commands");
  app.add_flag("--replace", options.replace, "Replace the buffer of that name")->needs(name);
  AddSeconds(app, "--ttl", options.ttl, "How long it outlives its last use, or inf");
  AddDevice(app, options.device);
  return name;
}

// For rows that are quantised already.
void AddPacking(CLI::App& upload, UploadArguments& to) {
  AddChoice(upload, "--packed", to.packing, "The rows are u8, quantised as --storage says, by",
            Choices<Packing>{{"torch", "fbgemm"}, {Packing::kTorch, Packing::kFbgemm}});
  AddWhole(upload, "--width", to.width, "The codes in each of FBGEMM's rows", 1);
  upload.callback([&to] {
    if (to.packing && to.options.storage == Storage::kPlain) {
      throw CLI::ValidationError("--packed", "needs --storage int8 or int4");
    }
    if (to.width.has_value() != (to.packing == Packing::kFbgemm)) {
      throw CLI::ValidationError("--packed fbgemm and --width go together");
    }
  });
}

CLI::App* AddChange(CLI::App& app, const char* name, const char* help, WriteArguments& to,
                    const char* buffer_help) {
  CLI::App& change = *app.add_subcommand(name, help);
  change.add_option("buffer", to.buffer, buffer_help)->required();
  change.add_option("rows", to.rows, fmt::format("One of: {}", kArrayForms))->required();
  return &change;
}

CLI::Option* AddSize(CLI::App& app, const char* flag, int64_t& to, const char* help,
                     int64_t most = INT64_MAX) {
  return AddWhole(app, flag, to, help, 1, most)->default_str(std::to_string(to));
}

CLI::App* AddBenchLookups(CLI::App& bench, BenchLookups& to) {
  CLI::App& lookup = *bench.add_subcommand("lookup", "Load it with lookups instead");
  lookup.footer("It also takes bench's --duration, --rate, --concurrency, --retry and --device.");
  AddSize(lookup, "--tables", to.tables, "One for each feature", kMaxFeatures);
  AddSize(lookup, "--rows", to.rows, "In each table", INT32_MAX);
  AddSize(lookup, "--width", to.width, "Of each row", 1 << 20);
  AddSize(lookup, "--samples", to.samples, "In a call", 1 << 20);
  AddSize(lookup, "--length", to.length, "Of a bag, on average", 1 << 20);
  AddChoice(lookup, "--dtype", to.dtype, "Of the tables", RoundedTypes())
      ->excludes(AddStorage(lookup, to.storage));
  return &lookup;
}

}  // namespace

void AddConnection(CLI::App& app, Session& session) {
  client::ClientOptions& options = session.options;
  app.add_option("--server", session.addresses, "host:port or local:PATH, or several with commas")
      ->default_val("127.0.0.1:50051")
      ->envname("SEGREDUCE_SERVER");
  AddSeconds(app, "--timeout", options.timeout, "Deadline of each call or transfer")
      ->envname("SEGREDUCE_TIMEOUT");
  app.add_option("--connections", options.connections, "Connections that a transfer uses")
      ->capture_default_str();
  app.add_option("--token", options.token, "Bearer token")->envname("SEGREDUCE_TOKEN");
  app.add_option_function<std::string>(
         "--token-file", [&](const std::string& path) { options.token = ReadToken(path); },
         "A file that starts with the token")
      ->check(CLI::ExistingFile);
  const auto tls = [&options]() -> client::TlsOptions& {
    return options.tls ? *options.tls : options.tls.emplace();
  };
  app.add_flag_callback("--tls", tls, "Use TLS; each --tls-* option implies this")
      ->envname("SEGREDUCE_TLS");
  const auto add_tls = [&](const char* flag, const char* variable, auto member, const char* help) {
    app.add_option_function<std::string>(
           flag, [tls, member](const std::string& text) { tls().*member = text; }, help)
        ->envname(variable);
  };
  using Tls = client::TlsOptions;
  add_tls("--tls-ca", "SEGREDUCE_TLS_CA", &Tls::ca_file, "Authorities to trust");
  add_tls("--tls-cert", "SEGREDUCE_CLIENT_CERT", &Tls::cert_file, "Certificate for mutual TLS");
  add_tls("--tls-key", "SEGREDUCE_CLIENT_KEY", &Tls::key_file, "Its private key");
  add_tls("--tls-server-name", "SEGREDUCE_TLS_SERVER_NAME", &Tls::server_name,
          "The name in the daemon's certificate");
  app.add_flag("--json", session.json, "Print JSON");
}

CLI::App* AddReduce(CLI::App& app, ReduceArguments& to) {
  CLI::App& reduce = *AddCall(app, "reduce", "Reduce each segment of an array");
  reduce.add_option("--values", to.values, "[n] or [n, width]")->type_name("A")->required();
  CLI::App& segments = *reduce.add_option_group("segments")->require_option(1);
  segments.add_option("--offsets", to.offsets, "N + 1 positions")->type_name("A");
  segments.add_option("--ranges", to.ranges, "N begins, then N ends")
      ->type_name("A")
      ->expected(2)
      ->allow_extra_args(false);
  segments.add_option("--lengths", to.lengths, "N counts")->type_name("A");
  AddWhole(segments, "--fixed-length", to.fixed_length, "The length of every segment", INT64_MIN);
  CLI::Option* ids =
      segments.add_option("--segment-ids", to.segment_ids, "Each item's segment, in any order")
          ->type_name("A");
  segments.add_option("--by", to.by, "A grouping, from the group command")->type_name("BUFFER");
  AddWhole(segments, "--window", to.window, "For each item, it and up to INT - 1 before it",
           INT64_MIN);
  AddWhole(reduce, "--num-segments", to.num_segments, "By default the highest id plus one",
           INT64_MIN)
      ->needs(ids);
  const Choices<Op> ops = ChoicesOf(kOps, &OpInfo::op);
  const auto take = [&to, ops](const std::string& word) {
    ops.Parse("--op", word.substr(0, word.find(':')));
    to.operations.push_back(word);
  };
  AddWords(reduce, "--op",
           "One or more, with any options as in quantile:q=0.9, of: " + ops.Listed(), take)
      ->type_name("NAME")
      ->required();
  CLI::Option* indices =
      reduce
          .add_option("--indices", to.indices,
                      "Item k is values[indices[k]]; without other segments, each row is one")
          ->type_name("A")
          ->each([&segments](const std::string&) { segments.require_option(0, 1); });
  AddPadding(reduce, to, "An index that stands for no item")->needs(indices);
  reduce.add_option("--weights", to.weights, "One number for each item")->type_name("A");
  reduce.add_option("--where", to.where, "0 for each item, or each element, that is absent")
      ->type_name("A");
  reduce.add_flag("--absolute", to.defaults.absolute, "argmin and argmax count among all items");
  reduce.add_option("--fill", to.fill, "The result of an empty segment")->type_name("NUMBER");
  reduce.add_flag("--skip-nan", to.defaults.skip_nan, "Treat NaN as absent");
  AddWhole(reduce, "--ddof", to.defaults.ddof, "For var and std", INT64_MIN);
  reduce.add_option("--q", to.q, "For quantile, from 0 to 1")->type_name("NUMBER");
  reduce.add_option("--interpolation", to.interpolation, "linear, lower or higher")
      ->type_name("NAME");
  AddDevice(reduce, to.options.device);
  CLI::Option* keep = reduce.add_flag("--keep", to.keep, "Leave the results there, as buffers");
  AddSeconds(reduce, "--ttl", to.options.ttl, "Their time to live, or inf")->needs(keep);
  AddResultFlags(reduce, to)->excludes(keep);
  return &reduce;
}

CLI::App* AddLookup(CLI::App& app, LookupArguments& to) {
  CLI::App& lookup = *AddCall(app, "lookup", "Pool bags of ids over many tables, in one call");
  lookup.add_option("--tables", to.tables, "@name or @name[a:b] for each of F features")
      ->type_name("BUFFER")
      ->required();
  lookup.add_option("--indices", to.indices, "The ids of all bags")->type_name("A")->required();
  CLI::App& bags = *lookup.add_option_group("bags", "Bag f * B + b is feature f of sample b");
  bags.require_option(1);
  bags.add_option("--lengths", to.lengths, "F * B counts")->type_name("A");
  bags.add_option("--offsets", to.offsets, "F * B + 1 positions")->type_name("A");
  AddOperations(lookup, to.operations, "For all features (sum by default), or for each",
                {{"sum", "mean", "max"}, {Op::kSum, Op::kMean, Op::kMax}});
  AddPadding(lookup, to, "An id that stands for nothing: for all features, or as in 0,none,-1");
  lookup.add_option("--weights", to.weights, "One f32 for each id")->type_name("A");
  AddResultFlags(lookup, to);
  return &lookup;
}

CLI::App* AddGroup(CLI::App& app, GroupArguments& to) {
  CLI::App& group = *AddCall(app, "group", "Sort keys once, for reduce --by");
  group.add_option("keys", to.keys, "An integer for each item")->type_name("A")->required();
  group.add_option("--where", to.where, "0 for each item that is in no group")->type_name("A");
  AddNewBufferFlags(group, to.options);
  return &group;
}

CLI::App* AddGroups(CLI::App& app, std::string& grouping, std::string& output) {
  CLI::App* groups = app.add_subcommand("groups", "List a grouping's keys and their counts");
  groups->add_option("grouping", grouping, "@name")->required();
  groups->add_option("-o,--output", output, "A file: .csv, .tsv, .txt, .json, or for numbers .npz");
  return groups;
}

CLI::App* AddUpload(CLI::App& app, UploadArguments& to) {
  CLI::App& upload = *app.add_subcommand("upload", "Make a buffer")->footer(kAndHelp);
  client::UploadOptions& options = to.options;
  upload.add_option("array", to.array, fmt::format("One of: {}", kArrayForms))->required();
  CLI::Option* name = AddNewBufferFlags(upload, options);
  const auto add_durable = [&](const char* flag, bool durable, const char* help) {
    return upload.add_flag_callback(flag, [&options, durable] { options.durable = durable; }, help);
  };
  add_durable("--durable", true, "Keep it across restarts of the daemon")
      ->needs(name)
      ->excludes(
          add_durable("--no-durable", false, "Not so, even if it replaces a durable buffer"));
  upload.add_flag("--spread", options.spread, "Share it among the devices, and then host memory");
  AddChoice(upload, "--dtype", to.dtype, "Convert it to", ChoicesOf(kDTypes, &DTypeInfo::dtype));
  AddStorage(upload, options.storage);
  AddPacking(upload, to);
  return &upload;
}

CLI::App* AddDownload(CLI::App& app, std::string& buffer, std::string& output) {
  CLI::App* download = app.add_subcommand("download", "Fetch a buffer, or some of its rows");
  download->add_option("buffer", buffer, "@name or @name[a:b]")->required();
  download->add_option("-o,--output", output, kOutputForms);
  return download;
}

CLI::App* AddWrite(CLI::App& app, WriteArguments& to) {
  CLI::App& write = *AddChange(app, "write", "Change rows of a buffer", to,
                               "@name, or @name[a:] or @name[a:b] to start at row a");
  write.add_option("--indices", to.indices, "Row k goes to row indices[k]")->type_name("A");
  write.add_flag("--add", to.add, "Add to the rows that are there");
  return &write;
}

CLI::App* AddAppend(CLI::App& app, WriteArguments& to) {
  return AddChange(app, "append", "Add rows at a buffer's end", to, "@name");
}

CLI::App* AddDelete(CLI::App& app, std::vector<std::string>& buffers) {
  CLI::App* remove = app.add_subcommand("delete", "Delete buffers")->footer(kAndHelp);
  remove->add_option("buffers", buffers, "Names or ids")->required();
  return remove;
}

CLI::App* AddBench(CLI::App& app, BenchArguments& to) {
  CLI::App& bench = *app.add_subcommand("bench", "Load a daemon with f32 sums, and check them");
  AddSeconds(bench, "--duration", to.duration, "5 by default");
  bench.add_option("--rate", to.calls_per_second, "Start this many calls a second, come what may");
  AddWhole(bench, "--concurrency", to.concurrency, "Callers", 1, 4096)
      ->default_str(std::to_string(to.concurrency));
  bench.add_flag("--retry", to.retry, "Retry as other commands do");
  AddDevice(bench, to.device);
  CLI::App* lookup = AddBenchLookups(bench, to.lookups)->callback([&to] { to.looks_up = true; });
  BenchReduces& reduces = to.reduces;
  for (CLI::Option* only_for_reduces :
       {AddSize(bench, "--items", reduces.items, "Rows in a call"),
        AddSize(bench, "--width", reduces.width, "Of each row"),
        AddSize(bench, "--segments", reduces.segments, "In a call"),
        bench.add_flag("--resident", reduces.resident, "Upload the values once"),
        AddWhole(bench, "--batch", reduces.batch,
                 "Send this many calls at a time over ReduceStream", 1, 1 << 20)}) {
    lookup->excludes(only_for_reduces);
  }
  return &bench;
}

}  // namespace segreduce::cli
