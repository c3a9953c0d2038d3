// Both services as users run them: a grammar service, and a compute service on each device, in
// processes of their own. Constrained requests over gRPC must get the same digests from both.

#include <fcntl.h>
#include <grpcpp/grpcpp.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <future>
#include <thread>

#include "benchmarks/gpu_check/parts.h"
#include "common/base/hash.h"
#include "common/base/staged_folder.h"
#include "common/rpc/channel.h"
#include "common/rpc/grpc_status.h"
#include "compute_service/checkpoint/safetensors_writer.h"
#include "lockstep/compute/v1/compute.grpc.pb.h"

namespace lockstep::compute {
namespace {

constexpr const char* kSchema = R"({"type": "object", "required": ["name", "age"], "properties": {
    "name": {"type": "string", "maxLength": 12}, "age": {"type": "integer", "maximum": 120}}})";

// A server on a free loopback port. It ends with this object, or with this process.
class ServerProcess {
 public:
  static absl::StatusOr<std::unique_ptr<ServerProcess>> Start(std::vector<std::string> command,
                                                              const std::filesystem::path& log) {
    command.insert(command.end(), {"--listen", "127.0.0.1:0", "--metrics", "127.0.0.1:0"});
    std::vector<char*> arguments;
    arguments.reserve(command.size() + 1);
    for (std::string& word : command) arguments.push_back(word.data());
    arguments.push_back(nullptr);
    const pid_t id = fork();
    if (id == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      const int file = open(log.c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0644);
      if (file >= 0 && dup2(file, STDERR_FILENO) >= 0) execv(arguments[0], arguments.data());
      std::_Exit(127);
    }
    if (id < 0) return absl::InternalError("no process could be started");
    std::unique_ptr<ServerProcess> server(new ServerProcess(id));
    RETURN_IF_ERROR(At(command[0], server->AwaitReady(log)));
    return server;
  }

  ~ServerProcess() {
    if (id_ == 0) return;
    kill(id_, SIGKILL);
    waitpid(id_, nullptr, 0);
  }

  const std::string& address() const { return address_; }

 private:
  explicit ServerProcess(pid_t id) : id_(id) {}

