#include "compute_service/server/grammar_client.h"

#include <atomic>
#include <condition_variable>
#include <optional>
#include <utility>

#include "common/rpc/program.h"
#include "compute_service/server/grammar_stream.h"

namespace lockstep::compute {
namespace {

namespace v1 = grammar::v1;
using Reply = absl::StatusOr<GrammarStream::Reply>;

// A busy replica may drop a vocabulary between taking it and the next open.
constexpr int kMaxOpenAttemptCount = 4;

// What each operation of one session needs.
struct SessionSpec {
  v1::Operation NewOperation() const {
    v1::Operation operation;
    operation.set_session_id(id);
    *operation.mutable_want() = want;
    return operation;
  }

  // It is right at any time, even while the session opens or after it has closed.
  v1::Operation NewClose() const {
    v1::Operation operation;
    operation.set_session_id(id);
    operation.mutable_close()->set_abandon(true);
    return operation;
  }

  absl::Status Timeout() const {
    return Unavailable("{} did not answer within {} s (see --grammar-timeout)", peer_name,
                       timeout_seconds);
  }

  uint64_t id;
  v1::StateParts want;
  std::string peer_name;
  double timeout_seconds;
};

absl::StatusOr<MaskState> StateOf(const Reply& reply, bool has_ending) {
  RETURN_IF_ERROR(reply.status());
  if (reply->mask == nullptr) return absl::InternalError("the grammar service sent no mask");
  const auto& sizes = reply->state->sentence_sizes_bytes();
  MaskState state = {.mask = reply->mask, .sentence_sizes_bytes = {sizes.begin(), sizes.end()}};
  if (has_ending && !reply->state->is_ending_unknown()) {
    const auto& ending = reply->state->ending_token_ids();
    state.ending.emplace(ending.begin(), ending.end());
  }
  return state;
}

class RemoteMaskSource final : public MaskSource {
 public:
  RemoteMaskSource(std::shared_ptr<GrammarStream> stream, SessionSpec spec, MaskState first)
      : stream_(std::move(stream)), spec_(std::move(spec)) {
    mailbox_->state = std::move(first);
  }

  ~RemoteMaskSource() override { stream_->Send(spec_.NewClose(), nullptr); }

  void Advance(TokenId token) override {
    std::unique_lock lock(mailbox_->mutex);
    mailbox_->state.reset();
    lock.unlock();
    deadline_ = Clock::now() + DurationOf(spec_.timeout_seconds);
    v1::Operation operation = spec_.NewOperation();
    operation.mutable_advance()->set_position(position_++);
    operation.mutable_advance()->add_token_ids(token);
    stream_->Send(std::move(operation),
                  [mailbox = mailbox_, has_ending = spec_.want.ending()](const Reply& reply) {
                    const std::scoped_lock arriving(mailbox->mutex);
                    if (!mailbox->state)
                      mailbox->state = At("constraint", StateOf(reply, has_ending));
                    mailbox->filled.notify_one();
                  });
  }

  // Should it fail, so does the next advance, which names its position.
  void TakeBack() override {
    v1::Operation operation;
    operation.set_session_id(spec_.id);
    operation.mutable_roll_back()->set_position(--position_);
    stream_->Send(std::move(operation), nullptr);
  }

  std::optional<absl::StatusOr<MaskState>> Await(std::chrono::microseconds timeout) override {
    std::unique_lock lock(mailbox_->mutex);
    const Clock::time_point now = Clock::now();
    if (!mailbox_->state && timeout.count() > 0) {
      const auto left = std::chrono::ceil<std::chrono::microseconds>(deadline_ - now);
      mailbox_->filled.wait_for(lock, std::min(timeout, left),
                                [&] { return mailbox_->state.has_value(); });
    }
    if (!mailbox_->state && Clock::now() >= deadline_) mailbox_->state = spec_.Timeout();
    return mailbox_->state;
  }

 private:
  // Shared with the reply, which may come after the source is gone.
  struct Mailbox {
    std::mutex mutex;
    std::condition_variable filled;
    std::optional<absl::StatusOr<MaskState>> state;
  };

  const std::shared_ptr<GrammarStream> stream_;
  const SessionSpec spec_;
  const std::shared_ptr<Mailbox> mailbox_ = std::make_shared<Mailbox>();
  int position_ = 0;
  Clock::time_point deadline_;
};

}  // namespace

// A stream, and the sending of the vocabulary on it.
class GrammarClient::Link : public std::enable_shared_from_this<Link> {
 public:
  using OnSent = std::function<void(const absl::Status&)>;

  Link(const GrammarPeer& peer, std::shared_ptr<const Vocabulary> vocabulary)
      : vocabulary_(std::move(vocabulary)),
        stream_(GrammarStream::Start(peer.channel, peer.name, vocabulary_->token_count())) {}

  const std::shared_ptr<GrammarStream>& stream() const { return stream_; }
  const std::string& vocabulary_hash() const { return vocabulary_->hash(); }

  // Calls that overlap share one upload.
  void SendVocabulary(OnSent on_sent) {
    std::unique_lock lock(mutex_);
    waiters_.push_back(std::move(on_sent));
    if (waiters_.size() > 1) return;
    lock.unlock();
    v1::Operation operation;
    *operation.mutable_put_vocabulary() = EncodeVocabulary(*vocabulary_);
    stream_->Send(std::move(operation), [self = shared_from_this()](const Reply& reply) {
      std::unique_lock answering(self->mutex_);
      const std::vector<OnSent> waiters = std::exchange(self->waiters_, {});
      answering.unlock();
      for (const OnSent& waiter : waiters) waiter(reply.status());
    });
  }

