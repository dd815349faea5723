// Keeps one job's ledgers from being pruned, for as long as it lives.
#pragma once

#include <string>

#include "files.h"
#include "pinned.h"

namespace cudaclean {

class JobLedgers : Pinned {
 public:
  // Throws if the ledger folder cannot be used.
  explicit JobLedgers(std::string tag);
  ~JobLedgers();

  // Absolute, as the job may change its directory.
  const std::string& folder() const { return path_; }

  // Some process of the job used CUDA and could not write a ledger at all.
  bool one_is_missing() const;
  // Someone emptied the folder while the job ran.
  bool were_removed() const;

 private:
  std::string tag_;
  std::string path_;
  Descriptor folder_;
  Descriptor keep_;
};

}  // namespace cudaclean
