// The parts of the grammar service's protocol that both of its ends need.

#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "common/base/lru_cache.h"
#include "common/base/status.h"
#include "common/tokens/token_mask.h"
#include "common/tokens/vocabulary.h"
#include "lockstep/grammar/v1/grammar.pb.h"

namespace lockstep {

std::string GrammarHash(const grammar::v1::Grammar& grammar);

// Refuses a message that holds a field of a later version, which would otherwise be ignored.
// Messages within it are not looked at.
absl::Status CheckFieldsAreKnown(const google::protobuf::Message& message);

grammar::v1::PutVocabulary EncodeVocabulary(const Vocabulary& vocabulary);
absl::StatusOr<std::vector<Vocabulary::Token>> DecodeVocabulary(
    const grammar::v1::PutVocabulary& message);

// Encodes the masks of one stream, in the order in which they are sent. Each takes its shortest
// form: the id of an equal mask sent earlier, a list of tokens, or a bitmask. Not thread-safe.
class MaskEncoder {
 public:
  // The client is asked to keep masks up to this size in all.
  explicit MaskEncoder(int64_t max_size_bytes) : max_size_bytes_(max_size_bytes) {}

  void Encode(const std::shared_ptr<const TokenMask>& mask, grammar::v1::Mask& message);

  // Call it at the end of a response. It tells the client to drop the least recently used masks,
  // until the rest fit the size limit.
  void Retire(grammar::v1::RunSessionsResponse& response);

 private:
  using SharedMask = std::shared_ptr<const TokenMask>;
  struct HashContent {
    size_t operator()(const SharedMask& mask) const;
  };
  struct EqualContent {
    bool operator()(const SharedMask& a, const SharedMask& b) const { return a == b || *a == *b; }
  };

  const int64_t max_size_bytes_;
  uint64_t last_id_ = 0;
  // The ids of the masks that the client still keeps, weighed in bytes.
  LruCache<SharedMask, uint64_t, HashContent, EqualContent> sent_;
};

// Reads every mask of one stream, in order. Not thread-safe.
class MaskDecoder {
 public:
  explicit MaskDecoder(int token_count) : token_count_(token_count) {}

  // Refuses a mask that is malformed, of another width, or named by an id that is not live.
  absl::StatusOr<std::shared_ptr<const TokenMask>> Decode(const grammar::v1::Mask& message);

  // Call it at the end of a response. It drops the masks that the response retires.
  void Retire(const grammar::v1::RunSessionsResponse& response);

 private:
  const int token_count_;
  std::unordered_map<uint64_t, std::shared_ptr<const TokenMask>> masks_;
};

}  // namespace lockstep
