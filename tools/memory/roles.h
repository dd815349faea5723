// What each tensor is for, told from its stack and from when it is freed. So it needs no living
// process. docs/internals/roles.md gives the rules in words.
#pragma once

#include "memory/profile.h"

namespace cudaclean {

// For Profile. The samples are those of the tensor file's sites, in their order.
void give_roles(const Ledger& ledger, std::span<Sample> samples);

// What a tensor from this stack would be for. The flags are as in TensorSite.
TensorRole role_of(const Ledger& ledger, Ref stack, uint8_t flags);

// Of all GPUs, unless one is given.
Roles roles_at(const Profile& profile, Moment moment, std::optional<uint8_t> gpu = {});

// What one role, module and library function took below a line of the user's.
struct Part {
  TensorRole role = TensorRole::kOther;
  bool is_backward = false;
  std::string_view module{};
  const Frame* inner = nullptr;  // null if that is the user's line itself
  uint64_t bytes = 0;
};

// Of one sample: none, one, or for backward() up to three.
std::vector<Part> parts_of(const Sample& sample, Moment moment);
// The largest first.
std::vector<Part> parts_of(const Line& line, Moment moment);

}  // namespace cudaclean
