#include "common/rpc/grammar_wire.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "common/base/hash.h"

namespace lockstep {
namespace {

namespace v1 = grammar::v1;

// Indexed by TokenKind.
constexpr std::array kWireKinds = {v1::TOKEN_KIND_TEXT, v1::TOKEN_KIND_SPECIAL, v1::TOKEN_KIND_END,
                                   v1::TOKEN_KIND_UNUSED};
// A token id takes up to three bytes as a varint.
constexpr size_t kSparseTokenSizeBytes = 3;
// What it costs to keep a mask, besides its words.
constexpr int64_t kMaskOverheadBytes = 128;

std::string_view BytesOf(const TokenMask& mask) {
  return {reinterpret_cast<const char*>(mask.words().data()), mask.words().size_bytes()};
}

absl::Status Malformed(const v1::Mask& message, std::string_view fault) {
  return Error(absl::StatusCode::kInternal, "mask {} {}", message.id(), fault);
}

}  // namespace

std::string GrammarHash(const v1::Grammar& grammar) {
  return Sha256Hex(grammar.SerializeAsString());
}

absl::Status CheckFieldsAreKnown(const google::protobuf::Message& message) {
  const auto& unknown = message.GetReflection()->GetUnknownFields(message);
  if (unknown.empty()) return absl::OkStatus();
  return InvalidArgument("field {} of {} is not known to this version of the service",
                         unknown.field(0).number(), message.GetDescriptor()->name());
}

v1::PutVocabulary EncodeVocabulary(const Vocabulary& vocabulary) {
  v1::PutVocabulary message;
  message.mutable_tokens()->Reserve(vocabulary.token_count());
  for (TokenId id = 0; id < vocabulary.token_count(); ++id) {
    v1::Token& token = *message.add_tokens();
    token.set_text(std::string(vocabulary.bytes(id)));
    token.set_kind(kWireKinds[static_cast<size_t>(vocabulary.kind(id))]);
  }
  return message;
}

absl::StatusOr<std::vector<Vocabulary::Token>> DecodeVocabulary(const v1::PutVocabulary& message) {
  std::vector<Vocabulary::Token> tokens;
  tokens.reserve(message.tokens_size());
  for (const v1::Token& token : message.tokens()) {
    const v1::TokenKind kind =
        token.kind() == v1::TOKEN_KIND_UNSPECIFIED ? v1::TOKEN_KIND_TEXT : token.kind();
    const auto* found = std::ranges::find(kWireKinds, kind);
    if (found == kWireKinds.end()) {
      return InvalidArgument("token {} is of the unknown kind {}", tokens.size(),
                             static_cast<int>(kind));
    }
    tokens.push_back(
        {.bytes = token.text(), .kind = static_cast<TokenKind>(found - kWireKinds.begin())});
  }
  return tokens;
}

size_t MaskEncoder::HashContent::operator()(const SharedMask& mask) const {
  return std::hash<std::string_view>()(BytesOf(*mask));
}

void MaskEncoder::Encode(const std::shared_ptr<const TokenMask>& mask, v1::Mask& message) {
  const std::string_view bytes = BytesOf(*mask);
  const auto [id, is_new] = sent_.Add(mask, last_id_ + 1, std::ssize(bytes) + kMaskOverheadBytes);
  message.set_id(*id);
  if (!is_new) return;
  ++last_id_;
  message.set_token_count(mask->token_count());
  if (mask->AllowedCount() * kSparseTokenSizeBytes < bytes.size()) {
    v1::TokenIds& sparse = *message.mutable_sparse();
    mask->ForEachAllowed([&](TokenId token) { sparse.add_ids(token); });
  } else {
    message.set_dense(bytes.data(), bytes.size());
  }
}

void MaskEncoder::Retire(v1::RunSessionsResponse& response) {
  while (sent_.weight() > max_size_bytes_) response.add_retired_mask_ids(sent_.TakeOldest());
}

absl::StatusOr<std::shared_ptr<const TokenMask>> MaskDecoder::Decode(const v1::Mask& message) {
  if (message.tokens_case() == v1::Mask::TOKENS_NOT_SET) {
    const auto found = masks_.find(message.id());
    if (found == masks_.end()) return Malformed(message, "was never sent, or is retired");
    return found->second;
  }
  if (message.token_count() != token_count_) return Malformed(message, "has another width");
  auto mask = std::make_shared<TokenMask>(token_count_);
  if (message.has_dense()) {
    const std::span<uint32_t> words = mask->mutable_words();
    if (message.dense().size() != words.size_bytes()) return Malformed(message, "has another size");
    std::memcpy(words.data(), message.dense().data(), words.size_bytes());
    if (token_count_ % 32 != 0 && words.back() >> token_count_ % 32 != 0) {
      return Malformed(message, "allows a token past the last");
    }
  }
  for (const TokenId token : message.sparse().ids()) {
    if (token < 0 || token >= token_count_) return Malformed(message, "allows an unknown token");
    mask->Allow(token);
  }
  return masks_[message.id()] = std::move(mask);
}

void MaskDecoder::Retire(const v1::RunSessionsResponse& response) {
  for (const uint64_t id : response.retired_mask_ids()) masks_.erase(id);
}

}  // namespace lockstep
