#include "grammar_service/server/service.h"

#include <mutex>
#include <stop_token>

#include "common/rpc/grpc_status.h"
#include "grammar_service/server/translate.h"
#include "grammar_service/session/session_table.h"
#include "lockstep/grammar/v1/grammar.grpc.pb.h"

namespace lockstep::grammar {
namespace {

// Moves messages between one stream and its table. It owns itself until gRPC is done with it.
class StreamReactor final
    : public grpc::ServerBidiReactor<v1::RunSessionsRequest, v1::RunSessionsResponse> {
 public:
  static StreamReactor* Start(SessionHost& host, const absl::Status& refusal) {
    const auto reactor = std::make_shared<StreamReactor>(host.options);
    reactor->self_ = reactor;
    reactor->table_ = SessionTable::Create(host, [weak = std::weak_ptr(reactor)] {
      if (const auto self = weak.lock()) self->Update([] {});
    });
    reactor->Fail(refusal);  // OK changes nothing, and starts the first read.
    return reactor.get();
  }

  explicit StreamReactor(const ServiceOptions& options)
      : max_operation_count_(options.max_operation_count),
        masks_(options.stream_buffer_size_bytes) {}

  void OnReadDone(bool ok) override {
    if (!ok) return Update([&] { has_input_ended_ = true; });
    if (request_.operations_size() > max_operation_count_) {
      return Fail(InvalidArgument(
          "a message of {} operations is past the limit of {} (see --max-operations)",
          request_.operations_size(), max_operation_count_));
    }
    for (const v1::Operation& operation : request_.operations()) {
      table_->Submit(FromProto(operation));
    }
    request_ = {};  // Clear would keep the memory of a vocabulary.
    Update([&] { is_reading_ = false; });
  }

  void OnWriteDone(bool ok) override {
    Update([&] {
      is_writing_ = false;
      if (!ok) failure_.Update(absl::CancelledError());
    });
  }

  void OnCancel() override { Fail(absl::CancelledError()); }

  void OnDone() override { self_ = nullptr; }

 private:
  void Fail(const absl::Status& status) {
    Update([&] { failure_.Update(status); });
  }

  // Makes a change, then starts whatever it allows. gRPC never runs a reaction within these calls,
  // and making them under the lock keeps them from following Finish.
  template <typename Change>
  void Update(Change change) {
    const std::scoped_lock lock(mutex_);
    change();
    if (has_finished_) return;
    if (failure_.ok() && !is_writing_) WriteResults();
    if (failure_.ok() && !is_reading_ && table_->HasRoom()) {
      is_reading_ = true;
      StartRead(&request_);
    }
    if (!is_writing_ && (!failure_.ok() || (has_input_ended_ && table_->IsIdle()))) {
      has_finished_ = true;
      Finish(ToGrpc(failure_));
    }
  }

  void WriteResults() {
    const std::vector<Result> results = table_->TakeResults();
    if (results.empty()) return;
    response_.Clear();
    for (const Result& result : results) *response_.add_results() = ToProto(result, masks_);
    masks_.Retire(response_);
    is_writing_ = true;
    StartWrite(&response_);
  }

  const int max_operation_count_;
  std::shared_ptr<StreamReactor> self_;
  std::shared_ptr<SessionTable> table_;
  v1::RunSessionsRequest request_;

  std::mutex mutex_;
  MaskEncoder masks_;
  v1::RunSessionsResponse response_;
  bool is_reading_ = false;  // Stays set once no more is to be read.
  bool is_writing_ = false;
  bool has_input_ended_ = false;
  bool has_finished_ = false;
  absl::Status failure_;
};

// Turns the end of a call, by a cancel or its deadline, into a stop request. It owns itself until
// gRPC is done with it.
class CompileReactor final : public grpc::ServerUnaryReactor {
 public:
  std::stop_token stop_token() const { return stop_.get_token(); }

 private:
  void OnCancel() override { stop_.request_stop(); }
  void OnDone() override { delete this; }

  std::stop_source stop_;
};

class Service final : public HostedService, private v1::GrammarService::CallbackService {
 public:
  Service(const ServiceOptions& options, Metrics& metrics) : host_(options, metrics) {}

  grpc::Service& handlers() override { return *this; }
  std::string name() const override { return v1::GrammarService::service_full_name(); }
  bool Drain(std::chrono::steady_clock::time_point deadline) override {
    return host_.session_permits.Drain(deadline);
  }

 private:
  StreamReactor* RunSessions(grpc::CallbackServerContext* context) override {
    return StreamReactor::Start(host_, Authenticate(*context));
  }

  grpc::ServerUnaryReactor* Compile(grpc::CallbackServerContext* context,
                                    const v1::CompileRequest* request,
                                    v1::CompileResponse* response) override {
    auto* reactor = new CompileReactor();
    const auto start = [&]() -> absl::Status {
      RETURN_IF_ERROR(Authenticate(*context));
      ASSIGN_OR_RETURN(const Semaphore::Permit permit, host_.session_permits.Acquire());
      ASSIGN_OR_RETURN(ConstraintSource source, FromProto(request->grammar()));
      const std::string hash = GrammarHash(request->grammar());
      host_.store.PutGrammar(
          hash, std::move(source),
          [permit, hash, reactor, response](const GrammarStore::GrammarResult& grammar) {
            if (grammar.ok()) *response->mutable_report() = ToProto((*grammar)->report(), hash);
            reactor->Finish(ToGrpc(grammar.status()));
          },
          reactor->stop_token());
      return absl::OkStatus();
    };
    if (const absl::Status status = start(); !status.ok()) reactor->Finish(ToGrpc(status));
    return reactor;
  }

  SessionHost host_;
};

}  // namespace

std::unique_ptr<HostedService> CreateService(const ServiceOptions& options, Metrics& metrics) {
  return std::make_unique<Service>(options, metrics);
}

}  // namespace lockstep::grammar
