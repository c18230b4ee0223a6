#include "machine/memory.hpp"

#include <sys/mman.h>
#include <algorithm>
#include <csignal>
#include <iostream>

namespace gpusim {
namespace {

Address map_pages(std::size_t bytes, int protection) {
  void* const pages =
      mmap(nullptr, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) unsupported("mapping ", bytes, " bytes on this machine");
  return address_of(pages);
}

// The process ends here either way, so it matters little that this is not async-signal-safe.
void on_segmentation_fault(int signal, siginfo_t* info, void* /*context*/) {
  const Address address = address_of(info->si_addr);
  if (the<Memory>().is_device_address(address))
    fault("host access to device memory", "the host dereferenced ", hex(address));
  const Region* const region = the<Memory>().find(address);
  if (region != nullptr && region->freed())
    fault("use after free", "the host dereferenced ", hex(address));
  static_cast<void>(std::signal(signal, SIG_DFL));
}

}  // namespace

template <class T>
Region::Zeroed<T> Region::zeroed(std::size_t count) {
  Zeroed<T> memory(static_cast<T*>(std::calloc(count + 1, sizeof(T))));
  if (!memory) unsupported("an allocation this large on this machine");
  return memory;
}

Region::Region(Address start, std::size_t bytes, Kind what, int owner)
    : base(start),
      size(bytes),
      kind(what),
      device(owner),
      storage_(zeroed<std::byte>(kind == Kind::pinned ? 0 : size)),
      data_(kind == Kind::pinned ? static_cast<std::byte*>(pointer_to(base)) : storage_.get()),
      written_(zeroed<std::uint8_t>(size)),
      cells_(zeroed<Cell>(size / 4)) {
  // Unwritten bytes that reach the host beside written ones then read as NaN.
  if (kind == Kind::device) std::memset(data_, 0xFF, std::min(size, std::size_t{1} << 26));
  // The host's own writes cannot be seen.
  if (kind == Kind::pinned) std::memset(written_.get(), 1, size);
}

void Region::release() {
  if (kind == Kind::pinned) {
    madvise(data_, size, MADV_DONTNEED);
    mprotect(data_, size, PROT_NONE);
  }
  data_ = nullptr;
  storage_.reset();
  written_.reset();
  cells_.reset();
}

void Region::initialise(const void* bytes) {
  std::memcpy(data_, bytes, size);
  std::memset(written_.get(), 1, size);
}

void Region::clear() {
  std::memset(written_.get(), 0, size);
  std::memset(cells_.get(), 0, sizeof(Cell) * (size >> grain_shift_));
}

void Region::split_cells() {
  Zeroed<Cell> cells = zeroed<Cell>(size);
  for (std::size_t i = 0; i < size; ++i) cells[i] = cells_[i / 4];
  cells_ = std::move(cells);
  grain_shift_ = 0;
}

void Region::require_some_written(std::size_t offset, std::size_t bytes) const {
  if (std::memchr(&written_[offset], 1, bytes) != nullptr) return;
  fault("uninitialised read", bytes, " bytes at ", hex(base + offset), " were never written",
        kind == Kind::shared ? " in shared memory, or race with a write that no barrier orders"
                             : ", or race with a write on a stream that no event orders");
}

void Region::note_write(Address address, std::size_t bytes, std::uint16_t who, bool changes) {
  const std::size_t offset = address - base;
  fit_grain(offset, bytes);
  for (std::size_t at = offset; at < offset + bytes; at += std::size_t{1} << grain_shift_) {
    races_->write(cells_[at >> grain_shift_], {base + at, who, kind == Kind::shared}, changes);
  }
}

void Region::store(Address address, const void* from, std::size_t bytes, std::uint16_t who) {
  const std::size_t offset = address - base;
  note_write(address, bytes, who, std::memcmp(data_ + offset, from, bytes) != 0);
  std::memcpy(data_ + offset, from, bytes);
  std::memset(&written_[offset], 1, bytes);
}

void Region::copy_from(Address address, Region& source, Address from, std::size_t bytes) {
  if (&source == this && address < from + bytes && from < address + bytes) {
    fault("overlapping copy", bytes, " bytes from ", hex(from), " to ", hex(address));
  }
  const std::size_t offset = source.note_read(from, bytes, 0);
  if (kind == Kind::pinned) source.require_some_written(offset, bytes);
  store(address, source.data_ + offset, bytes);
  if (kind != Kind::pinned) std::memcpy(&written_[address - base], &source.written_[offset], bytes);
}

Memory::Memory()
    : reservation_(map_pages(reservation_bytes, PROT_NONE)), next_(reservation_ + gap) {
  struct sigaction action{};
  action.sa_sigaction = on_segmentation_fault;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGSEGV, &action, nullptr);
}

Region* Memory::allocate(std::size_t bytes, Kind kind, int device) {
  if (bytes > device_bytes || (bytes > gap && bytes > device_bytes - used(device))) return nullptr;
  const std::size_t span = (bytes / gap + 3) * gap;
  Address base = next_;
  if (kind == Kind::pinned) {
    base = map_pages(span, PROT_READ | PROT_WRITE);
  } else if (next_ += span; !is_device_address(next_)) {
    unsupported("a run with this many allocations");
  }
  return (regions_[base] = std::make_unique<Region>(base, bytes, kind, device)).get();
}

void Memory::release_all(int device) const {
  for (const auto& [base, region] : regions_) {
    if (region->device == device && region->kind != Kind::variable && !region->freed())
      region->release();
  }
}

Region& Memory::owned(Address address, Kind kind) const {
  Region* const region = find(address);
  if (region == nullptr || region->base != address || region->kind != kind) {
    fault("invalid free", hex(address), " is not the start of an allocation of that kind");
  }
  if (region->freed()) fault("double free", hex(address), " is freed already");
  return *region;
}

Region* Memory::find(Address address) const {
  // An address a little before an allocation is reported against that one.
  const auto after = regions_.upper_bound(address + (is_device_address(address) ? gap : 0));
  if (after == regions_.begin()) return nullptr;
  Region& region = *std::prev(after)->second;
  const bool near = region.kind == Kind::pinned ? address - region.base < region.size + gap
                                                : is_device_address(address);
  return near ? &region : nullptr;
}

Region& Memory::reach(Address address, std::size_t bytes, int device) const {
  Region* const region = find(address);
  if (region == nullptr) {
    fault(address < gap ? "null pointer" : "device access to host memory", hex(address),
          " is neither device memory nor pinned");
  }
  if (!region->holds(address, bytes)) {
    fault("out of bounds", bytes, " bytes at ", hex(address), ", offset ",
          static_cast<std::int64_t>(address - region->base), " of an allocation of ", region->size);
  }
  if (region->freed()) fault("use after free", bytes, " bytes at ", hex(address));
  if (device != any_device && region->kind != Kind::pinned && region->device != device &&
      !peers.contains({device, region->device})) {
    fault("no peer access", "device ", device, " accessed ", hex(address), " on device ",
          region->device);
  }
  return *region;
}

std::size_t Memory::used(int device) const {
  std::size_t total = 0;
  for (const auto& [base, region] : regions_) {
    if (!region->freed() && region->kind == Kind::device && region->device == device)
      total += region->size;
  }
  return total;
}

void Memory::warn_of_leaks() const {
  for (const auto& [base, region] : regions_) {
    if (region->freed() || region->kind == Kind::variable) continue;
    std::cerr << text(
        "gpusim: warning: leak: ", region->size, " bytes at ", hex(base),
        region->kind == Kind::pinned ? ", pinned" : text(" on device ", region->device), "\n");
  }
}

}  // namespace gpusim
