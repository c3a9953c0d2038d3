// Content hashes, in lower-case hex. A hasher is not thread-safe.

#pragma once

#include <memory>
#include <string>
#include <string_view>

struct evp_md_ctx_st;
struct XXH3_state_s;

namespace lockstep {

// A cryptographic hash, for ids that a client can influence, digests and downloads.
class Hasher {
 public:
  enum class Algorithm { kSha256, kSha1 };  // SHA-1 is for git blob ids alone.

  explicit Hasher(Algorithm algorithm = Algorithm::kSha256);

  void Add(std::string_view bytes);
  // Adds the length first, so that neighbouring fields cannot run into each other.
  void AddField(std::string_view bytes);
  // The hash of what was added so far.
  std::string Hex() const;

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

std::string Sha256Hex(std::string_view bytes);

// XXH3 in 128 bits: as fast as memory, for gigabytes of weights. Not proof against forgery.
class FastHasher {
 public:
  FastHasher();

  void Add(std::string_view bytes);
  std::string Hex() const;

 private:
  std::unique_ptr<XXH3_state_s, void (*)(XXH3_state_s*)> state_;
};

}  // namespace lockstep
