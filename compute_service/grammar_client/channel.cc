#include "compute_service/grammar_client/channel.h"

#include <grpcpp/grpcpp.h>

#include "lockstep/grammar/v1/grammar.grpc.pb.h"

namespace lockstep::compute {
namespace {

class GrpcCall final : public GrammarCall,
                       private grpc::ClientBidiReactor<grammar::v1::RunSessionsRequest,
                                                       grammar::v1::RunSessionsResponse> {
 public:
  GrpcCall(const std::shared_ptr<grpc::Channel>& channel, Listener& listener)
      : listener_(listener) {
    grammar::v1::GrammarService::Stub(channel).async()->RunSessions(&context_, this);
  }

  void Start() override {
    // Writes start outside of reactions, so the call is held until a read fails.
    AddHold();
    StartRead(&response_);
    StartCall();
  }

  void Write(const grammar::v1::RunSessionsRequest& request) override { StartWrite(&request); }
  void Cancel() override { context_.TryCancel(); }

 private:
  void OnReadDone(bool ok) override {
    if (ok && listener_.OnResponse(response_)) return StartRead(&response_);
    if (ok) Cancel();
    listener_.OnResponsesEnded();
    RemoveHold();
  }

  void OnWriteDone(bool ok) override { listener_.OnWriteDone(ok); }

  void OnDone(const grpc::Status& status) override {
    listener_.OnDone({static_cast<absl::StatusCode>(status.error_code()), status.error_message()});
  }

  Listener& listener_;
  grpc::ClientContext context_;
  grammar::v1::RunSessionsResponse response_;
};

class GrpcChannel final : public GrammarChannel {
 public:
  explicit GrpcChannel(std::shared_ptr<grpc::Channel> channel) : channel_(std::move(channel)) {}

  std::unique_ptr<GrammarCall> NewCall(GrammarCall::Listener& listener) override {
    return std::make_unique<GrpcCall>(channel_, listener);
  }

 private:
  const std::shared_ptr<grpc::Channel> channel_;
};

}  // namespace

std::shared_ptr<GrammarChannel> GrammarChannel::OverGrpc(std::shared_ptr<grpc::Channel> channel) {
  return std::make_shared<GrpcChannel>(std::move(channel));
}

}  // namespace lockstep::compute
