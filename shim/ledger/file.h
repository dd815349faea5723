// The storage under a ledger.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <string>

#include "files.h"
#include "ledger_format.h"
#include "support/host_state.h"

namespace cudaclean::ledger {

// A growing file in shared memory. It holds no descriptor, which the program could close and
// reuse: its mappings keep the liveness lock, and forked children do not inherit them.
class File : Pinned {
 public:
  // On failure it warns, and the header lives on in private memory with no room for records.
  File(std::string folder, const Header& initial);
  ~File();

  // At a fixed address, so that signal handlers may write to it.
  Header& header() const { return *header_; }
  // The start of the file. It moves when the file grows.
  std::byte* base() const { return base_; }
  uint32_t capacity() const { return capacity_; }
  std::string path() const { return folder_ + "/" + name_; }

  // Makes capacity() at least `bytes`.
  bool grow_to(uint64_t bytes);

  // Writes the file again if someone removed it, as logind does when its user logs out.
  void restore_if_removed();

 private:
  bool create(const void* content, uint32_t used, uint32_t capacity);
  bool map(const Descriptor& file, uint32_t capacity);
  bool is_ours(const Descriptor& file) const;
  void warn_once(const char* what, const std::string& why, const char* advice);

  std::string folder_;
  std::string name_;
  Header private_header_;
  Header* header_ = &private_header_;
  std::byte* base_ = nullptr;
  uint32_t capacity_ = 0;
  ino_t inode_ = 0;
  std::string problem_;
  uint64_t retry_after_ns_ = 0;
  bool warned_ = false;
};

}  // namespace cudaclean::ledger
