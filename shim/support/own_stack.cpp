#include "support/own_stack.h"

#include <sys/mman.h>

#include <cstdint>

#include "support/host_state.h"

// It keeps a frame pointer, by which an unwinder finds its way back to the caller's stack.
extern "C" [[gnu::visibility("hidden")]] void cudaclean_switch_stack(void* argument,
                                                                     void (*work)(void*),
                                                                     void* top);
asm(R"(
  .pushsection .text
  .p2align 4
  .type cudaclean_switch_stack, %function
cudaclean_switch_stack:
  .cfi_startproc)"
#if defined(__x86_64__)
    R"(
  push %rbp
  mov %rsp, %rbp
  .cfi_def_cfa %rbp, 16
  .cfi_offset %rbp, -16
  mov %rdx, %rsp
  call *%rsi
  leave
  .cfi_def_cfa %rsp, 8)"
#else
    R"(
  stp x29, x30, [sp, #-16]!
  mov x29, sp
  .cfi_def_cfa x29, 16
  .cfi_offset x29, -16
  .cfi_offset x30, -8
  mov sp, x2
  blr x1
  mov sp, x29
  ldp x29, x30, [sp], #16
  .cfi_def_cfa sp, 0)"
#endif
    R"(
  ret
  .cfi_endproc
  .size cudaclean_switch_stack, . - cudaclean_switch_stack
  .popsection
)");

namespace cudaclean {

void call_on_own_stack(void (*work)(void*), void* argument) {
  constexpr size_t kBytes = 1U << 20;
  // syscall() reads a seventh argument from the stack, also when `work` ends in a jump to it.
  constexpr size_t kAboveTop = 64;
  const int errno_before = errno;
  void* stack =
      mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
  errno = errno_before;
  if (stack == MAP_FAILED) return work(argument);
  cudaclean_switch_stack(argument, work, static_cast<char*>(stack) + kBytes - kAboveTop);
  munmap(stack, kBytes);
}

bool is_short_of_stack() {
  constexpr size_t kEnough = 64U << 10;
  static thread_local void* lowest = nullptr;
  static thread_local size_t bytes = 1;  // until we have asked
  if (bytes == 1) [[unlikely]] {
    const KeepErrno keep_errno;
    bytes = 0;
    if (pthread_attr_t attributes; pthread_getattr_np(pthread_self(), &attributes) == 0) {
      pthread_attr_getstack(&attributes, &lowest, &bytes);
      pthread_attr_destroy(&attributes);
    }
  }
  const size_t left =
      reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) - reinterpret_cast<uintptr_t>(lowest);
  return left < kEnough || left > bytes;
}

}  // namespace cudaclean