  // The queue's time limit ends the wait.
  absl::Status AwaitReady(const std::filesystem::path& log) {
    constexpr std::string_view kListening = "listening on ";
    while (true) {
      const bool has_ended = waitpid(id_, nullptr, WNOHANG) != 0;
      const std::string text = ReadFile(log, 1 << 20).value_or("");
      if (has_ended) {
        id_ = 0;
        return Error(absl::StatusCode::kInternal, "it is missing or has ended: {}", text);
      }
      if (text.find("info: ready") != std::string::npos) {
        const size_t begin = text.find(kListening) + kListening.size();
        address_ = text.substr(begin, text.find_first_of(" \n", begin) - begin);
        return absl::OkStatus();
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
    }
  }

  pid_t id_;
  std::string address_;
};

// One token for each byte, and an end token.
json::object ByteTokenizer() {
  json::object vocabulary;
  for (int byte = 0; byte < 256; ++byte) vocabulary[fmt::format("<0x{:02X}>", byte)] = byte;
  const json::object end = {{"id", 256}, {"content", "<end>"}, {"special", true}};
  return {{"model", json::object{{"type", "BPE"},
                                 {"byte_fallback", true},
                                 {"vocab", std::move(vocabulary)},
                                 {"merges", json::array()}}},
          {"added_tokens", json::array(1, end)}};
}

absl::Status WriteModel(const SyntheticModel& model, const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(StagedFolder folder, StagedFolder::Create(path));
  json::object config = model.config();
  config["eos_token_id"] = 256;
  RETURN_IF_ERROR(folder.Write("config.json", WriteJson(config)));
  RETURN_IF_ERROR(folder.Write("tokenizer.json", WriteJson(ByteTokenizer())));
  std::vector<TensorEntry> entries;
  entries.reserve(model.tensors().size());
  for (const auto& [name, tensor] : model.tensors())
    entries.push_back({name, tensor.type, tensor.shape});
  ASSIGN_OR_RETURN(OutputFile file, folder.CreateFile("model.safetensors"));
  ASSIGN_OR_RETURN(SafetensorsWriter writer,
                   SafetensorsWriter::Create(std::move(file), entries, [](size_t) {}));
  for (const auto& [name, tensor] : model.tensors())
    RETURN_IF_ERROR(writer.Append(name, tensor.bytes));
  RETURN_IF_ERROR(writer.Finish());
  return folder.Commit();
}

// Returns the reply's fingerprint and digest.
absl::StatusOr<std::string> Ask(const std::shared_ptr<grpc::Channel>& channel,
                                const std::string& device, int index) {
  v1::GenerateRequest request;
  v1::Generation& generation = *request.mutable_generation();
  generation.mutable_prompt()->set_text(fmt::format("Who is number {}? ", index * index));
  generation.mutable_constraint()->set_json_schema(kSchema);
  generation.set_temperature(static_cast<float>(index % 2));
  generation.set_seed(index);
  generation.set_max_tokens(32 + index);
  generation.set_forced_end(true);
  grpc::ClientContext context;
  v1::GenerateResponse reply;
  RETURN_IF_ERROR(FromGrpc(v1::ComputeService::Stub(channel).Generate(&context, request, &reply)));
  if (!reply.summary().device().starts_with(device))
    return Error(absl::StatusCode::kInternal, "it ran on {}", reply.summary().device());
  RETURN_IF_ERROR(At("the reply", ParseJson(reply.output().text()).status()));
  return reply.summary().fingerprint() + " " + reply.summary().digest();
}

// Sends all the requests at once.
absl::StatusOr<std::vector<std::string>> AskAll(const ServerProcess& server,
                                                const std::string& device, int count) {
  ASSIGN_OR_RETURN(const auto channel, Connect(server.address(), {}));
  std::vector<std::future<absl::StatusOr<std::string>>> calls;
  calls.reserve(count);
  for (int i = 0; i < count; ++i)
    calls.push_back(std::async(std::launch::async, Ask, channel, device, i));
  std::vector<std::string> digests;
  for (auto& call : calls) {
    ASSIGN_OR_RETURN(digests.emplace_back(), At("the service on " + device, call.get()));
  }
  return digests;
}

}  // namespace

// After a failure, the model and the servers' logs stay in a folder. A further try with other
// settings has a folder of its own.
Findings CheckServices(const Subject& subject) {
  const std::filesystem::path folder =
      subject.folder /
      fmt::format("services-{}-{:.6}", NameOf(subject.precision), Sha256Hex(subject.tuning));
  std::error_code reported_when_writing;
  std::filesystem::remove_all(folder, reported_when_writing);
  ASSIGN_OR_RETURN(const SyntheticModel model, SyntheticModel::OfModelType("qwen3", subject.scale));
  RETURN_IF_ERROR(WriteModel(model, folder / "model"));
  ASSIGN_OR_RETURN(const auto grammar,
                   ServerProcess::Start({subject.programs.grammar}, folder / "grammar.log"));
  const auto start = [&](const std::string& device, const std::string& tuning) {
    return ServerProcess::Start(
        {subject.programs.compute, "--model", folder / "model", "--grammar-service",
         grammar->address(), "--device", device, "--precision",
         std::string(NameOf(subject.precision)), "--gpu-tuning", tuning, "--max-model-len", "256"},
        folder / (device + ".log"));
  };
  ASSIGN_OR_RETURN(const auto cpu, start("cpu", " "));
  ASSIGN_OR_RETURN(const auto gpu, start("cuda", subject.tuning));
  const int count = subject.scale == Scale::kReal ? 32 : 3;
  ASSIGN_OR_RETURN(const auto expected, AskAll(*cpu, "cpu", count));
  ASSIGN_OR_RETURN(const auto digests, AskAll(*gpu, "cuda", count));
  for (int i = 0; i < count; ++i)
    RETURN_IF_ERROR(At(fmt::format("request {}", i), CompareDigests(digests[i], expected[i])));
  std::filesystem::remove_all(folder, reported_when_writing);
  return json::object{{"requests", count}};
}

}  // namespace lockstep::compute
