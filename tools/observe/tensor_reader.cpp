#include "observe/tensor_reader.h"

#include <algorithm>

namespace cudaclean {
namespace {

Ref moved(Ref ref) { return ref != 0 ? ref | kTensorRefs : 0; }

// What files from before there were steps have in place of Rises: a site's highs.
struct OldTrend {
  static constexpr ledger::Type kType{34};
  ledger::Head head;
  uint64_t count;
  struct {
    uint64_t clock, time_ns;
    ledger::Amount high, low;
  } points[ledger::kRisePoints];
};

// Each tensor then counts as a step.
ledger::Rises rises_from(const OldTrend& trend, TensorSite& site) {
  ledger::Rises rises{
      {}, std::min<uint64_t>(trend.count, ledger::kRisePoints), site.last_made, site.last_made, {}};
  for (size_t at = 0; at < rises.count; ++at) {
    const auto& [clock, time_ns, high, low] = trend.points[at];
    rises.points[at] = {high.count, clock, clock, time_ns, clock, high, low};
  }
  site.floor.step = site.floor.runs = site.last_made;
  site.floor.first_step = site.old_first_made;
  site.floor.low = site.old_low;
  site.floor.rises = site.old_trend;
  return rises;
}

struct TensorFile {
  Ledger shared;  // the header, and the records that a ledger has too
  ledger::Pools pools{};
  std::vector<TensorSite> sites;
  std::unordered_map<Ref, OldTrend> trends;
  std::optional<ledger::OutOfMemory> oom;
  ledger::Searches searches{};
  std::vector<ledger::Keeper> keepers;

