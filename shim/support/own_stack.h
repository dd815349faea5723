// The program sizes its stacks for its own needs: a thread may have 16 KiB. So our work moves to a
// stack of ours where theirs may be short.
#pragma once

#include <type_traits>

namespace cudaclean {

// Safe in signal handlers and forked children. With no memory for a stack, `work` runs in place.
void call_on_own_stack(void (*work)(void*), void* argument);

template <class Work>
void on_own_stack(Work work) {
  call_on_own_stack([](void* argument) { (*static_cast<Work*>(argument))(); }, &work);
}

// Also true on a fiber's stack, whose size nothing tells. Not for signal handlers.
bool is_short_of_stack();

template <class Work>
[[gnu::always_inline]] inline auto with_room(Work work) {
  if (!is_short_of_stack()) [[likely]]
    return work();
  std::invoke_result_t<Work> result{};
  on_own_stack([&] { result = work(); });
  return result;
}

}  // namespace cudaclean
