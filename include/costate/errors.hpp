#pragma once

#include <costate/access.hpp>
#include <costate/config.hpp>
#include <costate/status.hpp>

#include <cstddef>
#include <initializer_list>
#include <sstream>
#include <stdexcept>
#include <string>

namespace costate {
namespace detail {

/// Refers to anything that a stream can write. Messages are many, and this way they share their
/// code.
class Printable {
 public:
  // NOLINTBEGIN(*-explicit-*)
  Printable(const char* text) : value_(text), write_(write_text) {}
  template <class Value>
  Printable(const Value& value) : value_(&value), write_(write_value<Value>) {}
  // NOLINTEND(*-explicit-*)

  void write(std::ostream& out) const { write_(out, value_); }

 private:
  static void write_text(std::ostream& out, const void* text) {
    out << static_cast<const char*>(text);
  }
  template <class Value>
  static void write_value(std::ostream& out, const void* value) {
    out << *static_cast<const Value*>(value);
  }

  const void* value_;
  void (*write_)(std::ostream&, const void*);
};

COSTATE_RARE inline std::string joined(std::initializer_list<Printable> parts) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  text.precision(12);
  for (const Printable& part : parts) part.write(text);
  return text.str();
}

template <class... Parts>
std::string message(const Parts&... parts) {
  return joined({parts...});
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
                ": ", describe(report.status).cause, ". ", describe(report.status).remedy,
                report.status == Status::inaccurate_outputs
                    ? detail::message(" rtol = ", report.rtol, ".")
                    : "")),
            row, report) {}

  [[nodiscard]] std::ptrdiff_t row() const { return row_; }
  [[nodiscard]] Status status() const { return costate_inner_.status; }
  [[nodiscard]] double time() const { return costate_inner_.time; }

 private:
  friend detail::Access;
  SolveError(const Error& worded, std::ptrdiff_t row, const RowReport& report)
      : Error(worded), row_(row), costate_inner_(report) {}

  std::ptrdiff_t row_;
  RowReport costate_inner_;
};

namespace detail {

[[noreturn]] COSTATE_RARE inline void refuse(std::initializer_list<Printable> parts) {
  throw UsageError(joined(parts));
}

/// Throws a UsageError made of `parts` unless `condition` holds.
template <class... Parts>
void require(bool condition, const Parts&... parts) {
  if (!condition) refuse({parts...});
}

}  // namespace detail
}  // namespace costate
