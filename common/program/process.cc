#include "common/program/process.h"

#include <fcntl.h>
#include <malloc.h>
#include <openssl/crypto.h>
#include <spdlog/spdlog.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <boost/asio/io_context.hpp>
#include <boost/asio/signal_set.hpp>
#include <csignal>
#include <cstdio>

namespace lockstep {
namespace {

// glibc reserves 64 MiB of addresses for each of many heaps, which alone can use up `ulimit -v`.
// Under such a limit, this has the threads share fewer heaps.
void FitHeapsToAddressLimit() {
#ifdef M_ARENA_MAX
  constexpr rlim_t kAddressBytesPerHeap = rlim_t{1} << 30;
  constexpr rlim_t kMaxHeapCount = 64;
  if (rlimit limit = {}; getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
    const rlim_t count =
        std::clamp<rlim_t>(limit.rlim_cur / kAddressBytesPerHeap, 1, kMaxHeapCount);
    mallopt(M_ARENA_MAX, static_cast<int>(count));
  }
#endif
}

// The next file to be opened would take the number of a closed standard stream, and get what is
// written to that stream. Standard output is opened for reading, so that a result still fails.
void OccupyClosedStreams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) == -1)
      open("/dev/null", stream == STDERR_FILENO ? O_WRONLY : O_RDONLY);
  }
}

}  // namespace

std::string_view Version() { return LOCKSTEP_VERSION; }

void SetUpProcess() {
  OccupyClosedStreams();
  FitHeapsToAddressLimit();
  // gRPC's threads may end while the program exits. Each then frees its part of OpenSSL's state,
  // which OpenSSL's own exit handler would free a second time.
  OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
}

int Conclude(const absl::Status& status) {
  if (status.ok()) return kExitDone;
  spdlog::error("{}", Message(status));
  switch (status.code()) {
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kNotFound:
    case absl::StatusCode::kPermissionDenied:
    case absl::StatusCode::kUnauthenticated:
      return kExitBadInput;
    default:
      return kExitFailed;
  }
}

void EndOnStopSignal() {
  if (getpid() != 1) return;
  for (const int number : {SIGTERM, SIGINT}) std::signal(number, [](int own) { _exit(128 + own); });
}

void WaitForStopSignal(const std::function<void()>& on_armed) {
  boost::asio::io_context context;
  boost::asio::signal_set signals(context, SIGTERM, SIGINT);
  signals.async_wait([](const boost::system::error_code&, int) {});
  on_armed();
  context.run();
  signals.clear();
  EndOnStopSignal();
}

}  // namespace lockstep