 private:
  const std::shared_ptr<const Vocabulary> vocabulary_;
  const std::shared_ptr<GrammarStream> stream_;
  std::mutex mutex_;
  std::vector<OnSent> waiters_;
};

// One session on its way to being open: it names its grammar and vocabulary, and sends whichever
// the service lacks. Only giving up runs beside its steps.
class GrammarClient::Opening : public std::enable_shared_from_this<Opening> {
 public:
  Opening(std::shared_ptr<Link> link, SessionSpec spec, v1::Grammar grammar, OnOpened on_opened)
      : link_(std::move(link)),
        spec_(std::move(spec)),
        grammar_(std::move(grammar)),
        on_opened_(std::move(on_opened)) {}

  void GiveUpOn(const std::stop_token& stop) {
    on_stop_.emplace(stop, [weak = weak_from_this()] {
      if (const auto self = weak.lock()) self->GiveUp(absl::CancelledError());
    });
  }

  void Attempt() {
    if (is_given_up_) return;
    v1::Operation operation = spec_.NewOperation();
    v1::Open& open = *operation.mutable_open();
    open.set_vocabulary_hash(link_->vocabulary_hash());
    if (is_grammar_missing_) {
      *open.mutable_grammar() = grammar_;
    } else {
      open.set_grammar_hash(GrammarHash(grammar_));
    }
    link_->stream()->Send(std::move(operation), [self = shared_from_this()](const Reply& reply) {
      self->OnReply(reply);
    });
    // GiveUp's own close may have gone out just before this open.
    if (is_given_up_) link_->stream()->Send(spec_.NewClose(), nullptr);
  }

  void TimeOut() { GiveUp(spec_.Timeout()); }

 private:
  void OnReply(const Reply& reply) {
    if (reply.ok() && reply->result->has_missing()) return Supply(reply->result->missing());
    absl::StatusOr<MaskState> state = StateOf(reply, spec_.want.ending());
    if (!state.ok()) return End(state.status());
    const auto& left_out = reply->result->opened().report().left_out();
    End(OpenedSession{
        .masks = std::make_unique<RemoteMaskSource>(link_->stream(), spec_, *std::move(state)),
        .left_out = {left_out.begin(), left_out.end()}});
  }

  void Supply(const v1::Missing& missing) {
    if (++attempt_count_ == kMaxOpenAttemptCount) {
      return End(Unavailable("{} keeps dropping the vocabulary (see its --max-vocabularies)",
                             spec_.peer_name));
    }
    is_grammar_missing_ |= missing.grammar();
    if (!missing.vocabulary()) return Attempt();
    link_->SendVocabulary([self = shared_from_this()](const absl::Status& status) {
      status.ok() ? self->Attempt() : self->End(status);
    });
  }

  void GiveUp(const absl::Status& reason) {
    const OnOpened on_opened = TakeCallback();
    if (!on_opened) return;
    is_given_up_ = true;
    link_->stream()->Send(spec_.NewClose(), nullptr);
    on_opened(reason);
  }

  // The first call wins. A session that opens too late closes as it is dropped.
  void End(absl::StatusOr<OpenedSession> session) {
    if (const OnOpened on_opened = TakeCallback()) on_opened(std::move(session));
  }

  OnOpened TakeCallback() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(on_opened_, nullptr);
  }

  const std::shared_ptr<Link> link_;
  const SessionSpec spec_;
  const v1::Grammar grammar_;
  bool is_grammar_missing_ = false;
  int attempt_count_ = 0;
  std::mutex mutex_;
  OnOpened on_opened_;
  std::atomic<bool> is_given_up_ = false;
  std::optional<std::stop_callback<std::function<void()>>> on_stop_;
};

GrammarClient::GrammarClient(GrammarPeer peer, std::shared_ptr<const Vocabulary> vocabulary,
                             double timeout_seconds, WorkerPool& timers)
    : peer_(std::move(peer)),
      vocabulary_(std::move(vocabulary)),
      timeout_seconds_(timeout_seconds),
      timers_(timers) {}

GrammarClient::~GrammarClient() {
  if (link_ != nullptr) link_->stream()->Close();
}

void GrammarClient::Open(v1::Grammar grammar, Extras extras, const std::stop_token& stop,
                         OnOpened on_opened) {
  SessionSpec spec = {.peer_name = peer_.name, .timeout_seconds = timeout_seconds_};
  spec.want.set_mask(true);
  spec.want.set_sentence_sizes(extras.sentence_sizes);
  spec.want.set_ending(extras.ending);

  std::unique_lock lock(mutex_);
  if (link_ != nullptr && link_->stream()->IsBroken()) std::exchange(link_, {})->stream()->Close();
  if (link_ == nullptr) link_ = std::make_shared<Link>(peer_, vocabulary_);
  spec.id = ++last_session_id_;
  const auto opening =
      std::make_shared<Opening>(link_, std::move(spec), std::move(grammar), std::move(on_opened));
  lock.unlock();

  timers_.PostAfter(DurationOf(timeout_seconds_), [weak = std::weak_ptr(opening)] {
    if (const auto late = weak.lock()) late->TimeOut();
  });
  opening->GiveUpOn(stop);
  opening->Attempt();
}

}  // namespace lockstep::compute
