// Makes random driver calls, many of which fail, and after each compares this process's ledger
// with a plain list of what should be live. RC_PARAMS gives the seed.
#include <rapidcheck.h>

#include <filesystem>
#include <fstream>
#include <list>
#include <map>
#include <set>

#include "ledger_format.h"
#include "program.h"

namespace {

namespace ledger = cudaclean::ledger;
using ledger::Kind;

using Entry = std::tuple<int, uint64_t, uint64_t, int>;  // kind, address, bytes, GPU
constexpr size_t kGranule = 2 * MIB;
constexpr size_t kSlots = 4;

struct Block {
  Kind kind;
  uint64_t address;
  uint64_t bytes;
  int gpu;
  CUcontext context;  // null if it outlives contexts
  int references = 1;
  std::set<size_t> slots{};  // where it is mapped
};

class Model {
 public:
  Model() { MUST(cuMemAddressReserve(&range_, kSlots * kGranule, 0, 0, 0)); }

  void step(unsigned action, unsigned choice) {
    const int gpu = static_cast<int>(choice % 2);
    const size_t slot = choice % kSlots;
    Block* block =
        blocks_.empty() ? nullptr : &*std::next(blocks_.begin(), choice % blocks_.size());
    switch (action) {
      case 0: create_context(gpu); break;
      case 1: destroy_context(choice); break;
      case 2: retain_primary(gpu); break;
      case 3: release_primary(gpu); break;
      case 4: reset_primary(gpu); break;
      case 5 ... 11: allocate(action - 5, choice); break;
      case 12 ... 14: give_back(block); break;
      case 15 ... 16: map(block, choice / 7 % kSlots); break;
      case 17: unmap(slot); break;
      case 18: retain_handle(slot); break;
      default: misuse(block, slot);
    }
    std::erase_if(blocks_, [](const Block& b) { return b.references == 0 && b.slots.empty(); });
  }

  void clear() {
    retain_primary(0);
    for (size_t slot = 0; slot < kSlots; ++slot) unmap(slot);
    while (!created_.empty()) destroy_context(0);
    MUST(cuCtxSetCurrent(primary_[0]));
    for (Block& block : blocks_) {
      while (block.context == nullptr && block.references > 0) RC_ASSERT(give_back(&block));
    }
    for (const int gpu : {0, 1}) {
      while (retained_[gpu] > 0) release_primary(gpu);
    }
    blocks_.clear();
    MUST(cuMemAddressFree(range_, kSlots * kGranule));
  }

  std::multiset<Entry> live() const {
    std::multiset<Entry> all;
    for (const Block& b : blocks_) all.emplace(static_cast<int>(b.kind), b.address, b.bytes, b.gpu);
    return all;
  }

 private:
  void end(CUcontext context) {
    std::erase_if(blocks_, [&](const Block& block) { return block.context == context; });
  }

  void create_context(int gpu) { MUST(cuCtxCreate(&created_.emplace_back(), nullptr, 0, gpu)); }

  void destroy_context(unsigned choice) {
    if (created_.empty()) return;
    const auto context = created_.begin() + static_cast<long>(choice % created_.size());
    MUST(cuCtxSetCurrent(*context));
    MUST(choice % 3 == 0 ? cuCtxDetach(*context) : cuCtxDestroy(*context));
    end(*context);
    created_.erase(context);
  }

  void retain_primary(int gpu) {
    MUST(cuDevicePrimaryCtxRetain(&primary_[gpu], gpu));
    MUST(cuCtxSetCurrent(primary_[gpu]));
    ++retained_[gpu];
  }

  void release_primary(int gpu) {
    if (cuDevicePrimaryCtxRelease(gpu) == CUDA_SUCCESS && --retained_[gpu] == 0) end(primary_[gpu]);
  }

  void reset_primary(int gpu) {
    MUST(cuDevicePrimaryCtxReset(gpu));
    if (primary_[gpu] != nullptr) end(primary_[gpu]);
  }

  void allocate(unsigned how, unsigned choice) {
    Block block{Kind::kDevice, 0, choice % 11 == 0 ? 4096 * MIB : (choice + 1) * 512, 0, nullptr};
    cuCtxGetCurrent(&block.context);
    cuCtxGetDevice(&block.gpu);
    CUdeviceptr address = 0;
    CUresult result = CUDA_SUCCESS;
    if (how == 0) {
      result = cuMemAlloc(&address, block.bytes);
    } else if (how == 1) {
      block.kind = Kind::kManaged;
      result = cuMemAllocManaged(&address, block.bytes, CU_MEM_ATTACH_GLOBAL);
    } else if (how == 2) {
      block.kind = Kind::kPitched;
      result = cuMemAllocPitch(&address, &block.bytes, choice, 3, 4);
      block.bytes *= 3;
    } else if (how == 3) {
      block = {Kind::kStreamOrdered, 0, block.bytes, block.gpu, nullptr};
      result = cuMemAllocAsync(&address, block.bytes, nullptr);
    } else if (how == 4) {
      block.kind = Kind::kPinned;
      block.bytes = choice + 1;
      void* host = nullptr;
      result = cuMemAllocHost(&host, block.bytes);
      address = reinterpret_cast<CUdeviceptr>(host);
    } else {
      block = {Kind::kVirtual, 0, kGranule, static_cast<int>(choice % 2), nullptr};
      CUmemAllocationProp properties{};
      properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
      properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, block.gpu};
      result = cuMemCreate(&address, block.bytes, &properties, 0);
    }
    block.address = address;
    if (result == CUDA_SUCCESS) blocks_.push_back(block);
  }

