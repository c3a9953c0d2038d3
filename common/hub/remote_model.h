// One model on a hub. Transient failures are retried, as the options say.

#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include "common/base/json.h"
#include "common/base/status.h"
#include "common/hub/hub.h"
#include "common/hub/listing.h"

namespace lockstep {

class RemoteModel {
 public:
  // Told how many bytes the file has now, and how many of them have just come.
  using Observer = std::function<void(uint64_t done_bytes, uint64_t received_bytes)>;

  RemoteModel(HubOptions options, std::string_view name)
      : options_(std::move(options)), name_(name) {}

  absl::StatusOr<std::string> CommitOf(std::string_view revision) const;
  absl::StatusOr<Listing> List(std::string_view commit) const;

  // Continues `partial` until it is whole, checked and on disk. A failure leaves what can be
  // resumed, and removes what failed its checksum.
  absl::Status Download(std::string_view commit, std::string_view path, const ListedFile& file,
                        const std::filesystem::path& partial, const Observer& observe) const;

 private:
  struct Page {
    json::value body;
    std::string next_url;
  };

  absl::StatusOr<Page> GetJson(const std::string& url) const;
  // `attempt` sets its argument if it got further than any before, which restarts the count.
  absl::Status Retry(const std::function<absl::Status(bool& advanced)>& attempt) const;

  HubOptions options_;
  std::string name_;
};

}  // namespace lockstep
