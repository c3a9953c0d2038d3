// TLS and bearer tokens, for both ends of a connection. Files are read once, at the start. No error
// quotes a key or a token.

#pragma once

#include <memory>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/program/flags.h"

namespace grpc {
class CallbackServerContext;
class ChannelCredentials;
class ServerCredentials;
}  // namespace grpc

namespace lockstep {

// Each is a file's name, or empty.
struct ServerSecurity {
  std::string certificate_file;
  std::string key_file;
  std::string client_ca_file;  // Clients must show a certificate that it signed.
  std::string token_file;
};

struct ClientSecurity {
  std::string flag_prefix;  // What each of its flags starts with after "--".
  bool uses_tls = false;    // Trusts the system's authorities, unless `ca_file` is set.
  std::string ca_file;
  std::string certificate_file;
  std::string key_file;
  std::string token_file;
};

// --tls-cert, --tls-key, --tls-client-ca and --token-file.
void AddSecurityFlags(Command& command, ServerSecurity& security);
// --tls, --tls-ca, --tls-cert, --tls-key and --token-file, each with the prefix.
void AddSecurityFlags(Command& command, ClientSecurity& security);

// The files' contents, checked. All are empty without TLS.
struct ServerKeys {
  std::string certificates;
  std::string key;
  std::string client_authorities;
};
absl::StatusOr<ServerKeys> ReadKeys(const ServerSecurity& security);

absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> CredentialsOf(
    const ServerSecurity& security);
absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> CredentialsOf(
    const ClientSecurity& security);

// The value of a call's `authorization`; empty without one.
std::string_view AuthorizationOf(const grpc::CallbackServerContext& context);
// A hash that is the same for all calls with one bearer token, whether or not a server checks it.
std::string TenantOf(std::string_view authorization);

// The tokens of a file, one on each line. Immutable.
class Tokens {
 public:
  // Without a file there are none, and every call passes.
  static absl::StatusOr<Tokens> Read(const std::string& file);

  // What a client sends as `authorization`: the first token. Empty if there is none.
  const std::string& header() const { return header_; }

  // UNAUTHENTICATED unless the call carries one of them.
  absl::Status Check(std::string_view authorization) const;

 private:
  std::string header_;
  // Hashes are compared, so that timing reveals nothing about a token.
  std::vector<std::string> hashes_;
};

}  // namespace lockstep
