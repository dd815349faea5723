// The signals that a supervising process takes on behalf of its job.
#pragma once

#include <csignal>

#include "job/channel.h"

namespace cudaclean {

// TERM, HUP, INT and QUIT. Any other is only passed on.
bool may_end_job(int signal);

// While this lives, signals wait to be read. Those that were ignored, as under nohup, stay so, and
// those that stop a process still do.
class JobSignals {
 public:
  JobSignals();
  ~JobSignals();
  JobSignals(const JobSignals&) = delete;
  JobSignals& operator=(const JobSignals&) = delete;

  int descriptor() const { return signals_.get(); }
  std::optional<SignalNews> read();

  // Puts the mask and the dispositions back as they were found.
  void restore() const;

 private:
  void start_witness();
  bool witness_has(int signal);

  sigset_t mask_before_{};
  struct sigaction on_child_before_ {};
  Descriptor signals_;
  // Nothing in a signal says whether it was sent to us or to our group. So an idle child stays in
  // the group, and is asked whether it got the signal too.
  int witness_ = -1;
  Channel to_witness_;
};

}  // namespace cudaclean
