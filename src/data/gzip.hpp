#pragma once

#include <string>
#include <string_view>

namespace costate::program {

bool is_gzip(std::string_view bytes);

/// Unpacks all the members of a gzip file, up to 4 GiB.
std::string gunzip(const std::string& source, std::string_view bytes);

}  // namespace costate::program
