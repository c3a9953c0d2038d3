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

void ReadLongRope(ConfigReader& fields, int context_token_count, int pair_count, RopeSpec& rope) {
  rope.scaling = RopeSpec::Scaling::kLongRope;
  rope.divisors = fields.Positives("short_factor", pair_count);
  rope.long_divisors = fields.Positives("long_factor", pair_count);
  const double original = std::max(2, rope.original_context_token_count);
  const double factor = std::max(1.0, fields.Positive("factor", context_token_count / original));
  rope.amplitude = fields.Positive("attention_factor",
                                   std::sqrt(1 + LogOfDouble(factor) / LogOfDouble(original)));
}

// Returns the number of a head's elements that turn.
int ReadRotatedSize(ConfigReader& config, ConfigReader& fields, PartialRope partial,
                    int head_size) {
  constexpr std::string_view kKey = "partial_rotary_factor";
  ConfigReader& owner = fields[kKey].is_null() ? config : fields;
  const double share = owner.Positive(kKey, 1);
  if (share > 1 || (share != 1 && partial == PartialRope::kRefused)) {
    owner.Refuse(kKey, partial == PartialRope::kRefused ? "1" : "at most 1");
    return head_size;
  }
  return static_cast<int>(share * head_size);
}

}  // namespace

void ReadRope(ConfigReader& config, int context_token_count, PartialRope partial,
              LayerSpec& layer) {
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
  ReadRopeFields(config, config.Within(key), context_token_count, partial,
                 config.Positive("rope_theta", 10000), layer);
}

void ReadRopeFields(ConfigReader& config, ConfigReader fields, int context_token_count,
                    PartialRope partial, double default_theta, LayerSpec& layer) {
  RopeSpec& rope = layer.rope = {.theta = fields.Positive("rope_theta", default_theta)};
  if (rope.theta <= 1) config.Fail(InvalidArgument("\"rope_theta\" must be more than 1"));
  const std::string_view type_key = fields["rope_type"].is_null() ? "type" : "rope_type";
  const std::string_view type = StringOf(fields[type_key]);
  // This type computes its frequencies for the whole head, and then stops the last pairs.
  if (type == "proportional") {
    const int size = ReadRotatedSize(config, fields, PartialRope::kAllowed, layer.head_size);
    rope.still_pair_count = layer.head_size / 2 - size / 2;
    rope.scaling = RopeSpec::Scaling::kLinear;
    rope.factor = fields.Positive("factor", 1);
    return;
  }
  layer.unrotated_size =
      layer.head_size - ReadRotatedSize(config, fields, partial, layer.head_size);
  if (layer.rotary_size() % 2 != 0) {
    config.Fail(
        InvalidArgument("\"partial_rotary_factor\" leaves an odd number of elements, {}, to rotate",
                        layer.rotary_size()));
  }
  if (fields[type_key].is_null() || type == "default") return;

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
  } else if (type == "longrope" || type == "su") {
    ReadLongRope(fields, context_token_count, layer.rotary_size() / 2, rope);
  } else {
    fields.Refuse(type_key,
                  "one of the rope types default, linear, llama3, yarn, longrope and proportional");
  }
}

}  // namespace lockstep::compute
