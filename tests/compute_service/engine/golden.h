// The requests whose digests every back end must give, on the tiny models.

#pragma once

#include "tests/compute_service/engine/harness.h"

namespace lockstep::compute {

using Digests = std::array<std::string_view, 6>;

// Users hold digests made by this arithmetic. If these change, so must kArithmeticVersion.
inline constexpr Digests kDenseDigests = {
    "v1:1aa0d13e29c39a446727ef3f16eb3ffaf715cfec1346ef4b01aea906b9edf390",
    "v1:2506eb27c27a9b097ed3deb86c84095b1291c88df3bde8122b8e1abcbaab63cf",
    "v1:4d72a49e3a8b11f3307f56495dace49e9e79fec4774d0458e2883cb651bf936a",
    "v1:c681716f918930961f54d1f08f4c1f8ccd458feb52c8db0cc317a6447e156446",
    "v1:c2b55e5a689043c2841920efc24626c277a6026bc7fc329832845e8997322125",
    "v1:99041f5dd20a38bb70c40b9ab5a852e8492907f94b04e3276aa5b3b7b1ea7b03",
};

inline constexpr Digests kGptOssDigests = {
    "v1:80167853d2c1b32428baa87a9d89a84e85d09467332322d7a63f300192a77548",
    "v1:e51a1500685dcab092a9e0405694aed112485cf9687afb3f5fac621a65269f7e",
    "v1:4a4260c6b993d3d8bfc659810ec197ab7941ecf829a205859988cee25a4d70b8",
    "v1:9c5f275771c26e7c99a70d7e63037e7f362d782bb8510a290e4249fbf5fe6a5d",
    "v1:2f1d3eaee032e581a3de5ea155481025cf205275545474be31ce5c2fa3dbc1ff",
    "v1:b72781ae09b81e8240dd959b991d87564b61d37fff253a7234451975946c3162",
};
inline constexpr Digests kGptOssBf16KvDigests = {
    "v1:ba9e05a26e06c2d2e8940b1c835027ce5482ee8be47c3fac577ed9c3cf17e858",
    "v1:cd99909ee18941a59f6a1d4c401b8c4c9a3d70652e73a7f96f65c8d6cbd05572",
    "v1:748f35f3edaacde55440bf02d8a72338ac350e2251aa5ff95ff4232dec616fbb",
    "v1:b4dc1cd83574132a74afe4cf37cb788382c994460a3959b50d945188c652162d",
    "v1:0b9fbcd9942ed71fcef84c085de1691bfdcf7f422e530df80f75132062fa08c7",
    "v1:3fe1b969b999421beb1f6eb7004490b140f1f837132b799f4036bef00eeaef11",
};
inline constexpr Digests kGptOssInt8Digests = {
    "v1:20a62c47489ea26f463588c5fd3d3f8be3e99ca99bfe9c788d35517235d27566",
    "v1:8b6eaf92fe3a70b1a9b27e651e1464b07698a81fa879425576b273ff76b10bbb",
    "v1:cde9a30fb66df740db52547d1336762d3f3caec618945f0eabeb9902c6868d13",
    "v1:34be6151c4dddb94b6d042b49899416562b49eb7eadd0ffd45f9ff25002b4ca0",
    "v1:9e9c4a86f2ce6b2c9af4d59a2fb65bc78c4e3d8746d8abc3f2a155d03339c805",
    "v1:7f08fb3af4e41cfdef0ca5899200a4dffc2ecea5d66d4151317515cacddfdaae",
};

inline constexpr Digests kDenseHopperDigests = {
    "v1:310e19c300f7bc7b1cf27e0a70474a6383a228b98f193bc53a94f2e2f52e3d05",
    "v1:60870c5f375d51f03432b6ece18c9cf93e7f8be40f50724231486c979f471668",
    "v1:ca05bb20bf4f80f7e2d3c734664864f498fc1dd925de963432c9c7fdf634b83c",
    "v1:2197a4120d0d4b336497b1d6a62093c4bb57e5222f3c98af8efce563de030a85",
    "v1:c44170750544ec756085e98001ecfc020ebc76407daed4e8d35e55f9f50840b0",
    "v1:231d77ec41e0e20275bee7e4f4ba3e249755e29f17862439b5975d48b59902f2",
};
inline constexpr Digests kDenseAmpereDigests = {
    "v1:bfbafd7f7f40e8083d00ca9c64bbc1b75ac1df009d6d1291cc00cfd574e1fe28",
    "v1:4945c9f813e08cd86f01eda53742f2271fd8773780693bdade637484eb3aceff",
    "v1:5c287116344d7f0f28f6a568613360fa6924480c9b384484995a9cdc42677893",
    "v1:233d4d7365ebdb1aa55e9b2e7d3559b2506b0faae24781bd2184e1fa102ae32c",
    "v1:2894dbf56dfeb1f1609695eae45a7815435c6a1eb52da312c28e8c0c819713b5",
    "v1:82a04e96d0078264b5c4a93b44bc51154f6f4f3fc42c72844c30199fd5f79d00",
};
inline constexpr Digests kGptOssHopperDigests = {
    "v1:ba0ff563712212f43b85d101bdb978aba58cc8ab5cb223c8882c8ba6fe28caaf",
    "v1:63292e8d916241e5571980da6c92e6be08fcdf8a9d0a847b309b52030c5233a6",
    "v1:c2dab53845f10f6cdd4f27d232ebd7abf5362df2371d9f8309302e4617f927c6",
    "v1:9f15f1821cd04c597e56fd661891264958b5108599dedd98f8a25ed58983cc91",
    "v1:6baffb02585c98ea7ca6d05b09e9fedbbe686e7e78c92188c6768a419d834f5a",
    "v1:646e6ce003927f33ede6aa5ec3cca350137936fa667c90710e1da35cb954c1cb",
};
inline constexpr Digests kGptOssAmpereDigests = {
    "v1:a8148617b883684158f14bb194aa5b42aa79e001823891eefad5c87525d109d1",
    "v1:26e43cb12dc1243796fc1f53cbf75035fcc294a658ea58ed33ce621f526f8812",
    "v1:e38b81bbe9b4777e7d83a0c62fc7cd2dab893d6b6f7bd4fa6e43a98167629559",
    "v1:8993deb8bbc7528b7b5d9d7216ef99fc720f9213aecf4e86ccc3f3ec386a8c4b",
    "v1:5236e0b91f0949b3bfcd0c24bed6c08ec781d234bd2638b7926cbd0068601bee",
    "v1:b7e97283eef7bea9572c7637e167c887036fb40528d93752e60c6435a244523e",
};

inline constexpr Digests kQwen35Digests = {
    "v1:d98090eefb299f69bf5b910d2b28266308e57cc1b98a1c731eefadc5f460ada5",
    "v1:95b6cf556cffca3c91a416ff9fe654717c765a4bab99959aff5abe7d01a53c5f",
    "v1:803a573decbccbcc3d6246ea5e0d12243c9df93a8244ba2b0ce7ffdf26f2cf61",
    "v1:12cddd4b6d6d86b10d92141c4999f0da29570ee78d411d1a6d97a212854a14f1",
    "v1:a173f11548aa07e0c0d7eb79255ae69802b193a6b4fd16b32bc78331e2557a63",
    "v1:76b05ceeea9f479e728acf3c3cfeeabb631bb2b4c870cf82e96d5f33f2cda63c",
};
inline constexpr Digests kQwen35HopperDigests = {
    "v1:3a8058624cc01b8f046b919d51dd241bf5f533cc62ef5915364eed36f13965ef",
    "v1:0c05cd9826a0e257f142ff618699f07cc31a149d91fb86d60d4b029a714e0f03",
    "v1:8fcc1f679619c6f82e78401ae33386477a7d52ede97ec28578d3d5b3c79e6595",
    "v1:c3549ead51fc91f74946e53ff09b27c4c2063f505cc03554f9194af6758471ab",
    "v1:e6eecdcd4ced073c36e04dc7994268066a63e02d2889afe385d919866bf17ba0",
    "v1:f65bd6433efaee9dbc77f071d4fbfe0d37e7a62f8a0bdeca346fa5c30bdc72cc",
};
inline constexpr Digests kQwen35AmpereDigests = {
    "v1:bfe0040ced229c79defb499632e9c8f97cc74b55cdd9a84608c1cc23cf062f61",
    "v1:558a20f2ad1d752a1227b005aebb35065e43825a20c2df0a7eea3e4c29929baa",
    "v1:995d809c714ac46d2aec04908803852740c895878bbd70ca6a4cc89779e8d6fb",
    "v1:9c423adaf9eabc5c4d86da105033276b650097b99e1329b5a4b731e777acd6e7",
    "v1:b0dac7ed4ae7f9fc60dfe22c98acba6de6437e9ebb19cd041ec651cce09c5491",
    "v1:fa7a3a414420506c35a97955b3ecaa2972ea12fe21d3b606e3e820aa0a360f7e",
};
inline constexpr Digests kGemma4Digests = {
    "v1:c52656b9486185fe8d8d80f4e2b0d232332e6e7929fffb051e7753bc181ff075",
    "v1:85a5c652cca526ae94be490036a6fcdc50321972e226e0321581e87affa1c6e7",
    "v1:8a562d6060c5b1fa95ee242990e57816669c4646e9658872ddd42aea663902a4",
    "v1:64d3b3911b5092e1d53fab5cbc809ac1cbc93eba6aa0ea8e9c094c678d9ba9e4",
    "v1:9ae66ebcba4a7f6fe906892558339597fd9af5932dcc80b0fb2b20328847c0f9",
    "v1:094ee9a758df628a28b26762026137daf7fa2f85c13209a6127376df56445f11",
};
inline constexpr Digests kGemma4HopperDigests = {
    "v1:19426008573fa143fa25597de71c14e070c6908f8d810553f8401a643da6521d",
    "v1:1ac77dee765a760cf280a2b334d99545f0d8f65239e81ae5d261f3b70108b476",
    "v1:a683ef0c6e4365375250540f3515967fcd73652febb4914d41fa8bd8923dc81b",
    "v1:06653fc0a003f35f94ee8d0356c0a13d189638785882b01d7d37fd51c51ad069",
    "v1:b373490c5e53cc6d3f753280e9b2cc2cfe40d269b86831014942a42fe7bb293a",
    "v1:db8a4934827e5f169d6a0e145d2f9cf61b2ec6f52caf27ffee6586cc9a534825",
};

// What a fingerprint stands for.
struct Variant {
  std::unique_ptr<Engine> Start(EngineOptions options) const {
    options.precision = precision;
    options.kv_type = kv_type;
    return StartEngine(options, model());
  }