  static bool give_back(Block* block) {
    if (block == nullptr) return false;
    const CUdeviceptr address = block->address;
    CUresult result = CUDA_SUCCESS;
    switch (block->kind) {
      case Kind::kVirtual: result = cuMemRelease(address); break;
      case Kind::kPinned: result = cuMemFreeHost(reinterpret_cast<void*>(address)); break;
      case Kind::kStreamOrdered: result = cuMemFreeAsync(address, nullptr); break;
      default: result = cuMemFree(address);
    }
    if (result == CUDA_SUCCESS) --block->references;
    return result == CUDA_SUCCESS;
  }

  void map(Block* block, size_t slot) {
    if (block == nullptr || block->kind != Kind::kVirtual) return;
    if (cuMemMap(at(slot), kGranule, 0, block->address, 0) == CUDA_SUCCESS) {
      block->slots.insert(slot);
    }
  }

  void unmap(size_t slot) {
    if (cuMemUnmap(at(slot), kGranule) != CUDA_SUCCESS) return;
    for (Block& block : blocks_) block.slots.erase(slot);
  }

  void retain_handle(size_t slot) {
    CUmemGenericAllocationHandle handle = 0;
    if (cuMemRetainAllocationHandle(&handle, reinterpret_cast<void*>(at(slot) + 1)) != 0) return;
    for (Block& block : blocks_) block.references += block.slots.contains(slot) ? 1 : 0;
  }

  void misuse(const Block* block, size_t slot) const {
    RC_ASSERT(cuMemUnmap(at(slot), kGranule / 2) != CUDA_SUCCESS);
    RC_ASSERT(cuMemAlloc(nullptr, MIB) != CUDA_SUCCESS);
    if (block != nullptr) RC_ASSERT(cuMemFree(block->address + 1) != CUDA_SUCCESS);
  }

  CUdeviceptr at(size_t slot) const { return range_ + slot * kGranule; }

  std::list<Block> blocks_;
  std::vector<CUcontext> created_;
  CUcontext primary_[2] = {};
  int retained_[2] = {};
  CUdeviceptr range_ = 0;
};

void expect_in_ledger(const std::multiset<Entry>& expected) {
  std::filesystem::directory_iterator folder(getenv("CUDACLEAN_DIR"));
  while (folder->path().extension() != ledger::kSuffix) ++folder;
  std::vector<char> file(folder->file_size());
  std::ifstream(folder->path()).read(file.data(), std::ssize(file));
  const auto& header = *reinterpret_cast<const ledger::Header*>(file.data());
  std::multiset<Entry> found;
  uint64_t in_sites = 0;
  for (uint32_t at = header.header_bytes; at < header.used;) {
    const auto* head = reinterpret_cast<const ledger::Head*>(&file[at]);
    const auto* record = reinterpret_cast<const ledger::Allocation*>(head);
    if (head->type == ledger::Type::kAllocation && record->serial != 0) {
      found.emplace(static_cast<int>(record->kind), record->address, record->bytes, record->gpu);
    } else if (head->type == ledger::Type::kSite) {
      in_sites += reinterpret_cast<const ledger::Site*>(head)->live_bytes;
    }
    at += head->bytes;
  }
  RC_ASSERT(found == expected);

  uint64_t host = 0;
  uint64_t device[2] = {};
  for (const auto& [kind, address, bytes, gpu] : expected) {
    (static_cast<Kind>(kind) == Kind::kPinned ? host : device[gpu]) += bytes;
  }
  RC_ASSERT(header.gpus[0].live_bytes == device[0]);
  RC_ASSERT(header.gpus[1].live_bytes == device[1]);
  RC_ASSERT(header.totals[0].live_bytes == device[0] + device[1]);
  RC_ASSERT(header.totals[1].live_bytes == host);
  RC_ASSERT(in_sites == device[0] + device[1] + host);
}

}  // namespace

int main() {
  MUST(cuInit(0));
  const bool held = rc::check("the ledger equals the model", [] {
    const auto calls = *rc::gen::container<std::vector<unsigned>>(
        rc::gen::resize(rc::kNominalSize, rc::gen::inRange(0U, 20000U)));
    Model model;
    try {
      for (const unsigned call : calls) {
        model.step(call % 20, call / 20);
        expect_in_ledger(model.live());
      }
    } catch (...) {
      model.clear();  // so that shrinking starts afresh
      throw;
    }
    model.clear();
    expect_in_ledger({});
  });
  return held ? 0 : 1;
}
