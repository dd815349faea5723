// The exported driver functions, made from the list.
#include "driver/driver.h"
#include "hooks/handlers.h"
#include "support/own_stack.h"

namespace cudaclean::hooks {
namespace {

enum Role { kStarts, kLooksUp, kTakes, kGives };

template <Hook hook, Role role, auto& handler, class Signature>
struct Wrapper;

template <Hook hook, Role role, auto& handler, class... Arguments>
struct Wrapper<hook, role, handler, CUresult(Arguments...)> {
  using Function = CUresult (*)(Arguments...);

  static CUresult call(Arguments... arguments) {
    return with_room([=] { return run(arguments...); });
  }

  static CUresult run(Arguments... arguments) {
    const bool nested = InsideHook::now();
    const auto real =
        reinterpret_cast<Function>(nested ? driver_function(hook) : next_function(hook));
    if (real == nullptr) return without_driver();
    if (nested) return real(arguments...);
    const InsideHook inside;
    if constexpr (role == kStarts || role == kLooksUp) {
      return handler(real, arguments...);
    } else {
      switch (start::phase()) {
        case tracking::Phase::kTracking: return handler(real, arguments...);
        case tracking::Phase::kReleased: return handler(&after_release, arguments...);
        case tracking::Phase::kUntracked: break;
      }
      const CUresult result = real(arguments...);
      if (role == kTakes) start::explain_if_forked(result);
      return result;
    }
  }

  static CUresult after_release(Arguments... /*arguments*/) { return CUDA_ERROR_DEINITIALIZED; }

  // A program with weak references to the driver finds our exports even where there is none.
  static CUresult without_driver() {
    if (driver::is_loaded()) return CUDA_ERROR_NOT_FOUND;
    return role == kStarts ? CUDA_ERROR_NO_DEVICE : CUDA_ERROR_NOT_INITIALIZED;
  }
};

}  // namespace

// A template cannot have a C name, so each export is a jump to its instance. The single "@" makes
// it a non-default version: linked programs bind to it, but dlsym does not find it, so a probe for
// a driver that is not there still fails.
#if defined(__x86_64__)
#define CUDACLEAN_JUMP_THROUGH(pointer) "endbr64\n jmp *" pointer "(%rip)\n"
#elif defined(__aarch64__)
#define CUDACLEAN_JUMP_THROUGH(pointer) \
  "hint 34\n adrp x16, " pointer "\n ldr x16, [x16, :lo12:" pointer "]\n br x16\n"
#endif

// clang-format off
#define CUDACLEAN_EXPORT(name, role, handler)                                        \
  extern "C" [[gnu::used]] constexpr auto cudaclean_target_##name =                  \
      &Wrapper<k_##name, role, handler, decltype(::name)>::call;                     \
  asm(".pushsection .text\n"                                                         \
      ".p2align 4\n"                                                                 \
      ".globl cudaclean_entry_" #name "\n"                                           \
      ".type cudaclean_entry_" #name ", %function\n"                                 \
      "cudaclean_entry_" #name ":\n"                                                 \
      ".cfi_startproc\n"                                                             \
      CUDACLEAN_JUMP_THROUGH("cudaclean_target_" #name)                              \
      ".cfi_endproc\n"                                                               \
      ".size cudaclean_entry_" #name ", . - cudaclean_entry_" #name "\n"             \
      ".globl cudaclean_export_" #name "\n"                                          \
      ".set cudaclean_export_" #name ", cudaclean_entry_" #name "\n"                 \
      ".symver cudaclean_export_" #name ", " #name "@CUDACLEAN\n"                    \
      ".hidden cudaclean_entry_" #name "\n"                                          \
      ".popsection");
// clang-format on

namespace handlers {
CUDACLEAN_HOOKS(CUDACLEAN_EXPORT)
}  // namespace handlers

}  // namespace cudaclean::hooks
