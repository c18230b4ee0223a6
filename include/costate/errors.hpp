#pragma once

#include <costate/status.hpp>

#include <cstddef>
#include <locale>
#include <sstream>
#include <stdexcept>
#include <string>

namespace costate {
namespace detail {

template <class... Parts>
std::string message(const Parts&... parts) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  text.precision(12);
  (text << ... << parts);
  return text.str();
}

}  // namespace detail

/// The base of everything costate throws.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The call itself is wrong: a shape, an option, a handle.
class UsageError : public Error {
 public:
  using Error::Error;
};

/// A file cannot be read or written, or does not hold what it should.
class FileError : public Error {
 public:
  using Error::Error;
};

/// A GPU or another process has failed, or memory has run out.
class DeviceError : public Error {
 public:
  using Error::Error;
};

/// A row failed numerically. With several, this is the first, whatever the number of workers.
class SolveError : public Error {
 public:
  SolveError(const char* operation, std::ptrdiff_t row, const RowReport& report)
      : SolveError(
            Error(detail::message(
                operation, ": row ", row, " failed",
                report.status < Status::non_finite_input ? ""
                                                         : detail::message(" at t = ", report.time),
                ": ", describe(report.status).cause, ". ", describe(report.status).remedy)),
            row, report) {}
  SolveError(const Error& worded, std::ptrdiff_t row, const RowReport& report)
      : Error(worded), row_(row), report_(report) {}

  [[nodiscard]] std::ptrdiff_t row() const { return row_; }
  [[nodiscard]] Status status() const { return report_.status; }
  [[nodiscard]] double time() const { return report_.time; }

 private:
  std::ptrdiff_t row_;
  RowReport report_;
};

namespace detail {

/// Throws a UsageError made of `parts` unless `condition` holds.
template <class... Parts>
void require(bool condition, const Parts&... parts) {
  if (!condition) throw UsageError(message(parts...));
}

}  // namespace detail
}  // namespace costate
