// Runs in signal handlers, but for learn_code_ranges().
#include "lifecycle/thread_position.h"

#include <unwind.h>

#include <algorithm>

#include "lifecycle/faults.h"
#include "support/files.h"
#include "support/host_state.h"
#include "support/loaded_objects.h"

namespace cudaclean::lifecycle {
namespace {

#if defined(__x86_64__)
constexpr unsigned char kSystemCall[] = {0x0f, 0x05};
auto& instruction_of(auto& context) { return context.uc_mcontext.gregs[REG_RIP]; }
auto& stack_of(auto& context) { return context.uc_mcontext.gregs[REG_RSP]; }
auto& result_of(auto& context) { return context.uc_mcontext.gregs[REG_RAX]; }
greg_t result_register_before(const BlockedCall& call) { return call.number; }
#else
constexpr unsigned char kSystemCall[] = {0x01, 0x00, 0x00, 0xd4};
auto& instruction_of(auto& context) { return context.uc_mcontext.pc; }
auto& stack_of(auto& context) { return context.uc_mcontext.sp; }
auto& result_of(auto& context) { return context.uc_mcontext.regs[0]; }
uintptr_t result_register_before(const BlockedCall& call) { return call.first_argument; }
#endif

AddressRange driver;
AddressRange c_library;
AddressRange runtimes[5];

AddressRange range_of(const char* name) {
  const auto object = LoadedObject::named(name);
  return object ? object->range() : AddressRange{};
}

struct Walk {
  bool past_handler = false;
  bool saw_driver = false;
  bool saw_program = false;
  bool ends_in_runtime = false;
  int frames = 0;
};

_Unwind_Reason_Code visit_frame(_Unwind_Context* context, void* data) {
  Walk& walk = *static_cast<Walk*>(data);
  int interrupted = 0;
  const uintptr_t address = _Unwind_GetIPInfo(context, &interrupted);
  walk.past_handler = walk.past_handler || interrupted != 0;
  if (address == 0 || !walk.past_handler) return _URC_NO_REASON;
  walk.ends_in_runtime =
      c_library.contains(address) || shim_range().contains(address) ||
      std::ranges::any_of(runtimes, [&](const auto& range) { return range.contains(address); });
  if (driver.contains(address)) {
    walk.saw_driver = true;
  } else if (!walk.ends_in_runtime) {
    walk.saw_program = true;
  }
  return ++walk.frames < 256 ? _URC_NO_REASON : _URC_END_OF_STACK;
}

bool at_system_call(uintptr_t instruction) {
  const auto* code = reinterpret_cast<const unsigned char*>(instruction);
  return std::memcmp(code, kSystemCall, sizeof kSystemCall) == 0 ||
         std::memcmp(code - sizeof kSystemCall, kSystemCall, sizeof kSystemCall) == 0;
}

}  // namespace

void learn_code_ranges() {
  driver = range_of("libcuda.so");
  c_library = range_of("libc.so");
  size_t next = 0;
  for (const char* name : {"libpthread.so", "librt.so", "libstdc++.so", "ld-linux", "linux-vdso"}) {
    runtimes[next++] = range_of(name);
  }
  Walk walk;
  _Unwind_Backtrace(visit_frame, &walk);  // its first use is not safe in a handler
}

Position position_of(const ucontext_t& interrupted) {
  if (InsideHook::now()) return Position::kInDriver;
  Walk walk;
  survives([&] { _Unwind_Backtrace(visit_frame, &walk); });
  if (walk.saw_driver) {
    return walk.ends_in_runtime && !walk.saw_program ? Position::kDriversOwn : Position::kInDriver;
  }
  const auto instruction = static_cast<uintptr_t>(instruction_of(interrupted));
  const bool fragile = c_library.contains(instruction) && !at_system_call(instruction);
  return fragile ? Position::kInCLibrary : Position::kInProgram;
}

BlockedCall blocked_call_of(int thread) {
  char buffer[256];
  std::string_view text =
      read_start(ShortText("/proc/self/task/", thread, "/syscall").c_str(), buffer);
  if (text.empty() || text[0] < '0' || text[0] > '9') return {};
  const auto number = leading_number<long>(take_until(text, 'x'));
  uintptr_t words[8] = {};  // six arguments, the stack pointer, the instruction pointer
  for (uintptr_t& word : words) word = leading_number(take_until(text, 'x'), 16);
  return {number, words[0], words[6], words[7]};
}

void repeat_if_interrupted(ucontext_t& interrupted, const BlockedCall& call) {
  if (call.number < 0 || static_cast<long>(result_of(interrupted)) != -EINTR ||
      static_cast<uintptr_t>(instruction_of(interrupted)) != call.next_instruction ||
      static_cast<uintptr_t>(stack_of(interrupted)) != call.stack ||
      call.number == SYS_restart_syscall || call.number == SYS_close) {
    return;
  }
  result_of(interrupted) = result_register_before(call);
  instruction_of(interrupted) -= sizeof kSystemCall;
}

}  // namespace cudaclean::lifecycle
