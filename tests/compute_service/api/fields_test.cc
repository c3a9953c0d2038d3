// The field table against the proto, and requests on their way from JSON to a receipt and back.

#include <set>

#include "compute_service/api/field_json.h"
#include "compute_service/api/receipt.h"
#include "compute_service/api/request_fields.h"
#include "tests/support/random.h"
#include "tests/support/status_matchers.h"

namespace lockstep::compute {
namespace {

json::object ObjectOf(std::string_view text) { return ParseJson(text).value().as_object(); }

TEST(FieldTable, HasARowForEveryFieldOfTheProtoThatJsonSetsByName) {
  std::multiset<std::string> listed = {"prompt", "constraint", "receipt", "expected_token_ids"};
  for (const RequestField& field : SettingFields()) listed.emplace(field.name);
  std::multiset<std::string> declared;
  const google::protobuf::Descriptor& message = *v1::Generation::descriptor();
  for (int i = 0; i < message.field_count(); ++i) declared.emplace(message.field(i)->name());
  EXPECT_EQ(listed, declared);
}

TEST(FieldTable, RandomSettingsComeBackFromAReceiptAsTheyWereSent) {
  const json::object all = ObjectOf(R"({
      "hide_schema": true, "forced_end": true, "no_forced_end": true, "max_tokens": 0,
      "max_reasoning_tokens": 0, "temperature": 0.7, "top_k": 0, "top_p": 0.9, "min_p": 0.0,
      "seed": 18446744073709551615, "stop": ["a", "b"], "logprobs": 0, "prompt_logprobs": 2,
      "choice_probabilities": true, "sample_index": 3, "min_tokens": 4, "ignore_eos": true,
      "stop_token_ids": [9, 2],
      "logit_bias": {"2": -0.1, "10": 5.0}, "presence_penalty": 0.1, "frequency_penalty": -0.3,
      "repetition_penalty": 1.1})");
  EXPECT_EQ(std::ssize(all),
            std::ranges::count(SettingFields(), true, &RequestField::is_in_receipt));
  for (uint32_t seed = 0; seed < 200; ++seed) {
    Random random(seed);
    json::object sent = {{"prompt", ""}, {"raw", true}};
    for (const auto& member : all) {
      if (random.Between(0, 1) == 0) sent.insert(member);
    }
    v1::Generation generation;
    ASSERT_OK(ReadSettings(sent, generation));
    generation.set_n(2);
    generation.set_cache_salt("secret");
    EXPECT_EQ(WriteJson(RequestOf(generation, generation.sample_index())), WriteJson(sent))
        << "seed " << seed;
  }
}

TEST(FieldTable, TakesTheShortFormsThatClientsSend) {
  v1::Generation generation;
  ASSERT_OK(
      ReadSettings(ObjectOf(R"({"stop": "x", "forced_end": false, "top_k": null})"), generation));
  EXPECT_THAT(generation.stop(), testing::ElementsAre("x"));
  EXPECT_TRUE(generation.no_forced_end());
  EXPECT_FALSE(generation.has_top_k());
}

TEST(FieldTable, AnErrorCarriesTheOutermostField) {
  for (const auto& [request, field, start] : std::vector<std::array<std::string, 3>>{
           {R"({"top_k": "1"})", "top_k", "top_k: expected a whole number"},
           {R"({"stop": [1]})", "stop", "stop: expected a string"},
           {R"({"logit_bias": {"x": 1}})", "logit_bias", "logit_bias: \"x\" is not"},
           {R"({"lenient": true})", "lenient", "lenient: there is no JSON Schema"},
           {R"({"messages": [{"role": 1}]})", "messages", "messages[0]: role: expected"}}) {
    v1::Generation generation;
    absl::Status error = ReadSettings(ObjectOf(request), generation);
    error.Update(ReadSchemaOptions(ObjectOf(request), generation));
    error.Update(ReadConversation(ObjectOf(request), *generation.mutable_prompt()->mutable_chat()));
    EXPECT_THAT(ErrorOf(error), testing::StartsWith(start));
    EXPECT_EQ(FieldOf(At("line 1", error)), field);
  }
}

}  // namespace
}  // namespace lockstep::compute
