// Prometheus's text format. No label names a process, so the number of series is fixed.
#pragma once

#include <string>

#include "diagnose/diagnosis.h"

namespace cudaclean {

std::string render_metrics(const Snapshot& snapshot, const Diagnosis& diagnosis);

// For when looking at the machine failed altogether: only cudaclean_up, all 0.
std::string render_blind_metrics();

}  // namespace cudaclean
