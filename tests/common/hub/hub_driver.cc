// Lets Python tests resolve a model: `hub_driver MODEL [tokenizer]` prints the folder and the
// commit, or the status. The options are the environment's, but for shorter waits.

#include <iostream>

#include "common/hub/hub.h"

int main(int argument_count, char** arguments) {
  using lockstep::ModelFiles;
  auto options = lockstep::HubOptions::FromEnvironment();
  options.first_retry_delay = std::chrono::milliseconds(1);
  const auto location = lockstep::ResolveModel(
      arguments[1], argument_count > 2 ? ModelFiles::kTokenizer : ModelFiles::kAll, options);
  if (!location.ok()) {
    std::cout << location.status();
    return 1;
  }
  std::cout << location->path.string() << '\n' << location->commit;
}
