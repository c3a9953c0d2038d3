// Whole requests on the tiny model and the real grammar engine, without a transport.

#include "compute_service/api/generator.h"

#include <thread>

#include "common/base/json_access.h"
#include "compute_service/api/reply.h"
#include "tests/compute_service/grammar_client/replicas.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tiny_model.h"

namespace lockstep::compute {
namespace {

// A token for each byte, and an end token.
void WriteByteTokenizer(const TemporaryFolder& folder) {
  json::object vocabulary;
  for (int byte = 0; byte < 256; ++byte) vocabulary[fmt::format("<0x{:02X}>", byte)] = byte;
  folder.Write("tokenizer.json", fmt::format(R"({{
      "added_tokens": [{{"id": 256, "content": "<end>", "special": true}}],
      "model": {{"type": "BPE", "byte_fallback": true, "merges": [], "vocab": {}}}}})",
                                             WriteJson(vocabulary)));
  folder.Write("tokenizer_config.json", R"({"eos_token": "<end>",
      "chat_template": "{% for m in messages %}{{ m.role }}:{{ m.content }};{% endfor %}"})");
}

class RecordingSink final : public ResponseSink {
 public:
  void OnOutput(int sample_index, const v1::Output& part) override {
    Append(part, *samples[sample_index].mutable_output());
    output_thread = std::this_thread::get_id();
  }
  void OnSummary(v1::Summary summary) override {
    samples[static_cast<int>(summary.sample_index())].mutable_summary()->Swap(&summary);
    summary_thread = std::this_thread::get_id();
  }
  void OnFinish(const absl::Status& status) override { promise_.set_value(status); }

  // The other members may be read once this has returned.
  const absl::Status& Wait() const { return future_.get(); }

  std::map<int, v1::Sample> samples;
  std::thread::id output_thread;
  std::thread::id summary_thread;

 private:
  std::promise<absl::Status> promise_;
  std::shared_future<absl::Status> future_ = promise_.get_future();
};

class GeneratorTest : public testing::Test {
 protected:
  void SetUp() override {
    const TemporaryFolder folder;
    TinyModel().WriteTo(folder);
    WriteByteTokenizer(folder);
    ASSERT_OK_AND_ASSIGN(ServedModel model,
                         ServedModel::Load({.model = folder.path().string(),
                                            .engine = {.device = "cpu",
                                                       .thread_count = 1,
                                                       .max_batch_count = 4,
                                                       .max_waiting_count = 12}}));
    generator_.emplace(std::move(model), GrammarPeer{replicas_}, 300, server_metrics_);
  }

  static v1::Generation Letters(uint64_t seed) {
    v1::Generation generation;
    generation.mutable_prompt()->set_text("Letters:");
    generation.mutable_constraint()->set_regex("[a-z]{12}");
    generation.set_temperature(1);
    generation.set_seed(seed);
    return generation;
  }

  std::shared_ptr<RecordingSink> Start(const v1::Generation& generation) {
    auto sink = std::make_shared<RecordingSink>();
    cancels_.push_back(generator_->Generate(generation, "", sink));
    return sink;
  }

  const std::shared_ptr<Replicas> replicas_ = std::make_shared<Replicas>();
  Metrics metrics_;
  const ServerMetrics server_metrics_{metrics_, [] { return EngineCounters(); }};
  std::optional<Generator> generator_;
  std::vector<Generator::Cancel> cancels_;
};

TEST_F(GeneratorTest, ConcurrentSamplesEqualThoseMadeAlone) {
  std::vector<std::shared_ptr<RecordingSink>> sinks;
  for (uint64_t seed = 0; seed < 4; ++seed) {
    v1::Generation generation = Letters(seed);
    generation.set_n(3);
    generation.set_receipt(seed % 2 == 0);
    sinks.push_back(Start(generation));
  }
  replicas_->Restart();
  for (uint64_t seed = 0; seed < 4; ++seed) {
    ASSERT_OK(sinks[seed]->Wait());
    v1::Generation generation = Letters(seed);
    generation.set_sample_index(2);
    const auto alone = Start(generation);
    ASSERT_OK(alone->Wait());
    EXPECT_THAT(alone->samples.at(2).output().text(), testing::MatchesRegex("[a-z]{12}"));
    EXPECT_EQ(alone->samples.at(2).summary().digest(),
              sinks[seed]->samples.at(2).summary().digest());
    EXPECT_NE(alone->samples.at(2).summary().digest(),
              sinks[seed]->samples.at(1).summary().digest());
  }
}

TEST_F(GeneratorTest, AReceiptIsWrittenOffTheEnginesThread) {
  v1::Generation generation = Letters(1);
  generation.set_receipt(true);
  const auto sink = Start(generation);
  ASSERT_OK(sink->Wait());
  EXPECT_NE(sink->summary_thread, sink->output_thread);
  const v1::Sample& sample = sink->samples.at(0);
  ASSERT_OK_AND_ASSIGN(const json::value receipt, ParseJson(sample.summary().receipt()));
  EXPECT_EQ(StringOf(Member(receipt, "text")), sample.output().text());
  EXPECT_EQ(StringOf(Member(receipt, "digest")), sample.summary().digest());
}

TEST_F(GeneratorTest, AFullQueueRefusesUntilARequestIsCancelled) {
  replicas_->Stop();
  v1::Generation many = Letters(0);
  many.set_n(generator_->max_sample_count());
  const auto waiting = Start(many);
  EXPECT_TRUE(absl::IsResourceExhausted(Start(Letters(1))->Wait()));
  cancels_.front()();
  EXPECT_TRUE(absl::IsCancelled(waiting->Wait()));
  replicas_->Restart();
  EXPECT_OK(Start(Letters(1))->Wait());
}

TEST_F(GeneratorTest, AFaultInAToolsSchemaIsNamedByTheTool) {
  v1::Generation generation;
  generation.set_max_tokens(1);
  v1::Chat& chat = *generation.mutable_prompt()->mutable_chat();
  v1::Message& message = *chat.add_messages();
  message.set_role("user");
  message.set_content("Hi");
  const auto set_tools = [&](bool is_strict) {
    chat.set_tools_json(
        fmt::format(R"([{{"function": {{"name": "a"}}}}, {{"function": {{"name": "b",
        "strict": {}, "parameters": {{"properties": {{"x": {{"pattern": "("}}}}}}}}}}])",
                    is_strict));
  };
  set_tools(true);
  const absl::Status error = Start(generation)->Wait();
  EXPECT_THAT(ErrorOf(error),
              testing::StartsWith("tools: the parameters of \"b\": #/properties/x/pattern"));
  EXPECT_EQ(FieldOf(error), "tools");

  set_tools(false);
  const auto sink = Start(generation);
  ASSERT_OK(sink->Wait());
  EXPECT_THAT(
      sink->samples.at(0).summary().left_out(),
      testing::ElementsAre(testing::StartsWith("the parameters of \"b\": #/properties/x/pattern")));
}

}  // namespace
}  // namespace lockstep::compute