  explicit TensorFile(const ReadAt& read_at) {
    shared = read_records(read_at, kTensorFormat, [&](Ref ref, ledger::Type type, Bytes bytes) {
      if (type == ledger::Pools::kType)
        pools = copy_of<ledger::Pools>(bytes, offsetof(ledger::Pools, in_backward));
      if (type == ledger::Searches::kType) searches = copy_of<ledger::Searches>(bytes);
      if (type == ledger::Keeper::kType && keepers.size() < ledger::kMostKeepers)
        keepers.push_back(copy_of<ledger::Keeper>(bytes));
      if (type == OldTrend::kType) trends[ref] = copy_of<OldTrend>(bytes);
      if (type == ledger::OutOfMemory::kType)
        oom = copy_of<ledger::OutOfMemory>(bytes, offsetof(ledger::OutOfMemory, step));
      if (type == ledger::TensorSite::kType)
        sites.push_back(
            {copy_of<ledger::TensorSite>(bytes, offsetof(ledger::TensorSite, floor)), ref});
    });
  }
};

Tensors tensors_of(TensorFile& file, Ledger& ledger) {
  const ledger::Header& header = file.shared.header;
  Tensors tensors{file.pools, file.shared.total(), file.shared.complete(),
                  std::move(file.shared.gpus), std::move(file.sites)};
  tensors.gpus.resize(ledger.gpus.size());
  std::erase_if(tensors.sites, [&](const TensorSite& site) {
    return site.made == 0 || site.gpu >= tensors.gpus.size() ||
           static_cast<size_t>(site.framework) >= std::size(kPools);
  });
  for (TensorSite& site : tensors.sites) {
    site.stack = moved(site.stack);
    site.module = moved(site.module);
    if (site.peak_epoch != header.peak_epoch) {
      site.bytes_at_peak = site.live.bytes;
      site.passing_at_peak = 0;
    }
    if (const auto trend = file.trends.extract(site.old_trend))
      ledger.rises[moved(site.old_trend)] = rises_from(trend.mapped(), site);
    site.floor.rises = moved(site.floor.rises);
    tensors.pools.clock = std::max(tensors.pools.clock, site.last_made);
  }
  for (size_t gpu = 0; gpu < ledger::kMaxGpus; ++gpu) {
    uint64_t& reserved = tensors.pools.reserved_bytes[gpu];
    if (gpu >= tensors.gpus.size()) {
      reserved = 0;
    } else if (!tensors.is_stream_ordered(gpu)) {
      reserved =
          std::max(std::min(reserved, ledger.gpus[gpu].live_bytes), tensors.gpus[gpu].live_bytes);
    }
  }
  return tensors;
}

std::optional<ledger::OutOfMemory> oom_of(const TensorFile& file, const Ledger& ledger) {
  std::optional<ledger::OutOfMemory> oom = file.oom;
  if (!oom || oom->time_ns == 0 || oom->gpu >= ledger.gpus.size()) return {};
  oom->others[sizeof oom->others - 1] = '\0';
  oom->largest_other[sizeof oom->largest_other - 1] = '\0';
  oom->own_workers[sizeof oom->own_workers - 1] = '\0';
  oom->allocator_settings[sizeof oom->allocator_settings - 1] = '\0';
  if (oom->step == 0) oom->step = oom->clock;
  if (oom->by_pool != 0) oom->stack = moved(oom->stack);
  uint64_t& reserved = oom->reserved_bytes;
  if (reserved == ledger::kUnknownBytes) reserved = oom->own_bytes;
  reserved = std::max(reserved, oom->tensor_bytes);
  return oom;
}

void take_stacks(Ledger& shared, Ledger& ledger) {
  for (auto& [ref, text] : shared.texts) ledger.texts[moved(ref)] = std::move(text);
  for (const auto& [ref, function] : shared.functions)
    ledger.functions[moved(ref)] = {function.head, moved(function.name), moved(function.file)};
  for (const auto& [place, text] : shared.source_lines)
    ledger.source_lines[{moved(place.first), place.second}] = moved(text);
  for (const auto& [ref, rises] : shared.rises) ledger.rises[moved(ref)] = rises;
  for (auto& [ref, stack] : shared.raw_stacks) {
    for (ledger::Frame& frame : stack.python) frame.source = moved(frame.source);
    ledger.raw_stacks[moved(ref)].python = std::move(stack.python);
  }
}

void take_keepers(TensorFile& file, Ledger& ledger) {
  ledger.searches = file.searches;
  ledger.keepers.clear();
  for (ledger::Keeper& keeper : file.keepers) {
    for (Ref* text : {&keeper.path, &keeper.variable, &keeper.scope}) *text = moved(*text);
    if (keeper.variable != 0 && keeper.how <= ledger::Keeper::How::kGuessedGraph)
      ledger.keepers.push_back(keeper);
  }
  std::ranges::stable_sort(ledger.keepers, {}, &ledger::Keeper::site);
}

// The writer may go on meanwhile, so the count is read before the copy and after it.
std::optional<Events> events_of(const ReadAt& read_at, const ledger::Header& header, size_t gpus) {
  const uint32_t places = ledger::ring_places(header);
  if (places == 0) return std::nullopt;
  ledger::Ring before{};
  ledger::Ring after{};
  std::vector<ledger::Event> ring(places);
  const auto read = [&](uint32_t offset, auto* into, size_t count) {
    if (!read_at(offset, {reinterpret_cast<char*>(into), count * sizeof *into}))
      throw DamagedLedger("it is cut short");
  };
  read(ledger::kRingAt, &before, 1);
  read(ledger::kEventsAt, ring.data(), places);
  read(ledger::kRingAt, &after, 1);
  const uint64_t latest = std::max(before.count, after.count);
  Events events{latest - std::min<uint64_t>(latest, places - 1)};
  for (uint64_t number = events.first; number < before.count; ++number) {
    const ledger::Event& event = events.all.emplace_back(ring[number % places]);
    if (event.gpu() >= gpus || event.kind() > ledger::Event::Kind::kBackwardEnded)
      throw DamagedLedger("an event is not valid");
  }
  return events;
}

}  // namespace

// A busy writer never stands still. Each site's sums are then right for the moment that it was
// read.
void read_tensor_file(const ReadAt& read_at, bool writer_may_run, Ledger& ledger,
                      bool with_events) {
  TensorFile file(read_at);
  const ledger::Header& header = file.shared.header;
  if (header.owner.pid != ledger.header.owner.pid || header.created_ns != ledger.header.created_ns)
    throw DamagedLedger("it belongs to another ledger");
  auto events = with_events ? events_of(read_at, header, ledger.gpus.size()) : std::nullopt;
  ledger.tensor_file_bytes =
      header.used - ledger::ring_places(header) * uint32_t{sizeof(ledger::Event)};
  ledger.oom = oom_of(file, ledger);
  take_stacks(file.shared, ledger);
  take_keepers(file, ledger);
  if ((file.pools.seen | file.pools.doubled | file.pools.replaced) == 0) return;
  Tensors& tensors = ledger.tensors.emplace(tensors_of(file, ledger));
  tensors.events = std::move(events);
  // The writer may have been killed between a site and the totals; the sites decide.
  if (writer_may_run || !tensors.complete) return;
  tensors.total.live_bytes = tensors.total.live_count = 0;
  for (const TensorSite& site : tensors.sites) {
    tensors.total.live_bytes += site.live.bytes;
    tensors.total.live_count += site.live.count;
  }
  tensors.total.peak_bytes = std::max(tensors.total.peak_bytes, tensors.total.live_bytes);
}

}  // namespace cudaclean
