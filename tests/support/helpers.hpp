#pragma once

#include <costate/adjoint/strategy.hpp>
#include <costate/matrix.hpp>
#include <costate/random.hpp>

#include <gtest/gtest.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <stdexcept>
#include <string>

namespace costate::test {

inline constexpr std::array strategies{Adjoint::checkpointed, Adjoint::backsolve,
                                       Adjoint::discrete};

template <class T = double>
Matrix<T> normal_rows(Index rows, int columns, std::uint64_t seed = 1) {
  Matrix<T> values(rows, columns);
  for (Index row = 0; row < rows; ++row) {
    for (int i = 0; i < columns; ++i) values(row, i) = static_cast<T>(Random(seed).normal(row, i));
  }
  return values;
}

template <class A, class B>
bool same_bits(const A& a, const B& b) {
  const typename A::PlainObject left(a.derived().array());
  const typename A::PlainObject right(b.derived().array());
  if (left.size() == 0) return right.size() == 0;  // memcmp takes no null pointer.
  return left.size() == right.size() &&
         std::memcmp(left.data(), right.data(),
                     sizeof(typename A::Scalar) * static_cast<std::size_t>(left.size())) == 0;
}

inline testing::AssertionResult contains(const std::string& text, const std::string& part) {
  if (text.find(part) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << '"' << text << "\" lacks \"" << part << '"';
}

/// Whether `action` throws an `Expected` whose message holds `part`.
template <class Expected, class Action>
testing::AssertionResult throws(const std::string& part, const Action& action) {
  try {
    static_cast<void>(action());
  } catch (const Expected& error) {
    return contains(error.what(), part);
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

class TemporaryDirectory {
 public:
  TemporaryDirectory() {
    std::string name = std::filesystem::temp_directory_path() / "costate-test-XXXXXX";
    if (mkdtemp(name.data()) == nullptr) throw std::runtime_error("no temporary directory");
    path_ = name;
  }
  TemporaryDirectory(const TemporaryDirectory&) = delete;
  TemporaryDirectory& operator=(const TemporaryDirectory&) = delete;
  ~TemporaryDirectory() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::string& name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

}  // namespace costate::test
