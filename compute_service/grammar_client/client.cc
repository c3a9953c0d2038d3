#include "compute_service/grammar_client/client.h"

#include "compute_service/grammar_client/session.h"

namespace lockstep::compute {
namespace {

// Pending replies keep a GrammarSession alive, so this wrapper closes the session explicitly when
// the engine drops it.
class RemoteMaskSource final : public MaskSource {
 public:
  explicit RemoteMaskSource(std::shared_ptr<GrammarSession> session)
      : session_(std::move(session)) {}
  ~RemoteMaskSource() override { session_->Close(); }

  void Advance(TokenId token) override { session_->Advance(token); }
  void Rollback() override { session_->Rollback(); }
  void PrefetchMasks(std::span<const TokenId> tokens) override { session_->PrefetchMasks(tokens); }
  std::vector<std::shared_ptr<const TokenMask>> PrefetchedMasks() override {
    return session_->PrefetchedMasks();
  }
  std::optional<absl::StatusOr<MaskState>> Await(std::chrono::microseconds timeout) override {
    return session_->Await(timeout);
  }

 private:
  const std::shared_ptr<GrammarSession> session_;
};

}  // namespace

GrammarClient::GrammarClient(GrammarPeer peer, std::shared_ptr<const Vocabulary> vocabulary,
                             double timeout_seconds, WorkerPool& timers,
                             std::function<void()> on_rebuilt)
    : peer_name_(peer.name),
      timeout_seconds_(timeout_seconds),
      timers_(timers),
      on_rebuilt_(std::move(on_rebuilt)),
      links_(std::make_shared<GrammarLinks>(std::move(peer), std::move(vocabulary))) {}

GrammarClient::~GrammarClient() { links_->Close(); }

void GrammarClient::Open(grammar::v1::Grammar grammar, SessionOptions options,
                         const std::stop_token& stop, OnOpened on_opened) {
  GrammarSession::Spec spec = {.grammar = std::move(grammar),
                               .strips_leading_space = options.strips_leading_space,
                               .peer_name = peer_name_,
                               .timeout_seconds = timeout_seconds_,
                               .on_rebuilt = on_rebuilt_};
  spec.want.set_mask(true);
  spec.want.set_sentence_sizes(options.sentence_sizes);
  spec.want.set_ending(options.ending);
  spec.want.set_abridge_ending(options.ending);
  spec.want.set_ending_start(options.ending_start);
  spec.want.set_forced_bytes(options.forced_bytes);
  const auto session = std::make_shared<GrammarSession>(std::move(spec), links_, timers_);
  session->Open(stop, [weak = std::weak_ptr(session), done = std::move(on_opened)](
                          absl::StatusOr<grammar::v1::CompileReport> report) {
    if (!report.ok()) return done(report.status());
    done(OpenedSession{std::make_unique<RemoteMaskSource>(weak.lock()), *std::move(report)});
  });
}

}  // namespace lockstep::compute
