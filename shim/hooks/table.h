// For each row of the list: our wrapper, and the driver's function behind it.
#pragma once

#include <cstddef>

#include "hooks/list.h"

namespace cudaclean::hooks {

#define CUDACLEAN_ID(name, role, handler) k_##name,
enum Hook : size_t { CUDACLEAN_HOOKS(CUDACLEAN_ID) kHookCount };
#undef CUDACLEAN_ID

bool is_wrapped_name(const char* name);

// Our wrapper if `function` is a driver export that we wrap; otherwise `function`. Going by the
// pointer, never by name and version, is what keeps the signatures right on every driver.
void* wrapper_or_same(void* function);

// Both are null without a driver, or with one too old to have the function.
void* driver_function(Hook hook);
// The same, unless another preloaded library also stands in front of the driver.
void* next_function(Hook hook);

}  // namespace cudaclean::hooks
