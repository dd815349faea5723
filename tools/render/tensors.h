// A process's tensors, for the inspector.
#pragma once

#include <string>

#include "memory/profile.h"
#include "observe/symbols.h"
#include "render/stack_text.h"

namespace cudaclean {

class JsonStream;

// Empty if no pool is seen into.
std::string render_tensors(const Profile& profile, Symbols& symbols, Frames frames);

// The value of "tensors", which needs a profile if there are any. Written as it is made: a job has
// thousands of deep stacks.
void write_tensors_json(const std::optional<Profile>& profile, bool with_sites, JsonStream& out);

}  // namespace cudaclean
