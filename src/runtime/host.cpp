#include "runtime/host.hpp"

#include <iostream>
#include <utility>

namespace costate::program {
namespace {

// NOLINTNEXTLINE(*-avoid-non-const-global-variables): it stands in for the standard streams
thread_local const Host* thread_host = nullptr;

}  // namespace

HostScope::HostScope(const Host& host) : outer_(std::exchange(thread_host, &host)) {}

HostScope::~HostScope() { thread_host = outer_; }

const Host* current_host() { return thread_host; }

std::ostream& messages() { return thread_host != nullptr ? *thread_host->messages : std::cerr; }

std::ostream& results() { return thread_host != nullptr ? *thread_host->messages : std::cout; }

}  // namespace costate::program