  std::string name;
  TinyModel (*model)();
  std::string precision;
  std::string kv_type;
  Digests digests;
};

inline void PrintTo(const Variant& variant, std::ostream* out) { *out << variant.name; }

inline std::vector<Variant> GoldenVariants() {
  const auto dense = [] { return TinyModel(); };
  return {{"Dense", dense, "fp32", "fp32", kDenseDigests},
          {"GptOss", TinyModel::GptOss, "fp32", "fp32", kGptOssDigests},
          {"GptOssWithBf16Kv", TinyModel::GptOss, "fp32", "bf16", kGptOssBf16KvDigests},
          {"GptOssInInt8WithInt8Kv", TinyModel::GptOss, "int8", "int8", kGptOssInt8Digests},
          {"DenseAsOnHopper", dense, "bf16-hopper", "bf16", kDenseHopperDigests},
          {"DenseAsOnAmpere", dense, "bf16-ampere", "bf16", kDenseAmpereDigests},
          {"GptOssAsOnHopper", TinyModel::GptOss, "bf16-hopper", "bf16", kGptOssHopperDigests},
          {"GptOssAsOnAmpere", TinyModel::GptOss, "bf16-ampere", "bf16", kGptOssAmpereDigests},
          {"Qwen35", TinyModel::Qwen35, "fp32", "fp32", kQwen35Digests},
          {"Qwen35AsOnHopper", TinyModel::Qwen35, "bf16-hopper", "bf16", kQwen35HopperDigests},
          {"Qwen35AsOnAmpere", TinyModel::Qwen35, "bf16-ampere", "bf16", kQwen35AmpereDigests},
          {"Gemma4", TinyModel::Gemma4, "fp32", "fp32", kGemma4Digests},
          {"Gemma4AsOnHopper", TinyModel::Gemma4, "bf16-hopper", "bf16", kGemma4HopperDigests}};
}

// Lengths on both sides of a page, a block and the window.
inline Request GoldenRequest(size_t index, int late_poll_count) {
  Request request = {.prompt = PromptOf(std::array{1, 31, 120, 129, 250, 90}[index]),
                     .max_token_count = 48};
  if (index % 2 == 1) request.sampling = {.temperature = 0.9f, .seed = index};
  if (index == 3)
    request.sampling = {
        .temperature = 2, .top_k = 60, .top_p = 0.9f, .min_p = 0.01f, .seed = 1ULL << 40};
  if (index >= 4)
    request.masks =
        LettersOf({.min_count = 40, .max_count = 45, .late_poll_count = late_poll_count});
  return request;
}

// Submits them all at once, in a seeded order.
inline void ExpectGoldenDigests(Engine& engine, uint32_t seed, const Digests& digests) {
  Random random(seed);
  std::vector<std::pair<size_t, std::shared_ptr<Reply>>> replies;
  std::vector<size_t> left = {0, 1, 2, 3, 4, 5};
  while (!left.empty()) {
    const size_t index = left[random.Between(0, static_cast<int>(left.size()) - 1)];
    std::erase(left, index);
    replies.emplace_back(index, Submit(engine, GoldenRequest(index, random.Between(0, 5))));
  }
  for (const auto& [index, reply] : replies) {
    ASSERT_OK(reply->Wait());
    EXPECT_EQ(reply->Wait()->digest, digests[index]) << "request " << index << ", seed " << seed;
  }
  EXPECT_EQ(engine.counters().used_kv_block_count, 0);
  EXPECT_EQ(engine.counters().used_window_block_count, 0);
  EXPECT_EQ(engine.counters().used_state_count, 0);
}

}  // namespace lockstep::compute
