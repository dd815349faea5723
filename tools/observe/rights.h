// Another user may name any file, so root opens it with no more rights than that user has.
#pragma once

#include <grp.h>
#include <sys/fsuid.h>
#include <unistd.h>

#include "pinned.h"

namespace cudaclean {

class WithRightsOf : Pinned {
 public:
  WithRightsOf(uid_t user, gid_t group) : lowered_(geteuid() == 0 && user != 0) {
    if (!lowered_) return;
    setgroups(0, nullptr);
    setfsgid(group);
    setfsuid(user);
    // These calls report no error, and fail where root lacks CAP_SETUID.
    failed_ = static_cast<uid_t>(setfsuid(static_cast<uid_t>(-1))) != user;
  }
  bool failed() const { return failed_; }
  ~WithRightsOf() {
    if (!lowered_) return;
    setfsuid(0);
    setfsgid(getegid());
  }

 private:
  bool lowered_;
  bool failed_ = false;
};

}  // namespace cudaclean
