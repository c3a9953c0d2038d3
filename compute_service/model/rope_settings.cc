#include "compute_service/model/rope_settings.h"

#include <algorithm>

namespace lockstep::compute {
namespace {

void ReadYarn(ConfigReader& fields, int context_token_count, RopeSpec& rope) {
  rope.scaling = RopeSpec::Scaling::kYarn;
  rope.factor = fields.Positive(
      "factor", static_cast<double>(context_token_count) / rope.original_context_token_count);
  rope.fast_turns = fields.Positive("beta_fast", 32);
  rope.slow_turns = fields.Positive("beta_slow", 1);
  rope.round_ramp = fields.Flag("truncate", true);
  const auto given = [&](std::string_view key) {
    return fields[key].is_number() && fields[key].to_number<double>() != 0;
  };
  const double amplitude = given("mscale") && given("mscale_all_dim")
                               ? YarnAmplitude(rope.factor, fields.Positive("mscale")) /
                                     YarnAmplitude(rope.factor, fields.Positive("mscale_all_dim"))
                               : YarnAmplitude(rope.factor, 1);
  rope.amplitude = fields.Positive("attention_factor", amplitude);
}

}  // namespace

RopeSpec ReadRope(ConfigReader& config, int context_token_count) {
  const std::string_view key =
      MembersOf(config["rope_scaling"]).empty() ? "rope_parameters" : "rope_scaling";
  for (const std::string_view either : {"rope_parameters", "rope_scaling"}) {
    const auto nested = [](const json::key_value_pair& member) {
      return member.value().is_object();
    };
    if (!(config[either].is_null() || config[either].is_object()) ||
        std::ranges::any_of(MembersOf(config[either]), nested)) {
      config.Refuse(either, "one object of settings for all layers");
    }
  }
  ConfigReader fields = config.Within(key);
  for (ConfigReader* each : {&config, &fields}) {
    if (each->Positive("partial_rotary_factor", 1) != 1) each->Refuse("partial_rotary_factor", "1");
  }
  RopeSpec rope = {.theta = fields.Positive("rope_theta", config.Positive("rope_theta", 10000))};
  const std::string_view type_key = fields["rope_type"].is_null() ? "type" : "rope_type";
  const std::string_view type = StringOf(fields[type_key]);
  if (fields[type_key].is_null() || type == "default") return rope;

  constexpr std::string_view kOriginal = "original_max_position_embeddings";
  rope.original_context_token_count =
      config.Count(kOriginal, kMaxContextTokenCount,
                   fields.Count(kOriginal, kMaxContextTokenCount, context_token_count));
  if (type == "linear") {
    rope.scaling = RopeSpec::Scaling::kLinear;
    rope.factor = fields.Positive("factor");
  } else if (type == "llama3") {
    rope.scaling = RopeSpec::Scaling::kLlama3;
    rope.factor = fields.Positive("factor");
    rope.slow_turns = fields.Positive("low_freq_factor");
    rope.fast_turns = fields.Positive("high_freq_factor");
  } else if (type == "yarn") {
    ReadYarn(fields, context_token_count, rope);
  } else {
    fields.Refuse(type_key, "one of the rope types default, linear, llama3 and yarn");
  }
  return rope;
}

}  // namespace lockstep::compute
