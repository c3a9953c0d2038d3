// Replicas of the real grammar service, which a GrammarClient reaches without gRPC.

#pragma once

#include <future>
#include <memory>
#include <mutex>
#include <vector>

#include "common/program/worker_pool.h"
#include "compute_service/grammar_client/channel.h"
#include "grammar_service/server/translate.h"
#include "grammar_service/session/session_table.h"

namespace lockstep::compute {

// It must outlive the client. Every call goes to the one replica that is up, if there is one.
class Replicas final : public GrammarChannel {
 public:
  Replicas() { Restart(); }
  ~Replicas() override { network_.Stop(); }

  // Ends the replica's calls, and with them its sessions.
  void Stop() {
    Wait([this] {
      host_ = nullptr;
      for (const std::shared_ptr<Connection>& connection : std::exchange(connections_, {})) {
        connection->End(Unavailable("the replica has stopped"));
      }
    });
  }

  // Starts a replica that has no vocabulary, grammar or session.
  void Restart() {
    Stop();
    Wait([this] { host_ = &hosts_.emplace_back(std::make_unique<Host>())->sessions; });
  }

  int OpenSessionCount() {
    int count = 0;
    Wait([&] { count = host_->session_permits.running_count(); });
    return count;
  }

  std::unique_ptr<GrammarCall> NewCall(GrammarCall::Listener& listener) override {
    return std::make_unique<Call>(*this, listener);
  }

 private:
  struct Host {
    Metrics metrics;
    grammar::SessionHost sessions{{}, metrics};
  };

  // Only the network's thread uses it.
  struct Connection {
    Connection(WorkerPool& thread, GrammarCall::Listener& client)
        : network(&thread), listener(&client) {}

    void Deliver() {
      if (table == nullptr) return;
      grammar::v1::RunSessionsResponse response;
      for (const grammar::Result& result : table->TakeResults())
        *response.add_results() = grammar::ToProto(result, masks);
      masks.Retire(response);
      if (!listener->OnResponse(response)) End(absl::CancelledError());
    }

    // As in gRPC, a write that has begun is answered before the call is done.
    void End(const absl::Status& status) {
      if (std::exchange(has_ended, true)) return;
      table = nullptr;
      listener->OnResponsesEnded();
      network->Post([own = listener, status] { own->OnDone(status); });
    }

    WorkerPool* network;
    GrammarCall::Listener* listener;
    std::shared_ptr<grammar::SessionTable> table;
    MaskEncoder masks{1 << 20};
    bool has_ended = false;
  };

  class Call final : public GrammarCall {
   public:
    Call(Replicas& replicas, Listener& listener)
        : replicas_(replicas),
          connection_(std::make_shared<Connection>(replicas.network_, listener)) {}

    void Start() override {
      replicas_.network_.Post([&replicas = replicas_, own = connection_] {
        if (replicas.host_ == nullptr) return own->End(Unavailable("no replica is up"));
        replicas.connections_.push_back(own);
        own->table =
            grammar::SessionTable::Create(*replicas.host_, [&replicas, weak = std::weak_ptr(own)] {
              replicas.network_.Post([weak] {
                if (const auto connection = weak.lock()) connection->Deliver();
              });
            });
      });
    }

    void Write(const grammar::v1::RunSessionsRequest& request) override {
      replicas_.network_.Post([own = connection_, &request] {
        if (own->has_ended) return own->listener->OnWriteDone(false);
        for (const auto& operation : request.operations())
          own->table->Submit(grammar::FromProto(operation));
        own->listener->OnWriteDone(true);
      });
    }

    void Cancel() override {
      replicas_.network_.Post([own = connection_] { own->End(absl::CancelledError()); });
    }

   private:
    Replicas& replicas_;
    const std::shared_ptr<Connection> connection_;
  };

  void Wait(const std::function<void()>& task) {
    const auto done = std::make_shared<std::promise<void>>();
    network_.Post([&task, done] {
      task();
      done->set_value();
    });
    done->get_future().wait();
  }

  WorkerPool network_{1};
  std::vector<std::unique_ptr<Host>> hosts_;
  grammar::SessionHost* host_ = nullptr;
  std::vector<std::shared_ptr<Connection>> connections_;
};

}  // namespace lockstep::compute
