#pragma once

// The PTX of one translation unit, split into its variables and functions.

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "machine/memory.hpp"

namespace gpusim {

/// A cursor over PTX text. Dots belong to a token, so an opcode comes whole.
class Tokens {
 public:
  explicit Tokens(std::string_view source) : rest_(source) { next(); }

  [[nodiscard]] std::string_view peek() const { return token_; }
  [[nodiscard]] bool done() const { return token_.empty(); }
  std::string_view next();
  bool take(std::string_view token);
  void expect(std::string_view token);
  void skip_line();
  /// Skips from an opening brace past its match, and returns the text between.
  std::string_view braced();

 private:
  std::string_view rest_;
  std::string_view token_;
};

/// The bits of an integer, `0f` or `0d` literal.
std::uint64_t parse_literal(std::string_view token);
std::string demangled(std::string_view name);
/// The bytes of a type such as `f32`; 0 if it is no type.
std::size_t type_size(std::string_view type);

struct Variable {
  std::string_view name;
  std::string_view space;
  std::size_t element_size = 0;
  std::size_t size = 0;  // 0 for dynamic shared memory.
  std::size_t alignment = 1;
  /// A literal or another variable's name, and an offset, for each element that is initialised.
  std::vector<std::pair<std::string, std::uint64_t>> initial;
};

/// Reads a declaration that starts with its space, up to but not including `;`, `,` or `)`.
Variable parse_variable(Tokens& tokens);

struct Function {
  std::string_view name;
  std::vector<Variable> results;
  std::vector<Variable> parameters;
  std::string_view body;  // Empty if it is defined elsewhere.
  unsigned max_threads = 1024;
};

class Module {
 public:
  /// Takes the argument of __cudaRegisterFatBinary.
  explicit Module(const void* wrapper);

  /// Where a global or constant variable lies on a device. It is created on first use.
  Address address(std::string_view name, int device);

  std::string_view ptx;
  int architecture = 0;
  std::map<std::string_view, Variable> variables;
  std::map<std::string_view, Function> functions;

 private:
  void parse(std::string_view source);
  void parse_function(Tokens& tokens);

  std::map<std::pair<std::string_view, int>, Address> addresses_;
};

}  // namespace gpusim
