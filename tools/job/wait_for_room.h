// Holds a job back until a GPU has room for it.
#pragma once

#include "job/reservation.h"
#include "job/signals.h"
#include "job/supervise.h"

namespace cudaclean {

struct Room {
  std::optional<Reservation> reservation;
  std::string visible_devices;  // the job's CUDA_VISIBLE_DEVICES, if that has to change
  int interrupted_by = 0;
};

// Shows its progress on standard error. Throws if there can never be room, or NVML does not work.
Room wait_for_room(const JobRequest& job, JobSignals& signals);

}  // namespace cudaclean
