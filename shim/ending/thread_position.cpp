// Runs in signal handlers, but for learn_code_ranges().
#include "ending/thread_position.h"

#include <sys/mman.h>
#include <unwind.h>

#include <algorithm>
#include <cstdlib>

#include "ending/faults.h"
#include "files.h"
#include "support/host_state.h"
#include "support/loaded_objects.h"

namespace cudaclean::ending {
namespace {

using Arguments = decltype(BlockedCall::arguments);

#if defined(__x86_64__)
constexpr unsigned char kSystemCall[] = {0x0f, 0x05};
auto& instruction_of(auto& context) { return context.uc_mcontext.gregs[REG_RIP]; }
auto& stack_of(auto& context) { return context.uc_mcontext.gregs[REG_RSP]; }
auto& result_of(auto& context) { return context.uc_mcontext.gregs[REG_RAX]; }
greg_t result_register_before(const BlockedCall& call) { return call.number; }

bool has_arguments(const ucontext_t& context, const Arguments& arguments) {
  constexpr int kRegisters[] = {REG_RDI, REG_RSI, REG_RDX, REG_R10, REG_R8, REG_R9};
  return std::ranges::equal(arguments, kRegisters, {}, {}, [&](int name) {
    return static_cast<uintptr_t>(context.uc_mcontext.gregs[name]);
  });
}

// The result has overwritten the call's number, but the C library loads most numbers in the
// instruction before the call: "mov $number, %eax", or "xor %eax, %eax" for read.
BlockedCall call_from_code(const ucontext_t& context) {
  const auto* call =
      reinterpret_cast<const unsigned char*>(instruction_of(context)) - sizeof kSystemCall;
  if (std::memcmp(call, kSystemCall, sizeof kSystemCall) != 0) return {};
  if (call[-2] == 0x31 && call[-1] == 0xc0) return {.number = SYS_read};
  uint32_t number = 0;
  std::memcpy(&number, call - sizeof number, sizeof number);
  return call[-5] == 0xb8 && number < 1024 ? BlockedCall{.number = number} : BlockedCall{};
}
#else
constexpr unsigned char kSystemCall[] = {0x01, 0x00, 0x00, 0xd4};
auto& instruction_of(auto& context) { return context.uc_mcontext.pc; }
auto& stack_of(auto& context) { return context.uc_mcontext.sp; }
auto& result_of(auto& context) { return context.uc_mcontext.regs[0]; }
uintptr_t result_register_before(const BlockedCall& call) { return call.arguments[0]; }

bool has_arguments(const ucontext_t& context, const Arguments& arguments) {
  return std::equal(arguments.begin() + 1, arguments.end(), &context.uc_mcontext.regs[1]);
}

// The result has overwritten the first argument, and nothing tells what that was.
BlockedCall call_from_code(const ucontext_t& /*context*/) { return {}; }
#endif

AddressRange driver;
AddressRange c_library;
AddressRange runtimes[5];
AddressRange heap_library;  // one that replaces malloc
bool heap_library_is_all_allocator = false;

// The system calls are here because the allocator's inner functions, which make them, have no name.
bool is_of_allocator(uintptr_t function) {
  const auto is_any = [&](auto*... known) {
    return ((function == reinterpret_cast<uintptr_t>(known)) || ...);
  };
  return is_any(&malloc, &calloc, &realloc, &free, &posix_memalign, &fork, &brk, &mmap, &munmap,
                &mremap, &mprotect, &madvise);
}

AddressRange range_of(const char* name) {
  const auto object = LoadedObject::named(name);
  return object ? object->range() : AddressRange{};
}

// Unlike jemalloc, a sanitizer also has frames beneath calls that sleep for good.
void learn_heap_library() {
  const auto object = LoadedObject::containing(reinterpret_cast<uintptr_t>(&malloc));
  if (!object || *object->path() == '\0' || object->range().overlaps(c_library)) return;
  heap_library = object->range();
  heap_library_is_all_allocator = !heap_library.contains(reinterpret_cast<uintptr_t>(&read));
}

struct Walk {
  bool past_handler = false;
  bool saw_driver = false;
  bool saw_program = false;
  bool saw_allocator = false;
  bool saw_heap_library = false;
  bool ends_in_runtime = false;
  int frames = 0;
};

_Unwind_Reason_Code visit_frame(_Unwind_Context* context, void* data) {
  Walk& walk = *static_cast<Walk*>(data);
  int interrupted = 0;
  const uintptr_t address = _Unwind_GetIPInfo(context, &interrupted);
  walk.past_handler = walk.past_handler || interrupted != 0;
  if (address == 0 || !walk.past_handler) return _URC_NO_REASON;
  if (is_of_allocator(_Unwind_GetRegionStart(context))) walk.saw_allocator = true;
  if (heap_library.contains(address)) walk.saw_heap_library = true;
  walk.ends_in_runtime =
      heap_library.contains(address) || c_library.contains(address) ||
      shim_range().contains(address) ||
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
  learn_heap_library();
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
  if (walk.saw_allocator) return Position::kInAllocator;
  if (walk.frames > 0 && !walk.saw_program) return Position::kInRuntime;
  if (walk.saw_heap_library && heap_library_is_all_allocator) return Position::kInAllocator;
  const auto instruction = static_cast<uintptr_t>(instruction_of(interrupted));
  const bool fragile = (c_library.contains(instruction) || heap_library.contains(instruction)) &&
                       !at_system_call(instruction);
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
  return {number, {words[0], words[1], words[2], words[3], words[4], words[5]}, words[6], words[7]};
}

void repeat_if_interrupted(ucontext_t& interrupted, const BlockedCall& seen) {
  if (static_cast<long>(result_of(interrupted)) != -EINTR) return;
  // The thread may have entered this call after /proc was read.
  const auto instruction = static_cast<uintptr_t>(instruction_of(interrupted));
  const bool is_as_seen = instruction == seen.next_instruction &&
                          static_cast<uintptr_t>(stack_of(interrupted)) == seen.stack &&
                          has_arguments(interrupted, seen.arguments);
  if (!is_as_seen && !c_library.contains(instruction)) return;
  const BlockedCall call = is_as_seen ? seen : call_from_code(interrupted);
  if (call.number < 0 || call.number == SYS_restart_syscall || call.number == SYS_close) return;
  result_of(interrupted) = result_register_before(call);
  instruction_of(interrupted) -= sizeof kSystemCall;
}

}  // namespace cudaclean::ending
