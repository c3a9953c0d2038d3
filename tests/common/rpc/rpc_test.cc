#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>

#include <future>
#include <random>
#include <set>
#include <thread>

#include "common/base/utf8.h"
#include "common/program/address.h"
#include "common/program/semaphore.h"
#include "common/rpc/channel.h"
#include "common/rpc/grammar_wire.h"
#include "common/rpc/grpc_status.h"
#include "tests/support/status_matchers.h"

namespace lockstep {
namespace {

namespace v1 = grammar::v1;
using testing::HasSubstr;

TEST(ChannelTest, MayBeDestroyedByTheCallbackOfItsLastCall) {
  struct Call {
    grpc::GenericStub stub{Connect("unix:/nonexistent/lockstep", {}).value()};
    grpc::ClientContext context;
    grpc::ByteBuffer request{nullptr, 0};
    grpc::ByteBuffer response;
  };
  for (int round = 0; round < 20; ++round) {
    auto call = std::make_unique<Call>();
    std::promise<void> started;
    const auto ended = std::make_shared<std::promise<grpc::StatusCode>>();
    call->stub.UnaryCall(&call->context, "/Service/Method", {}, &call->request, &call->response,
                         [&, ended](const grpc::Status& status) {
                           started.get_future().wait();
                           call = nullptr;
                           ended->set_value(status.error_code());
                         });
    started.set_value();
    EXPECT_EQ(ended->get_future().get(), grpc::StatusCode::UNAVAILABLE);
  }
}

TEST(AddressTest, MeansLoopbackUnlessAHostIsNamed) {
  for (const auto& [text, meaning] : {std::pair("80", "127.0.0.1:80"),
                                      {":0", "127.0.0.1:0"},
                                      {"localhost:1", "127.0.0.1:1"},
                                      {"0.0.0.0:65535", "0.0.0.0:65535"},
                                      {"[::1]:9", "[::1]:9"}}) {
    ASSERT_OK_AND_ASSIGN(const Address address, Address::Parse(text));
    EXPECT_EQ(address.ToString(), meaning);
  }
  for (const char* text : {"", "host", "a:", "a:65536", "a:-1", "a:80s", "::1:9", "a:1,b:2"}) {
    EXPECT_THAT(ErrorOf(Address::Parse(text)), HasSubstr("is not HOST:PORT")) << text;
  }
}

TEST(SemaphoreTest, AdmitsUpToItsLimitAndDrainsWhenTheLastPermitGoes) {
  using std::chrono::steady_clock;
  Semaphore semaphore(1, "jobs", "--max-jobs");
  ASSERT_OK(semaphore.Acquire());
  ASSERT_OK_AND_ASSIGN(Semaphore::Permit permit, semaphore.Acquire());
  EXPECT_TRUE(absl::IsResourceExhausted(semaphore.Acquire().status()));
  EXPECT_FALSE(semaphore.Drain(steady_clock::now()));
  const std::jthread worker([&] { permit = nullptr; });
  EXPECT_TRUE(semaphore.Drain(steady_clock::now() + std::chrono::minutes(5)));
  EXPECT_TRUE(absl::IsUnavailable(semaphore.Acquire().status()));
}

TEST(GrpcStatusTest, KeepsTheCodeAndSendsAShortValidMessage) {
  std::string message = "\xFF";
  for (int i = 0; i < 9000; ++i) message += "é";
  const absl::Status sent = FromGrpc(ToGrpc(NotFound("{}", message)));
  EXPECT_TRUE(absl::IsNotFound(sent));
  EXPECT_LT(Message(sent).size() * 3, 8192);
  EXPECT_OK(CheckUtf8(Message(sent)));
  EXPECT_OK(FromGrpc(ToGrpc(absl::OkStatus())));
}

TEST(GrammarWireTest, AVocabularyKeepsItsHash) {
  const std::vector<Vocabulary::Token> tokens = {{std::string("\0\xFF", 2)},
                                                 {"<s>", TokenKind::kSpecial},
                                                 {"", TokenKind::kUnused},
                                                 {"</s>", TokenKind::kEnd}};
  ASSERT_OK_AND_ASSIGN(const auto sent, Vocabulary::Create(tokens));
  ASSERT_OK_AND_ASSIGN(const auto decoded, DecodeVocabulary(EncodeVocabulary(*sent)));
  ASSERT_OK_AND_ASSIGN(const auto received, Vocabulary::Create(decoded));
  EXPECT_EQ(received->hash(), sent->hash());
}

TEST(GrammarWireTest, RandomMasksArriveWholeAndNoIdIsUsedTwice) {
  constexpr int kTokenCount = 1000;
  std::mt19937 random(1);
  std::vector<TokenMask> masks(20, TokenMask(kTokenCount));
  for (int count = 0; TokenMask& mask : masks) {
    for (int i = 0; i < count * count; ++i) mask.Allow(random() % kTokenCount);
    ++count;
  }
  MaskEncoder encoder(/*max_size_bytes=*/2000);
  MaskDecoder decoder(kTokenCount);
  std::set<int> forms;
  std::set<uint64_t> live_ids;
  uint64_t last_id = 0;
  for (int round = 0; round < 200; ++round) {
    for (int count = random() % 12; count > 0; --count) {
      const TokenMask& mask = masks[random() % masks.size()];
      v1::Mask message;
      encoder.Encode(std::make_shared<TokenMask>(mask), message);
      forms.insert(message.tokens_case());
      if (message.tokens_case() != v1::Mask::TOKENS_NOT_SET) {
        ASSERT_GT(message.id(), std::exchange(last_id, message.id()));
        live_ids.insert(message.id());
      }
      ASSERT_OK_AND_ASSIGN(const auto decoded, decoder.Decode(message));
      ASSERT_EQ(*decoded, mask);
    }
    v1::RunSessionsResponse response;
    encoder.Retire(response);
    decoder.Retire(response);
    for (const uint64_t id : response.retired_mask_ids()) ASSERT_EQ(live_ids.erase(id), 1);
    ASSERT_LE(live_ids.size() * masks[0].words().size_bytes(), 2000);
  }
  EXPECT_EQ(forms.size(), 3);
}

TEST(GrammarWireTest, AMalformedMaskIsRefused) {
  MaskDecoder decoder(33);
  v1::Mask message;
  EXPECT_THAT(ErrorOf(decoder.Decode(message)), HasSubstr("never sent"));
  message.mutable_sparse()->add_ids(33);
  EXPECT_THAT(ErrorOf(decoder.Decode(message)), HasSubstr("another width"));
  message.set_token_count(33);
  EXPECT_THAT(ErrorOf(decoder.Decode(message)), HasSubstr("unknown token"));
  message.set_dense(std::string(4, '\xFF'));
  EXPECT_THAT(ErrorOf(decoder.Decode(message)), HasSubstr("another size"));
  message.set_dense(std::string(8, '\xFF'));
  EXPECT_THAT(ErrorOf(decoder.Decode(message)), HasSubstr("past the last"));
}

}  // namespace
}  // namespace lockstep
