// The snapshot from which holders are judged.
#pragma once

#include "observe/snapshot.h"

namespace cudaclean {

// As observe(). If a holder would count as abandoned with no word of how its launcher ended, it
// also watches whether that one's job is at work, which takes half a second.
Snapshot survey(Scope scope = {});

}  // namespace cudaclean
