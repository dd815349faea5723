// What tensors are for, in words and in JSON.
#pragma once

#include "memory/roles.h"
#include "render/json.h"

namespace cudaclean {

std::string size_or_zero(uint64_t bytes);

// Such as: weights 2.3 GiB   gradients 2.3 GiB   optimizer 3.3 GiB so far, of about 4.5 GiB
std::string roles_in_words(const Roles& roles, uint64_t whole_optimizer = 0);

// Such as: activations of NewGELUActivation, in forward at activations.py:58. Not yet printable.
std::string describe(const Part& part);
// That without the role; empty if nothing else is known.
std::string taker_of(const Part& part);

// Rounded down to two digits.
std::string times_in_words(double times);
// One line, or none.
std::string render_step_room(const std::optional<StepRoom>& room, size_t indent);

Json json_of(const Roles& now, const Roles& at_peak);
Json json_of(const std::optional<StepRoom>& room);

}  // namespace cudaclean
