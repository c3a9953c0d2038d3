#include "common/rpc/security.h"

#include <grpcpp/security/credentials.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_context.h>
#include <openssl/pem.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "common/base/file.h"
#include "common/base/hash.h"

namespace lockstep {
namespace {

constexpr size_t kMaxFileSizeBytes = 1 << 20;
constexpr size_t kMaxTokenSizeBytes = 4096;
constexpr char kScheme[] = "Bearer ";

template <typename T, auto kRead, auto kFree>
auto ParsePem(const std::string& text) {
  const std::unique_ptr<BIO, decltype(&BIO_free)> input(
      BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), BIO_free);
  const auto refuse_password = [](char*, int, int, void*) { return -1; };
  return std::unique_ptr<T, decltype(kFree)>(kRead(input.get(), nullptr, refuse_password, nullptr),
                                             kFree);
}

// Empty without a file.
absl::StatusOr<std::string> ReadCertificates(const std::string& flag, const std::string& file) {
  if (file.empty()) return "";
  ASSIGN_OR_RETURN(std::string text, At(flag, ReadTextFile(file, kMaxFileSizeBytes)));
  if (ParsePem<X509, PEM_read_bio_X509, X509_free>(text) != nullptr) return text;
  return InvalidArgument("{}: {} holds no certificate in PEM", flag, file);
}

struct Identity {
  std::string certificates;
  std::string key;
};

absl::StatusOr<Identity> ReadIdentity(const std::string& prefix,
                                      const std::string& certificate_file,
                                      const std::string& key_file) {
  const std::string certificate_flag = "--" + prefix + "tls-cert";
  const std::string key_flag = "--" + prefix + "tls-key";
  if (certificate_file.empty() != key_file.empty()) {
    return InvalidArgument("{} and {} need each other", certificate_flag, key_flag);
  }
  Identity identity;
  if (key_file.empty()) return identity;
  ASSIGN_OR_RETURN(identity.certificates, ReadCertificates(certificate_flag, certificate_file));
  ASSIGN_OR_RETURN(identity.key, At(key_flag, ReadTextFile(key_file, kMaxFileSizeBytes)));
  const auto key = ParsePem<EVP_PKEY, PEM_read_bio_PrivateKey, EVP_PKEY_free>(identity.key);
  if (key == nullptr) {
    return InvalidArgument("{}: {} holds no private key in PEM without a password", key_flag,
                           key_file);
  }
  const auto certificate = ParsePem<X509, PEM_read_bio_X509, X509_free>(identity.certificates);
  if (X509_check_private_key(certificate.get(), key.get()) == 1) return identity;
  return InvalidArgument("{}: {} is not the key of {}", key_flag, key_file, certificate_file);
}

}  // namespace

void AddSecurityFlags(Command& command, ServerSecurity& security) {
  command.AddText({"--tls-cert", "FILE", "Serve over TLS, with this certificate chain"},
                  security.certificate_file);
  command.AddText({"--tls-key", "FILE", "Its private key"}, security.key_file);
  command.AddText({"--tls-client-ca", "FILE", "Take only clients whose certificate this signed"},
                  security.client_ca_file);
  command.AddText({"--token-file", "FILE", "Take only calls with one of these bearer tokens"},
                  security.token_file);
}

void AddSecurityFlags(Command& command, ClientSecurity& security) {
  const std::string dashes = "--" + security.flag_prefix;
  command.AddSwitch({dashes + "tls", "", "Connect over TLS; each of the next three implies it"},
                    security.uses_tls);
  command.AddText({dashes + "tls-ca", "FILE", "Trust this authority, and not the system's"},
                  security.ca_file);
  command.AddText({dashes + "tls-cert", "FILE", "Show this certificate chain"},
                  security.certificate_file);
  command.AddText({dashes + "tls-key", "FILE", "Its private key"}, security.key_file);
  command.AddText({dashes + "token-file", "FILE", "Send its first line as a bearer token"},
                  security.token_file);
}

absl::StatusOr<ServerKeys> ReadKeys(const ServerSecurity& security) {
  ASSIGN_OR_RETURN(const Identity identity,
                   ReadIdentity("", security.certificate_file, security.key_file));
  if (identity.key.empty() && !security.client_ca_file.empty()) {
    return InvalidArgument("--tls-client-ca needs --tls-cert");
  }
  ASSIGN_OR_RETURN(const std::string authorities,
                   ReadCertificates("--tls-client-ca", security.client_ca_file));
  return ServerKeys{identity.certificates, identity.key, authorities};
}

absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> CredentialsOf(
    const ServerSecurity& security) {
  ASSIGN_OR_RETURN(const ServerKeys keys, ReadKeys(security));
  if (keys.key.empty()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options(
      keys.client_authorities.empty() ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                                      : GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  options.pem_root_certs = keys.client_authorities;
  options.pem_key_cert_pairs.push_back({keys.key, keys.certificates});
  return grpc::SslServerCredentials(options);
}

absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> CredentialsOf(
    const ClientSecurity& security) {
  ASSIGN_OR_RETURN(
      const Identity identity,
      ReadIdentity(security.flag_prefix, security.certificate_file, security.key_file));
  ASSIGN_OR_RETURN(const std::string authorities,
                   ReadCertificates("--" + security.flag_prefix + "tls-ca", security.ca_file));
  if (!security.uses_tls && identity.key.empty() && authorities.empty()) {
    return grpc::InsecureChannelCredentials();
  }
  return grpc::SslCredentials({authorities, identity.key, identity.certificates});
}

absl::StatusOr<Tokens> Tokens::Read(const std::string& file) {
  Tokens tokens;
  if (file.empty()) return tokens;
  ASSIGN_OR_RETURN(const std::string text, ReadTextFile(file, kMaxFileSizeBytes));
  for (const auto line : absl::StrSplit(text, absl::ByAnyChar("\r\n"), absl::SkipWhitespace())) {
    const std::string token(absl::StripAsciiWhitespace(line));
    if (token.size() > kMaxTokenSizeBytes || !std::ranges::all_of(token, absl::ascii_isgraph)) {
      return InvalidArgument("{}: token {} must be at most {} bytes of ASCII, without a space",
                             file, tokens.hashes_.size() + 1, kMaxTokenSizeBytes);
    }
    if (tokens.hashes_.empty()) tokens.header_ = kScheme + token;
    tokens.hashes_.push_back(Sha256Hex(token));
  }
  if (tokens.hashes_.empty()) return InvalidArgument("{}: there is no token", file);
  return tokens;
}

std::string_view AuthorizationOf(const grpc::CallbackServerContext& context) {
  const auto found = context.client_metadata().find("authorization");
  if (found == context.client_metadata().end()) return "";
  return {found->second.data(), found->second.size()};
}

std::string TenantOf(std::string_view authorization) {
  const bool is_bearer = absl::StartsWithIgnoreCase(std::string(authorization), kScheme);
  return Sha256Hex(authorization.substr(is_bearer ? sizeof kScheme - 1 : 0));
}

absl::Status Tokens::Check(std::string_view authorization) const {
  if (hashes_.empty()) return absl::OkStatus();
  const std::string header(authorization);
  if (!absl::StartsWithIgnoreCase(header, kScheme)) {
    return absl::UnauthenticatedError("a token is needed, as \"authorization: Bearer TOKEN\"");
  }
  if (std::ranges::count(hashes_, TenantOf(header)) > 0) return absl::OkStatus();
  return absl::UnauthenticatedError("the bearer token is not one of this server's");
}

}  // namespace lockstep
